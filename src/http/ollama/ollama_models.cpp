// Ollama's /api/tags, /api/ps, /api/show, /api/pull, /api/delete and /api/version

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/types.h"
#include "http/apis.h"
#include "http/model_choice.h"
#include "http/model_list.h"

namespace baton::http {
namespace {

Json details_of(const ModelDetails& file) {
  const auto count = static_cast<double>(file.parameters);
  return {{"parent_model", ""},
          {"format", "gguf"},
          {"family", file.architecture},
          {"families", Json::array({file.architecture})},
          {"parameter_size", count >= 1e9 ? fmt::format("{:.1f}B", count / 1e9)
                                          : fmt::format("{:.2f}M", count / 1e6)},
          {"quantization_level", file.quantization}};
}

Json tag_of(const Site& site, const std::string& model) {
  const ModelDetails file = site.models.details(model).value_or(ModelDetails{});
  return {{"name", site.shown_name(model)},
          {"model", site.shown_name(model)},
          {"modified_at", utc_time(file.modified_at)},
          {"size", file.bytes},
          // Clients cut it short without looking at its length.
          {"digest", sha256(model + file.digest)},
          {"details", details_of(file)}};
}

Json capabilities_of(const ModelDetails& file) {
  if (file.kind == ModelKind::kEmbedding) return Json::array({"embedding"});
  if (file.kind == ModelKind::kReranking) return Json::array({"reranking"});
  Json all = Json::array({"completion"});
  // Where a template has no tools, they are emulated.
  if (file.kind == ModelKind::kDecoder) all.push_back("tools");
  if (file.reads_images) all.push_back("vision");
  if (file.fills_gaps) all.push_back("insert");
  if (contains(file.chat_template, "think") || contains(file.chat_template, "reasoning"))
    all.push_back("thinking");
  return all;
}

void require_permission(const Site& site) {
  if (!site.options.allows_pull) {
    fail(ErrorKind::kDenied,
         "pulling and deleting models over HTTP is off; start the server with --allow-pull");
  }
}

void stream_pull(const Site& site, const Incoming& incoming, const std::string& source,
                 const Write& write) {
  using namespace std::chrono_literals;
  const auto say = [&](const Json& line) { return write(serialize(line) + '\n'); };
  Clock::time_point next;
  try {
    say({{"status", "pulling manifest"}});
    site.models.pull(source, [&](const Progress& progress) {
      const bool is_whole = progress.total_bytes > 0 && progress.done_bytes == progress.total_bytes;
      if (Clock::now() < next && !is_whole) return;
      next = Clock::now() + 100ms;
      Json line = {{"status", progress.activity}};
      // Clients draw a bar for each digest.
      if (progress.total_bytes > 0) {
        line.update({{"digest", "sha256:" + sha256(progress.activity)},
                     {"total", progress.total_bytes},
                     {"completed", progress.done_bytes}});
      }
      if (incoming.client_gone() || !say(line))
        fail(ErrorKind::kUnavailable, "the client has gone");
    });
    say({{"status", "success"}});
  } catch (const std::exception& error) {
    say({{"error", error.what()}});
  }
}

}  // namespace

Reply ollama_tags(const Site& site, const Incoming& /*incoming*/) {
  Json all = Json::array();
  for (const ModelStatus& model : site.models.list()) all.push_back(tag_of(site, model.name));
  return {200, serialize({{"models", std::move(all)}})};
}

Reply ollama_running(const Site& site, const Incoming& /*incoming*/) {
  Json all = Json::array();
  for (const ModelStatus& model : site.models.list()) {
    if (!model.engine || !model.info) continue;
    std::uint64_t bytes = 0;
    std::uint64_t on_gpus = 0;
    for (const StageStatus& stage : model.engine->stages) {
      bytes += stage.memory_bytes;
      if (!stage.device.starts_with("CPU")) on_gpus += stage.memory_bytes;
    }
    const auto never = std::chrono::system_clock::now() + std::chrono::years(100);
    all.emplace_back(tag_of(site, model.name))
        .update({{"size", bytes},
                 {"size_vram", on_gpus},
                 {"expires_at", utc_time(model.expires_at.value_or(never))},
                 {"context_length", present(model.info).context_tokens}});
  }
  return {200, serialize({{"models", std::move(all)}})};
}

Reply ollama_show(const Site& site, const Incoming& incoming) {
  const Json json = parse_body(incoming.body);
  const ModelDetails file = site.models.details(named_model(Field(json), incoming))
                                .value_or(ModelDetails{.metadata = "{}"});
  Json metadata = Json::parse(file.metadata);
  metadata["general.parameter_count"] = file.parameters;
  return {200, serialize({{"license", metadata.value("general.license", Json(""))},
                          {"modelfile", ""},
                          {"parameters", ""},
                          {"template", file.chat_template},
                          {"details", details_of(file)},
                          {"model_info", metadata},
                          {"capabilities", capabilities_of(file)},
                          {"modified_at", utc_time(file.modified_at)}})};
}

Reply ollama_pull(const Site& site, const Incoming& incoming) {
  require_permission(site);
  const Json json = parse_body(incoming.body);
  const std::string source = named_model(Field(json), incoming);
  if (source.empty()) Field(json)["model"].reject("is required");
  if (Field(json)["stream"].flag(true)) {
    return {.content_type = kJsonLines, .stream = [&site, incoming, source](const Write& write) {
              stream_pull(site, incoming, source, write);
            }};
  }
  site.models.pull(source, [&](const Progress& /*progress*/) {
    if (incoming.client_gone()) fail(ErrorKind::kUnavailable, "the client has gone");
  });
  return {200, serialize({{"status", "success"}})};
}

Reply ollama_delete(const Site& site, const Incoming& incoming) {
  require_permission(site);
  const Json json = parse_body(incoming.body);
  const std::string model = named_model(Field(json), incoming);
  if (model.empty()) Field(json)["model"].reject("is required");
  site.models.remove(model);
  return {};
}

Reply ollama_version(const Site& /*site*/, const Incoming& /*incoming*/) {
  // Clients compare it with the release that brought what they need, so it is that of the API.
  return {200, serialize({{"version", "0.12.11"}, {"baton", version()}})};
}

}  // namespace baton::http
