#include "http/routes.h"

#include <array>

#include "http/apis.h"
#include "http/json.h"
#include "http/model_choice.h"

namespace baton::http {
namespace {

Reply ok(const Json& body) { return {200, serialize(body)}; }

Reply tokenize(const Service& service, const Incoming& incoming) {
  const Json json = parse_body(incoming.body);
  const Field body(json);
  const std::vector<Token> tokens = service.engine.tokenize(
      body["content"].text(), {body["add_special"].flag(false), body["parse_special"].flag(true)});
  if (!body["with_pieces"].flag(false)) return ok({{"tokens", tokens}});
  Json pieces = Json::array();
  for (const Token& token : tokens) {
    pieces.push_back({{"id", token}, {"piece", service.engine.detokenize({&token, 1})}});
  }
  return ok({{"tokens", pieces}});
}

Reply detokenize(const Service& service, const Incoming& incoming) {
  const Json json = parse_body(incoming.body);
  return ok({{"content", service.engine.detokenize(Field(json)["tokens"].tokens())}});
}

template <ModelHandler handle>
Reply with_model(const Site& site, const Incoming& incoming) {
  return answer_with_model(site, incoming, handle);
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "(/v1)?/chat/completions", with_model<chat_completion>},
    {"POST", "(/v1)?/chat/completions/input_tokens", with_model<count_chat_tokens>},
    {"POST", "/apply-template", with_model<apply_template>},
    {"POST", "/v1/completions", with_model<text_completion>},
    {"POST", "/completions?", with_model<native_completion>},
    {"POST", "/infill", with_model<native_infill>},
    {"POST", "(/v1)?/embeddings|/embedding", with_model<create_embeddings>},
    {"POST", "(/v1)?/rerank(ing)?|/v2/rerank", with_model<rerank>},
    {"GET", "/slots", with_model<list_slots>},
    {"GET", "/lora-adapters", with_model<list_adapters>},
    {"POST", "/lora-adapters", with_model<set_adapters>},
    {"GET", "(/v1)?/props", with_model<native_properties>},
    {"POST", "(/v1)?/responses", with_model<create_response>},
    {"POST", "/v1/responses/input_tokens", with_model<count_response_tokens>},
    {"GET", "/v1/responses/[^/]{1,128}", find_response},
    {"DELETE", "/v1/responses/[^/]{1,128}", delete_response},
    {"POST", "/v1/messages", with_model<create_message>},
    {"POST", "/v1/messages/count_tokens", with_model<count_message_tokens>},
    {"GET", "(/v1)?/models", list_models},
    {"GET", "/v1/models/.{1,256}", one_model},
    {"POST", "(/v1)?/tokenize", with_model<tokenize>},
    {"POST", "(/v1)?/detokenize", with_model<detokenize>},
    {"GET", "(/v1)?/health", health},
    {"GET", "/v1/cluster", describe_cluster},
    {"GET", "/v1/requests", recent_requests},
    {"GET", "/v1/machines", nullptr, list_machines},
    {"POST", "/v1/machines", nullptr, invite_machine},
    {"DELETE", "/v1/machines/[^/]{1,128}", nullptr, remove_machine},
    {"GET", "/metrics", metrics},
    {"POST", "/models/(un)?load", load_or_unload},
    {"POST", "/v1/markdown", render_markdown},
    {"POST", "/api/(chat|generate)", ollama_generation},
    {"POST", "/api/embed(dings)?", with_model<ollama_embed>},
    {"GET", "/api/tags", ollama_tags},
    {"GET", "/api/ps", ollama_running},
    {"POST", "/api/show", ollama_show},
    {"POST", "/api/pull", ollama_pull},
    {"DELETE", "/api/delete", ollama_delete},
    {"GET", "/api/version", ollama_version},
});

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace baton::http
