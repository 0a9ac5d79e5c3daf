// GET /health, /v1/cluster and /v1/requests

#include <algorithm>

#include "http/apis.h"
#include "http/model_list.h"
#include "telemetry/record.h"

namespace baton::http {
namespace {

Json seconds_or_null(std::optional<std::chrono::nanoseconds> time) {
  return time ? Json(in_seconds(*time)) : Json();
}

Json describe_stage(const StageStatus& stage) {
  return {{"address", stage.address},
          {"layers", {stage.first_layer, stage.end_layer}},
          {"state", stage.state},
          {"device", stage.device},
          {"bytes_received", stage.bytes_received},
          {"relayed", stage.is_relayed},
          {"busy_seconds", in_seconds(stage.busy_time)},
          {"busy_share", stage.busy_share},
          {"memory_bytes", stage.memory_bytes},
          {"memory_limit_bytes", stage.memory_limit_bytes},
          {"link_seconds", seconds_or_null(stage.link_time)}};
}

Json describe_stages(const EngineStatus& status) {
  Json stages = Json::array();
  for (const StageStatus& stage : status.stages) stages.push_back(describe_stage(stage));
  return stages;
}

Json describe_residence(const Site& site, const ModelStatus& model) {
  Json fields = {{"name", site.shown_name(model.name)},
                 {"state", name_of(model.state)},
                 {"problem", model.engine ? model.engine->problem : model.problem},
                 {"requests", model.users},
                 {"expires_at", model.expires_at ? Json(utc_time(*model.expires_at)) : Json()}};
  if (model.state == ModelState::kLoading) {
    const auto& [activity, done, total] = model.progress;
    fields["progress"] = {{"activity", activity}, {"done_bytes", done}, {"total_bytes", total}};
  }
  if (model.engine && model.info) {
    fields.update({{"kind", name_of(model.info->kind)},
                   {"context_tokens", model.info->context_tokens},
                   {"stages", describe_stages(*model.engine)}});
  }
  return fields;
}

/// The one that the query names, or else the loaded one that was used last.
ModelStatus model_in_focus(const Site& site, const std::vector<ModelStatus>& models,
                           const Incoming& incoming) {
  const auto asked = incoming.query.find("model");
  const std::string name = asked != incoming.query.end() ? site.models.resolve(asked->second) : "";
  const auto best = std::ranges::max_element(models, {}, [&](const ModelStatus& one) {
    return std::tuple(one.name == name, one.engine.has_value(), one.used_at);
  });
  return best != models.end() ? *best : ModelStatus{};
}

}  // namespace

Reply health(const Site& site, const Incoming& /*incoming*/) {
  const std::string problem = site.models.problem();
  if (!problem.empty()) throw Error(ErrorKind::kUnavailable, problem);
  return {200, serialize({{"status", "ok"}})};
}

Reply describe_cluster(const Site& site, const Incoming& incoming) {
  const std::vector<ModelStatus> models = site.models.list();
  const ModelStatus shown = model_in_focus(site, models, incoming);
  EngineStatus status = shown.engine.value_or(EngineStatus{});
  if (status.workers.empty()) status.workers = site.models.workers();
  Json residences = Json::array();
  for (const ModelStatus& model : models) residences.push_back(describe_residence(site, model));
  Json workers = Json::array();
  for (const auto& [address, state, problem] : status.workers)
    workers.push_back({{"address", address}, {"state", state}, {"problem", problem}});
  return {200,
          serialize({{"model", site.shown_name(shown.name)},
                     {"models", residences},
                     {"problem", status.problem},
                     {"epoch", status.epoch},
                     {"stages", describe_stages(status)},
                     {"workers", workers},
                     {"requests",
                      {{"running", status.running_requests}, {"queued", status.queued_requests}}},
                     {"kv_tokens",
                      {{"total", status.kv_tokens},
                       {"used", status.kv_tokens_used},
                       {"cached", status.kv_tokens_idle}}},
                     {"kv_store",
                      {{"bytes", status.kv_store_bytes},
                       {"limit_bytes", status.kv_store_limit_bytes},
                       {"saving", status.kv_store_is_saving}}},
                     {"tokens_restored", status.tokens_restored},
                     {"tokens_computed", status.tokens_computed},
                     {"tokens_generated", status.tokens_generated}})};
}

Reply recent_requests(const Site& site, const Incoming& /*incoming*/) {
  const std::vector<ModelStatus> models = site.models.list();
  std::vector<std::pair<EndedRequest, std::string>> recent;
  for (const ModelStatus& model : models) {
    if (!model.engine) continue;
    for (const EndedRequest& one : model.engine->requests.recent)
      recent.emplace_back(one, site.shown_name(model.name));
  }
  // One model's are in that order already, by a clock that cannot be set.
  if (!site.models.is_single()) {
    std::ranges::sort(recent, std::greater(),
                      [](const auto& one) { return one.first.started_at + one.first.elapsed; });
  }
  Json list = Json::array();
  for (const auto& [one, model] : recent) {
    list.push_back({{"number", one.number},
                    {"model", model},
                    {"request_id", one.request_id},
                    {"outcome", name_of(one.outcome)},
                    {"started_at", in_seconds(one.started_at.time_since_epoch())},
                    {"seconds", in_seconds(one.elapsed)},
                    {"first_token_seconds", seconds_or_null(one.time_to_first_token)},
                    {"prompt_tokens", one.prompt_tokens},
                    {"cached_tokens", one.cached_tokens},
                    {"generated_tokens", one.generated_tokens}});
  }
  return {200, serialize({{"object", "list"}, {"data", std::move(list)}})};
}

}  // namespace baton::http
