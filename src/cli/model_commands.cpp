#include "cli/model_commands.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/chat_client.h"
#include "cli/table.h"
#include "engine/catalog.h"
#include "head/machine_list.h"
#include "http/model_list.h"

namespace baton::cli {
namespace {

std::string place_of(const LayerStock& stock) {
  return stock.worker.empty() ? "here" : "on " + stock.worker;
}

/// What `list` and `show` tell of every model.
Json disk_use(const CatalogEntry& entry, std::vector<std::string>& workers) {
  Json fields = {{"name", entry.name},
                 {"origin", "not here"},
                 {"path", ""},
                 {"bytes", 0},
                 {"layer_bytes", Json::object()}};
  if (!entry.stored) return fields;
  fields.update({{"origin", entry.stored->origin},
                 {"path", entry.stored->path.string()},
                 {"bytes", entry.stored->bytes()}});
  EngineOptions options = entry.options;
  options.workers = workers;
  for (const LayerStock& stock : stock_of(*entry.stored, options)) {
    if (stock.problem.empty()) {
      fields["layer_bytes"][stock.worker.empty() ? "here" : stock.worker] = stock.bytes;
    } else {
      log::warning("{}, so its layers are not counted", stock.problem);
      std::erase(workers, stock.worker);
    }
  }
  return fields;
}

std::string list_stored(const std::vector<CatalogEntry>& entries, std::vector<std::string> workers,
                        bool as_json) {
  Json all = Json::array();
  for (const CatalogEntry& entry : entries) all.push_back(disk_use(entry, workers));
  if (as_json) return serialize(all) + '\n';
  if (all.empty()) return "There is no model yet. Get one with `baton pull hf:owner/name`.\n";
  Table rows = {{"Name", "Origin", "Size", "Layers here"}};
  for (const std::string& worker : workers) rows[0].push_back("On " + worker);
  workers.insert(workers.begin(), "here");
  for (const Json& model : all) {
    rows.push_back({model["name"], model["origin"], format_bytes(model["bytes"])});
    for (const std::string& place : workers) {
      const std::uint64_t bytes = model["layer_bytes"].value(place, std::uint64_t{0});
      rows.back().push_back(bytes > 0 ? format_bytes(bytes) : "-");
    }
  }
  return align_columns(rows);
}

std::string show_stored(const CatalogEntry& entry, bool as_json) {
  std::vector<std::string> workers = entry.options.workers;
  Json fields = disk_use(entry, workers);
  if (const std::optional<ModelDetails> file = read_details(entry)) {
    fields.update({{"architecture", file->architecture},
                   {"kind", http::name_of(file->kind)},
                   {"parameters", file->parameters},
                   {"quantization", file->quantization},
                   {"trained_context", file->trained_context},
                   {"projector", entry.options.images.projector},
                   {"modified_at", http::utc_time(file->modified_at)}});
  }
  if (as_json) return serialize(fields) + '\n';
  Table rows;
  for (const auto& [key, value] : fields.items()) {
    if (key == "bytes") {
      rows.push_back({"size", format_bytes(value)});
    } else if (value.is_object()) {
      for (const auto& [place, bytes] : value.items())
        rows.push_back({"layers, " + place, format_bytes(bytes)});
    } else if (value != Json("")) {
      rows.push_back(
          {replaced(key, "_", " "), value.is_string() ? value.get<std::string>() : value.dump()});
    }
  }
  return align_columns(rows);
}

std::string remove_stored(const CatalogEntry& entry) {
  const StoredModel& model = entry.stored ? *entry.stored : require_own(entry);
  std::vector<std::string> parts;
  if (model.is_own()) parts.push_back(format_bytes(model.bytes()) + " of files");
  for (const LayerStock& stock : delete_model(model, entry.options)) {
    if (!stock.problem.empty())
      log::warning("{}, so it may keep layers until it needs the room", stock.problem);
    if (stock.bytes > 0)
      parts.push_back(fmt::format("{} of layers {}", format_bytes(stock.bytes), place_of(stock)));
  }
  const std::string kept =
      fmt::format("{} is not in Baton's own cache (its origin is \"{}\"), so it is left alone",
                  model.path.string(), model.origin);
  if (parts.empty()) throw Error(ErrorKind::kDenied, kept);
  return printable(fmt::format("Deleted of {}: {}.", entry.name, fmt::join(parts, ", "))) + '\n' +
         (model.is_own() ? "" : printable(kept) + ".\n");
}

}  // namespace

ModelPoolOptions pool_options(const ServeSettings& serve) {
  ModelPoolOptions options{.engine = serve.engine,
                           .folder = serve.models_folder,
                           .finds_downloads = serve.finds_models.value_or(true),
                           .most_loaded = serve.most_loaded,
                           .idle_time = serve.idle_time};
  check_folder(options);
  for (const ModelSettings& model : serve.models) {
    EngineOptions& own = options.models[model.name] = model.engine;
    // These are only settled once the local workers have started.
    own.workers = serve.engine.workers;
    own.join_server = serve.engine.join_server;
    own.worker_wait = serve.engine.worker_wait;
    own.partial_start_wait = serve.engine.partial_start_wait;
    own.compute.devices = serve.engine.compute.devices;
    if (own.compute.threads == 0) own.compute.threads = serve.engine.compute.threads;
  }
  return options;
}

EngineOptions options_to_plan(const PlanSettings& plan) {
  if (!plan.serve.serves_several) return plan.serve.engine;
  const ModelPoolOptions pool = pool_options(plan.serve);
  const std::vector<CatalogEntry> entries = scan_catalog(pool);
  return entry_named(entries, plan.name).options;
}

std::string manage_models(CatalogSettings settings) {
  EngineOptions& engine = settings.serve.engine;
  if (const std::optional<ClusterKey> key = ClusterKey::read_if_given(engine.cluster_key)) {
    const MachineList joined =
        MachineList::read(MachineList::path_for(engine.model.cache_dir, *key));
    for (const MachineList::Machine& one : joined.machines)
      engine.workers.push_back(one.address.to_string());
  }
  const std::vector<CatalogEntry> entries = scan_catalog(pool_options(settings.serve));
  if (settings.action == CatalogSettings::Action::kList)
    return list_stored(entries, settings.serve.engine.workers, settings.as_json);
  const bool removes = settings.action == CatalogSettings::Action::kRemove;
  if (settings.name.empty()) {
    fail(ErrorKind::kInvalidArgument, "name the model, as in `baton {} NAME`; see `baton list`",
         removes ? "rm" : "show");
  }
  if (std::error_code ignored;
      !removes && std::filesystem::is_regular_file(settings.name, ignored)) {
    return show_stored(
        {settings.name, settings.serve.engine, StoredModel{settings.name, "folder", settings.name}},
        settings.as_json);
  }
  const CatalogEntry& entry = entry_named(entries, settings.name, removes);
  return removes ? remove_stored(entry) : show_stored(entry, settings.as_json);
}

std::string list_running(const RunningSettings& settings) {
  const Json cluster = parse_json(ChatClient(settings.url, settings.api_key, "any").get("/cluster"),
                                  "the server's reply");
  Json running = Json::array();
  for (const Json& model : cluster.value("models", Json::array())) {
    if (model.at("state") != "unloaded") running.push_back(model);
  }
  if (settings.as_json) return serialize(running) + '\n';
  if (running.empty()) return "No model is loaded.\n";
  Table rows = {{"Name", "State", "Memory", "Context", "Requests", "Until", "Stages"}};
  for (const Json& model : running) {
    std::uint64_t bytes = 0;
    std::vector<std::string> stages;
    for (const Json& stage : model.value("stages", Json::array())) {
      bytes += stage.at("memory_bytes").get<std::uint64_t>();
      stages.push_back(fmt::format("{} [{}, {})", stage.at("address").get<std::string>(),
                                   stage.at("layers").at(0).dump(),
                                   stage.at("layers").at(1).dump()));
    }
    const Json& until = model.at("expires_at");
    rows.push_back({model.at("name"), model.at("state"), format_bytes(bytes),
                    std::to_string(model.value("context_tokens", 0)), model.at("requests").dump(),
                    until.is_string() ? until.get<std::string>() : "-",
                    fmt::format("{}", fmt::join(stages, ", "))});
  }
  return align_columns(rows);
}

}  // namespace baton::cli
