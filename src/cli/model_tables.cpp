#include "cli/model_tables.h"

#include <algorithm>
#include <array>

#include "base/address.h"
#include "base/cluster_key.h"
#include "base/fail.h"
#include "base/log.h"
#include "cli/serve_flags.h"
#include "engine/check_options.h"
#include "model/source.h"
#include "stage/limits.h"

namespace baton::cli {
namespace {

/// These name one model's files, so they go with `-m` and not with the others.
bool is_of_one_model(const Given& given) {
  constexpr auto kKeys =
      std::to_array<std::string_view>({"model", "hf-file", "alias", "mmproj", "model-draft", "lora",
                                       "lora-scaled", "control-vector", "control-vector-scaled"});
  return std::ranges::count(kKeys, given.flag->rivalry) > 0;
}

ServeSettings settings_from(const std::vector<Given>& given) {
  ServeSettings serve;
  Flags flags;
  add_serve_flags(flags, serve);
  for (Given entry : given) {
    const std::optional<Flags::Match> own = flags.find(entry.flag->names.front());
    if (!own) continue;
    entry.flag = own->flag;
    store_values(entry);
  }
  combine_settings(serve);
  return serve;
}

}  // namespace

void combine_settings(ServeSettings& serve) {
  EngineOptions& engine = serve.engine;
  if (serve.batch_tokens > 0) engine.step_tokens = std::min(engine.step_tokens, serve.batch_tokens);
  if (engine.step_tokens > StageLimits::kMaxStepRows) {
    engine.step_tokens = StageLimits::kMaxStepRows;
    log::info("-ub is lowered to {}, which is the most", engine.step_tokens);
  }
  if (serve.starts_without_adapters) {
    for (ScaledFile& adapter : engine.changes.adapters) adapter.scale = 0;
  }
  if (serve.hub_file.empty()) return;
  std::string& source = engine.model.source;
  if (!source.starts_with("hf:")) fail(ErrorKind::kInvalidArgument, "--hf-file needs --hf-repo");
  source = source.substr(0, source.find(':', 3)) + ":" + serve.hub_file;
}

std::string name_of_given_model(const ServeSettings& serve) {
  const std::string& alias = serve.server.routes.alias;
  return alias.empty() ? name_of_source(serve.engine.model) : alias;
}

void add_model_tables(ServeSettings& serve, const std::vector<Given>& given,
                      const ModelTables& tables) {
  const bool has_source = !serve.engine.model.source.empty();
  serve.serves_several = !tables.empty() || !serve.models_folder.empty() ||
                         serve.finds_models.value_or(serve.server.allows_pull);
  if (!serve.serves_several) return;
  std::vector<Given> common = given;
  std::erase_if(common,
                [](const Given& one) { return is_of_one_model(one) || one.flag->is_stored_once; });
  if (const auto stray = std::ranges::find_if(given, is_of_one_model);
      stray != given.end() && !has_source) {
    fail(ErrorKind::kInvalidArgument,
         "{} is for one model, and there are several; give it with -m, or in a [models.NAME] table",
         stray->origin);
  }
  if (has_source)
    serve.models.push_back({name_of_given_model(serve), serve.engine, serve.server.routes});
  for (const auto& [name, entries] : tables) {
    std::vector<Given> own = common;
    overlay(own, entries);
    const ServeSettings settings = settings_from(own);
    serve.models.push_back({name, settings.engine, settings.server.routes});
  }
  serve.engine = settings_from(common).engine;
  for (const ModelSettings& model : serve.models)
    serve.server.model_routes[model.name] = model.routes;
}

void check_settings(const ServeSettings& serve) {
  // The key's file may be a pipe, or be meant for another machine.
  const auto check = [](EngineOptions options) {
    options.cluster_key.clear();
    check_options(options);
  };
  check(serve.engine);
  if (!serve.cluster_listen.empty()) {
    Address::parse(serve.cluster_listen);
    ClusterKey::require_for_joining(serve.engine.cluster_key);
  }
  for (const ModelSettings& model : serve.models) {
    try {
      check(model.engine);
    } catch (const Error& error) {
      fail(error.kind(), "the model {}: {}", model.name, error.what());
    }
  }
}

}  // namespace baton::cli
