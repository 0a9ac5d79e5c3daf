// /v1/responses and the routes under it

#include <fmt/format.h>

#include "http/apis.h"
#include "http/errors.h"
#include "http/generate.h"
#include "http/responses/response_writer.h"

namespace baton::http {
namespace {

/// A response is stored as {"response", "items"}, and each item of its output as {"item"}.
void remember(ResponseStore& store, std::string_view tenant, Json items, const Json& response) {
  for (const Json& item : response["output"]) {
    store.store(tenant, item["id"].get<std::string>(), serialize({{"item", item}}));
    items.push_back(item);
  }
  store.store(tenant, response["id"].get<std::string>(),
              serialize({{"response", response}, {"items", std::move(items)}}));
}

std::string id_in(const Incoming& incoming) {
  return incoming.path.substr(incoming.path.rfind('/') + 1);
}

}  // namespace

Reply create_response(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Field body(json);
  ResponseRequest request = read_response_request(body, service, incoming);
  ChatTurn turn = service.engine.chat_turn(request.chat);
  read_generation(body, service, incoming, turn);
  if (const int top = body["top_logprobs"].integer(0);
      top != 0 || includes(body, "message.output_text.logprobs")) {
    turn.request.logprobs = top_logprobs(top, turn);
  }
  auto on_done = [store = body["store"].flag(true) ? &service.responses : nullptr,
                  tenant = incoming.api_key,
                  items = std::move(request.items)](const Json& response) mutable {
    if (store) remember(*store, tenant, std::move(items), response);
  };
  const auto writer = std::make_shared<ResponseWriter>(body, service.model_name(), request,
                                                       turn.request.sampling, std::move(on_done));
  return generate({std::move(turn)}, 1, writer, service, incoming);
}

Reply count_response_tokens(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Chat chat = read_response_request(Field(json), service, incoming).chat;
  return {200, serialize({{"object", "response.input_tokens"},
                          {"input_tokens", service.engine.chat_tokens(chat).size()}})};
}

Reply find_response(const Site& site, const Incoming& incoming) {
  const std::string id = id_in(incoming);
  const std::string text = site.responses.find(incoming.api_key, id);
  const Json stored = Json::parse(text, nullptr, false);
  if (!stored.contains("response"))
    return error_reply(incoming.path, 404, fmt::format("the response '{}' was not found", id));
  return {200, serialize(stored["response"])};
}

Reply delete_response(const Site& site, const Incoming& incoming) {
  Reply found = find_response(site, incoming);
  if (found.status != 200) return found;
  const Json response = Json::parse(found.body);
  ResponseStore& store = site.responses;
  for (const Json& item : response["output"])
    store.store(incoming.api_key, item["id"].get<std::string>(), "");
  store.store(incoming.api_key, id_in(incoming), "");
  return {200, serialize({{"id", response["id"]}, {"object", "response"}, {"deleted", true}})};
}

}  // namespace baton::http
