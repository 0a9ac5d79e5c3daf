#include "http/routes.h"

#include <fmt/chrono.h>

#include <array>
#include <ctime>

#include "http/apis.h"
#include "http/json.h"

namespace baton::http {
namespace {

Reply ok(const Json& body) { return {200, serialize(body)}; }

Json describe_model(const Service& service) {
  static const std::time_t first_asked = std::time(nullptr);
  constexpr std::array kKinds = {"decoder", "encoder-decoder", "embedding", "reranking"};
  const ModelInfo& model = service.engine.model();
  return {{"id", service.model_name()},
          {"object", "model"},
          {"created", first_asked},
          {"owned_by", "baton"},
          // Anthropic's fields.
          {"type", "model"},
          {"display_name", service.model_name()},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(first_asked))},
          {"meta",
           {{"architecture", model.architecture},
            {"kind", kKinds.at(static_cast<std::size_t>(model.kind))},
            {"vision", model.reads_images},
            {"n_layer", model.layers},
            {"n_vocab", model.vocabulary_size},
            {"n_ctx", model.context_tokens}}}};
}

Reply list_models(const Service& service, const Incoming& /*incoming*/) {
  return ok(
      {{"object", "list"}, {"data", Json::array({describe_model(service)})}, {"has_more", false}});
}

Reply one_model(const Service& service, const Incoming& /*incoming*/) {
  return ok(describe_model(service));
}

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

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "(/v1)?/chat/completions", chat_completion},
    {"POST", "(/v1)?/chat/completions/input_tokens", count_chat_tokens},
    {"POST", "/apply-template", apply_template},
    {"POST", "/v1/completions", text_completion},
    {"POST", "/completions?", native_completion},
    {"POST", "/infill", native_infill},
    {"POST", "(/v1)?/embeddings|/embedding", create_embeddings},
    {"POST", "(/v1)?/rerank(ing)?|/v2/rerank", rerank},
    {"GET", "/slots", list_slots},
    {"GET", "/lora-adapters", list_adapters},
    {"POST", "/lora-adapters", set_adapters},
    {"GET", "(/v1)?/props", native_properties},
    {"POST", "(/v1)?/responses", create_response},
    {"POST", "/v1/responses/input_tokens", count_response_tokens},
    {"GET", "/v1/responses/[^/]{1,128}", find_response},
    {"DELETE", "/v1/responses/[^/]{1,128}", delete_response},
    {"POST", "/v1/messages", create_message},
    {"POST", "/v1/messages/count_tokens", count_message_tokens},
    {"GET", "(/v1)?/models", list_models},
    {"GET", "/v1/models/.{1,256}", one_model},
    {"POST", "(/v1)?/tokenize", tokenize},
    {"POST", "(/v1)?/detokenize", detokenize},
    {"GET", "(/v1)?/health", health},
    {"GET", "/v1/cluster", describe_cluster},
    {"GET", "/v1/requests", recent_requests},
    {"GET", "/metrics", metrics},
});

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace baton::http
