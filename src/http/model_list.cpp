// GET /v1/models, and llama-server's /models/load and /models/unload

#include "http/model_list.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/types.h"
#include "http/apis.h"
#include "http/model_choice.h"

namespace baton::http {
namespace {

Json describe_model(const Site& site, const ModelStatus& model) {
  static const auto first_asked = std::chrono::system_clock::now();
  Json meta = Json::object();
  if (const std::optional<ModelInfo>& info = model.info) {
    meta = {{"architecture", info->architecture}, {"kind", name_of(info->kind)},
            {"vision", info->reads_images},       {"n_layer", info->layers},
            {"n_vocab", info->vocabulary_size},   {"n_ctx", info->context_tokens}};
  } else if (const std::optional<ModelDetails> file = site.models.details(model.name)) {
    meta = {{"architecture", file->architecture},
            {"kind", name_of(file->kind)},
            {"vision", file->reads_images}};
  }
  Json status = {
      {"value", model.state == ModelState::kUnloading ? "unloaded" : name_of(model.state)}};
  if (!model.problem.empty()) status.update({{"failed", true}, {"problem", model.problem}});
  return {{"id", site.shown_name(model.name)},
          {"object", "model"},
          {"created", std::chrono::system_clock::to_time_t(first_asked)},
          {"owned_by", "baton"},
          // Anthropic's fields.
          {"type", "model"},
          {"display_name", site.shown_name(model.name)},
          {"created_at", utc_time(first_asked)},
          {"status", std::move(status)},
          {"meta", std::move(meta)}};
}

}  // namespace

const char* name_of(ModelState state) {
  return std::array{"unloaded", "loading", "loaded", "unloading"}.at(raw(state));
}

const char* name_of(ModelKind kind) {
  return std::array{"decoder", "encoder-decoder", "embedding", "reranking"}.at(raw(kind));
}

std::string utc_time(std::chrono::system_clock::time_point time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

Reply list_models(const Site& site, const Incoming& /*incoming*/) {
  Json all = Json::array();
  for (const ModelStatus& model : site.models.list()) all.push_back(describe_model(site, model));
  return {200, serialize({{"object", "list"}, {"data", std::move(all)}, {"has_more", false}})};
}

Reply one_model(const Site& site, const Incoming& incoming) {
  const std::string name =
      site.models.resolve(incoming.path.substr(std::string_view("/v1/models/").size()));
  const std::vector<ModelStatus> models = site.models.list();
  const auto found = std::ranges::find(models, name, &ModelStatus::name);
  if (found == models.end()) fail(ErrorKind::kNotFound, "the model {} has gone", name);
  return {200, serialize(describe_model(site, *found))};
}

Reply load_or_unload(const Site& site, const Incoming& incoming) {
  const Json json = parse_body(incoming.body);
  const std::string name = named_model(Field(json), incoming);
  if (incoming.path.ends_with("/load")) {
    site.models.load(name);
  } else {
    site.models.unload(name);
  }
  return {200, serialize({{"success", true}})};
}

}  // namespace baton::http
