#include "http/openai_request.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "http/json.h"

namespace baton::http {
namespace {

/// Each field that is not supported, with the values that ask for nothing.
const Json& unsupported_fields() {
  static const Json fields = Json::parse(R"({
    "n": [1], "best_of": [1], "echo": [false], "suffix": [""],
    "tools": [[]], "functions": [[]], "tool_choice": ["none", "auto"],
    "response_format": [{"type": "text"}, {}], "json_schema": [],
    "modalities": [["text"]]
  })");
  return fields;
}

void refuse_unsupported(const Field& body) {
  for (const auto& [name, harmless] : unsupported_fields().items()) {
    const Field field = body[name];
    if (name == "tools" && body["tool_choice"].json() == "none") continue;
    if (field.present() &&
        std::ranges::count(harmless.get_ref<const Json::array_t&>(), field.json()) == 0) {
      field.reject("is not supported by this server; leave it out");
    }
  }
}

std::string parse_content(const Field& content) {
  if (!content.json().is_array()) return content.text();
  std::string text;
  for (const Field& part : content.elements()) {
    if (part["type"].text() != "text")
      part["type"].reject("must be \"text\": this server reads only text");
    if (!text.empty()) text += '\n';
    text += part["text"].text();
  }
  return text;
}

Request parse_messages(const Field& list, const Engine& engine) {
  std::vector<ChatMessage> messages;
  for (const Field& message : list.elements()) {
    const std::string role = message["role"].text();
    const Field calls = message["tool_calls"];
    if (!calls.json().empty()) calls.reject("is not supported by this server");
    const bool is_silent = role == "assistant" && !message["content"].present();
    messages.push_back({role == "developer" ? "system" : role,
                        is_silent ? "" : parse_content(message["content"])});
  }
  return engine.chat_request(messages);
}

Request parse_prompt(Field prompt, const Engine& engine) {
  const Json& value = prompt.json();
  if (value.is_array() && !value.empty() && (value[0].is_string() || value[0].is_array())) {
    if (value.size() > 1) prompt.reject("must be one prompt; send a request for each");
    prompt = prompt.elements()[0];
  }
  if (prompt.json().is_array()) return {.prompt = prompt.tokens()};
  return engine.text_request(prompt.text());
}

/// OpenAI's `{"id": bias}`, or llama-server's `[[id, bias]]`. In both, `false` bans the token.
std::map<Token, float> parse_logit_bias(const Field& field) {
  std::map<Token, float> biases;
  const auto add = [&](std::string_view id, const Field& bias) {
    const std::optional<std::int64_t> token = parse_integer(id);
    if (!token || !std::in_range<Token>(*token)) field.reject("must map token ids to numbers");
    biases[static_cast<Token>(*token)] =
        bias.json() == false ? -std::numeric_limits<float>::infinity() : bias.real(0);
  };
  if (field.json().is_object()) {
    for (const auto& entry : field.json().items())
      add(entry.key(), Field(entry.value(), "logit_bias"));
  } else if (field.present()) {
    for (const Field& entry : field.elements()) {
      const std::vector<Field> pair = entry.elements();
      if (pair.size() != 2) entry.reject("must be a token id and a number");
      add(serialize(pair[0].json()), pair[1]);
    }
  }
  return biases;
}

SamplingOptions parse_sampling(const Field& body) {
  SamplingOptions options;
  options.temperature = body["temperature"].real(options.temperature);
  options.top_k = body["top_k"].integer(options.top_k);
  options.top_p = body["top_p"].real(options.top_p);
  options.min_p = body["min_p"].real(options.min_p);
  options.repeat_penalty = body["repeat_penalty"].real(options.repeat_penalty);
  options.repeat_last_n = body["repeat_last_n"].integer(options.repeat_last_n);
  options.frequency_penalty = body["frequency_penalty"].real(options.frequency_penalty);
  options.presence_penalty = body["presence_penalty"].real(options.presence_penalty);
  options.logit_bias = parse_logit_bias(body["logit_bias"]);
  // llama-server's clients send -1 for "any".
  if (const Field seed = body["seed"]; seed.integer(-1) != -1) {
    if (!seed.json().is_number_integer()) seed.reject("must be an integer of 64 bits");
    options.seed = seed.json().get<std::uint64_t>();
  }
  return options;
}

std::optional<int> parse_max_tokens(const Field& body) {
  for (const char* name : {"max_completion_tokens", "max_tokens", "n_predict"}) {
    const int limit = body[name].integer(-1);
    if (limit < -1) body[name].reject("must not be negative");
    if (limit >= 0) return limit;
  }
  return std::nullopt;
}

/// The chat API has a switch and a count, and the text API only a count.
std::optional<int> parse_logprobs(Api api, const Field& body) {
  const Field logprobs = body["logprobs"];
  if (api == Api::kText && logprobs.json().is_number()) return logprobs.integer(0);
  const int top = body["top_logprobs"].integer(0);
  if (logprobs.flag(false)) return top;
  if (top != 0) body["top_logprobs"].reject("needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

CompletionRequest parse_completion(Api api, const Incoming& incoming, const Engine& engine) {
  const Json json = parse_body(incoming.body);
  const Field body(json);
  refuse_unsupported(body);
  Request request = api == Api::kChat ? parse_messages(body["messages"], engine)
                                      : parse_prompt(body["prompt"], engine);
  request.sampling = parse_sampling(body);
  request.max_tokens = parse_max_tokens(body);
  request.logprobs = parse_logprobs(api, body);
  if (body["grammar"].present()) request.grammar = body["grammar"].text();
  request.cache_prompt = body["cache_prompt"].flag(true);
  // `prompt_cache_key` is not part of it: agents send a new one for each thread of one user.
  const Field salt = body["cache_salt"];
  // A header holds no line break, so no key and salt can pass for another pair.
  request.tenant = incoming.api_key + '\n' + (salt.present() ? salt.text() : "");
  request.ignore_eos = body["ignore_eos"].flag(false);
  // The template's stop text ends a turn just as an end token does.
  if (request.ignore_eos) request.stop.clear();
  if (const Field stop = body["stop"]; stop.json().is_array()) {
    for (const Field& text : stop.elements()) request.stop.push_back(text.text());
  } else if (stop.present()) {
    request.stop.push_back(stop.text());
  }
  return {std::move(request), body["stream"].flag(false),
          body["stream_options"]["include_usage"].flag(false)};
}

}  // namespace baton::http
