// llama-server's routes for the server's state: GET /slots, and GET and POST /lora-adapters

#include "base/fail.h"
#include "http/apis.h"
#include "http/sampling.h"

namespace baton::http {

/// Requests have no fixed slots here, so the first ones stand for those that run.
Reply list_slots(const Service& service, const Incoming& incoming) {
  const ModelInfo& model = service.engine.model();
  const int running = service.engine.status().running_requests;
  if (running >= model.parallel && incoming.query.contains("fail_on_no_slot"))
    fail(ErrorKind::kUnavailable, "no slot is available");
  Json slots = Json::array();
  for (int id = 0; id < model.parallel; ++id) {
    slots.push_back({{"id", id},
                     {"n_ctx", model.context_tokens},
                     {"speculative", false},
                     {"is_processing", id < running}});
  }
  return {200, serialize(slots)};
}

Reply list_adapters(const Service& service, const Incoming& /*incoming*/) {
  Json list = Json::array();
  for (const auto& [path, scale] : service.engine.adapters())
    list.push_back({{"id", list.size()}, {"path", path.string()}, {"scale", scale}});
  return {200, serialize(list)};
}

Reply set_adapters(const Service& service, const Incoming& incoming) {
  const Json list = parse_json(incoming.body, "the body");
  service.engine.set_adapter_scales(read_adapter_scales(Field(list, "the body"), service.engine));
  return {200, serialize({{"success", true}})};
}

}  // namespace baton::http
