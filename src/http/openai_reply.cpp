#include "http/openai_reply.h"

#include <fmt/format.h>

#include <array>
#include <ctime>
#include <random>

#include "http/json.h"
#include "http/openai_logprobs.h"

namespace baton::http {
namespace {

const char* finish_reason(const Summary& summary) {
  return summary.reason == FinishReason::kLength ? "length" : "stop";
}

Json usage(const Summary& summary) {
  return {{"prompt_tokens", summary.prompt_tokens},
          {"completion_tokens", summary.generated_tokens},
          {"total_tokens", summary.prompt_tokens + summary.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", summary.cached_tokens}}}};
}

/// llama-server's fields.
Json timings(const Summary& summary) {
  constexpr std::array kHits = {"none", "prefix", "first_token", "replay"};
  Json fields = {
      {"cache_n", summary.cached_tokens},
      {"cache_hit", kHits.at(static_cast<std::size_t>(summary.cache_hit))},
      {"restore_ms", std::chrono::duration<double, std::milli>(summary.restore_time).count()},
      {"draft_n", summary.drafted_tokens},
      {"draft_n_accepted", summary.accepted_tokens}};
  const auto add = [&](const std::string& phase, int tokens, int timed,
                       std::chrono::nanoseconds time) {
    const double ms = std::chrono::duration<double, std::milli>(time).count();
    const bool has_rate = timed > 0 && ms > 0;
    fields[phase + "_n"] = tokens;
    fields[phase + "_ms"] = ms;
    fields[phase + "_per_token_ms"] = has_rate ? ms / timed : 0.0;
    fields[phase + "_per_second"] = has_rate ? 1000 * timed / ms : 0.0;
  };
  const int computed = summary.prompt_tokens - summary.cached_tokens;
  add("prompt", computed, computed, summary.prompt_time);
  // The first token's time is the prompt's.
  add("predicted", summary.generated_tokens, summary.generated_tokens - 1, summary.generation_time);
  return fields;
}

std::string random_id(Api api) {
  std::random_device entropy;
  return fmt::format("{}-{:08x}{:08x}{:08x}", api == Api::kChat ? "chatcmpl" : "cmpl", entropy(),
                     entropy(), entropy());
}

}  // namespace

struct CompletionFormat::Shapes {
  const CompletionFormat& format;
  bool streamed;

  Json envelope(Json choices) const {
    const char* const chat_object = streamed ? "chat.completion.chunk" : "chat.completion";
    Json reply = {{"id", format.id_},
                  {"object", format.api_ == Api::kChat ? chat_object : "text_completion"},
                  {"created", format.created_},
                  {"model", format.model_},
                  {"choices", std::move(choices)}};
    if (streamed && format.include_usage_) reply["usage"] = nullptr;
    return reply;
  }

  /// `message` is the chat API's form of the text.
  Json with_choice(Json message, Json reason, Json logprobs = nullptr) const {
    Json choice = {
        {"index", 0}, {"logprobs", std::move(logprobs)}, {"finish_reason", std::move(reason)}};
    if (format.api_ == Api::kText) {
      choice["text"] = message.value("content", "");
    } else {
      choice[streamed ? "delta" : "message"] = std::move(message);
    }
    return envelope(Json::array({std::move(choice)}));
  }
};

CompletionFormat::CompletionFormat(Api api, std::string model, const CompletionRequest& request)
    : api_(api),
      model_(std::move(model)),
      include_usage_(request.include_usage),
      has_logprobs_(request.request.logprobs.has_value()),
      id_(random_id(api)),
      created_(std::time(nullptr)) {}

std::string CompletionFormat::whole(const Output& output) {
  const Summary summary = output.summary.value_or(Summary{});
  Json reply = Shapes{*this, false}.with_choice(
      {{"role", "assistant"}, {"content", output.text}, {"refusal", nullptr}},
      finish_reason(summary),
      has_logprobs_ ? format_logprobs(api_, output.logprobs, text_offset_) : nullptr);
  reply["usage"] = usage(summary);
  reply["timings"] = timings(summary);
  return serialize(reply);
}

std::string CompletionFormat::opening() const {
  if (api_ == Api::kText) return "";
  return event(serialize(
      Shapes{*this, true}.with_choice({{"role", "assistant"}, {"content", ""}}, nullptr)));
}

std::string CompletionFormat::piece(const Output& output) {
  return event(serialize(Shapes{*this, true}.with_choice(
      {{"content", output.text}}, nullptr,
      has_logprobs_ ? format_logprobs(api_, output.logprobs, text_offset_) : nullptr)));
}

std::string CompletionFormat::closing(const Summary& summary) const {
  const Shapes shapes{*this, true};
  std::string events;
  Json last = shapes.with_choice(Json::object(), finish_reason(summary));
  if (include_usage_) {
    events = event(serialize(last));
    last = shapes.envelope(Json::array());
    last["usage"] = usage(summary);
  }
  last["timings"] = timings(summary);
  return events + event(serialize(last)) + event("[DONE]");
}

std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

}  // namespace baton::http
