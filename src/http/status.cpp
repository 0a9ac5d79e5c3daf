// GET /health, /v1/cluster and /v1/requests

#include "http/apis.h"
#include "http/json.h"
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

}  // namespace

Reply health(const Service& service, const Incoming& /*incoming*/) {
  const std::string problem = service.engine.status().problem;
  if (!problem.empty()) throw Error(ErrorKind::kUnavailable, problem);
  return {200, serialize({{"status", "ok"}})};
}

Reply describe_cluster(const Service& service, const Incoming& /*incoming*/) {
  const EngineStatus status = service.engine.status();
  Json stages = Json::array();
  for (const StageStatus& stage : status.stages) stages.push_back(describe_stage(stage));
  Json workers = Json::array();
  for (const auto& [address, state, problem] : status.workers)
    workers.push_back({{"address", address}, {"state", state}, {"problem", problem}});
  return {200,
          serialize({{"model", service.model_name()},
                     {"problem", status.problem},
                     {"epoch", status.epoch},
                     {"stages", stages},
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

Reply recent_requests(const Service& service, const Incoming& /*incoming*/) {
  const EngineStatus status = service.engine.status();
  Json list = Json::array();
  for (const EndedRequest& one : status.requests.recent) {
    list.push_back({{"number", one.number},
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
