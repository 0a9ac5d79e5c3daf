#include "http/request_fields.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/text.h"

namespace baton::http {
namespace {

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

SamplingOptions parse_sampling(const Field& body, SamplingOptions options) {
  options.temperature = body["temperature"].real(options.temperature);
  options.top_k = body["top_k"].integer(options.top_k);
  options.top_p = body["top_p"].real(options.top_p);
  options.min_p = body["min_p"].real(options.min_p);
  options.repeat_penalty = body["repeat_penalty"].real(options.repeat_penalty);
  options.repeat_last_n = body["repeat_last_n"].integer(options.repeat_last_n);
  options.frequency_penalty = body["frequency_penalty"].real(options.frequency_penalty);
  options.presence_penalty = body["presence_penalty"].real(options.presence_penalty);
  for (const auto& [token, bias] : parse_logit_bias(body["logit_bias"]))
    options.logit_bias[token] = bias;
  // llama-server's clients send -1 for "any".
  if (const Field seed = body["seed"]; seed.integer(-1) != -1) {
    if (!seed.json().is_number_integer()) seed.reject("must be an integer of 64 bits");
    options.seed = seed.json().get<std::uint64_t>();
  }
  return options;
}

std::optional<int> parse_max_tokens(const Field& body) {
  for (const char* name :
       {"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"}) {
    const int limit = body[name].integer(-1);
    // llama-server's -2 fills the context, as no limit does here.
    if (limit < -2) body[name].reject("must not be negative");
    if (limit >= 0) return limit;
  }
  return std::nullopt;
}

/// Front ends send all of llama-server's samplers with each request, so these are no error.
void warn_of_samplers(const Field& body, std::vector<std::string>& warnings) {
  static const std::map<std::string_view, double> kNeutral = {
      {"typical_p", 1},       {"mirostat", 0},       {"dry_multiplier", 0},
      {"xtc_probability", 0}, {"dynatemp_range", 0}, {"top_n_sigma", -1}};
  for (const auto& [name, neutral] : kNeutral) {
    if (body[name].present() && body[name].json() != neutral)
      warnings.push_back(fmt::format("the sampler {}", name));
  }
}

std::optional<bool> switch_in(const Field& arguments) {
  const Field flag = arguments["enable_thinking"];
  return flag.present() ? std::optional(flag.flag(true)) : std::nullopt;
}

}  // namespace

void refuse_unless(const Field& field, std::string_view harmless) {
  if (!field.present()) return;
  const Json values = Json::parse(harmless);
  if (std::ranges::count(values.get_ref<const Json::array_t&>(), field.json()) == 0)
    field.reject("is not supported by this server; leave it out");
}

void read_generation(const Field& body, const Service& service, const Incoming& incoming,
                     ChatTurn& turn) {
  Request& request = turn.request;
  const RequestDefaults& defaults = service.options.defaults;
  const std::map<Token, float> bans = std::move(request.sampling.logit_bias);
  request.sampling = parse_sampling(body, defaults.sampling);
  for (const auto& [token, ban] : bans) request.sampling.logit_bias[token] = ban;
  warn_of_samplers(body, turn.unenforced);
  request.max_tokens = parse_max_tokens(body);
  if (!request.max_tokens) request.max_tokens = defaults.max_tokens;
  if (std::string grammar = body["grammar"].text_or(""); !grammar.empty())
    request.grammar = std::move(grammar);
  request.cache_prompt = body["cache_prompt"].flag(true);
  // `prompt_cache_key` is not part of it: agents send a new one for each thread of one user.
  // A header holds no line break, so no key and salt can pass for another pair.
  request.tenant = incoming.api_key + '\n' + body["cache_salt"].text_or("");
  // A chat has them already, perhaps as a hook has changed them.
  if (request.ids.request.empty()) request.ids = incoming.ids;
  request.timeout = service.options.request_timeout;
  request.ignore_eos = body["ignore_eos"].flag(false);
  // The template's stop text ends a turn just as an end token does.
  if (request.ignore_eos) request.stop.clear();
  for (const char* name : {"stop", "stop_sequences"}) {
    for (const Field& text : body[name].one_or_many()) request.stop.push_back(text.text());
  }
}

void read_chat_options(const Field& body, const RequestDefaults& defaults, Chat& chat) {
  Json arguments = defaults.template_arguments.empty()
                       ? Json::object()
                       : parse_json(defaults.template_arguments, "--chat-template-kwargs");
  const Field own = body["chat_template_kwargs"];
  if (chat.reasoning_effort == "none") {
    chat.thinking = false;
    chat.reasoning_effort.clear();
  }
  for (const std::optional<bool> thinking :
       {switch_in(own), chat.thinking, switch_in(Field(arguments)), defaults.thinking}) {
    chat.thinking = thinking;
    if (thinking) break;
  }
  if (chat.thinking) arguments["enable_thinking"] = *chat.thinking;
  if (!chat.reasoning_effort.empty()) arguments["reasoning_effort"] = chat.reasoning_effort;
  constexpr std::size_t kMostArguments = 1024;
  if (own.json().size() > kMostArguments)
    own.reject(fmt::format("may have at most {} members", kMostArguments));
  if (own.present()) arguments.update(own.json());
  chat.template_arguments = serialize(arguments);

  if (!chat.reasoning_budget) chat.reasoning_budget = defaults.reasoning_budget;
  for (const char* name : {"thinking_budget_tokens", "reasoning_budget"}) {
    if (!body[name].present()) continue;
    const int budget = body[name].integer(-1);
    chat.reasoning_budget = budget < 0 ? std::nullopt : std::optional(budget);
  }
  const Field format = body["reasoning_format"];
  chat.separate_reasoning =
      format.present() ? format.text() != "none" : defaults.separate_reasoning;
  if (!defaults.prefill_assistant) chat.ending = ChatEnding::kNewReply;
}

std::optional<OutputSchema> read_output_format(const Field& body, const Field& format) {
  std::optional<OutputSchema> schema;
  const auto take = [&](const Field& given, const Field& strict) {
    if (!given.json().is_object() && !given.json().is_boolean())
      given.reject("must be a JSON Schema");
    schema = {serialize(given.json()), strict.flag(true)};
  };
  const std::string type = format["type"].text_or("text");
  // The chat API wraps the schema once more than the others do.
  const Field holder = format["json_schema"].present() ? format["json_schema"] : format;
  if (type == "json_schema" || (type == "json_object" && holder["schema"].present())) {
    take(holder["schema"], holder["strict"]);
  } else if (type == "json_object") {
    schema = {R"({"type": "object"})"};
  } else if (type != "text") {
    format["type"].reject("must be text, json_object or json_schema");
  } else if (body["json_schema"].present()) {
    take(body["json_schema"], body["strict"]);
  }
  if (schema && !body["grammar"].text_or("").empty())
    body["grammar"].reject("cannot be combined with a schema");
  return schema;
}

BatchOptions batch_options(const Service& service, const Incoming& incoming) {
  return {incoming.ids, service.options.request_timeout, incoming.client_gone};
}

Tool read_tool(const Field& function, std::string_view schema_key) {
  const Field schema = function[schema_key];
  return {function["name"].text(), function["description"].text_or(""),
          schema.present() ? serialize(schema.json()) : ""};
}

ToolChoice read_tool_mode(const Field& mode) {
  static const std::map<std::string, ToolChoice> kModes = {{"auto", ToolChoice::kAuto},
                                                           {"none", ToolChoice::kNone},
                                                           {"required", ToolChoice::kRequired},
                                                           {"any", ToolChoice::kRequired}};
  const auto found = kModes.find(mode.text_or("auto"));
  if (found == kModes.end()) mode.reject("must be auto, none, required, or name a tool");
  return found->second;
}

void require_tool(Chat& chat, std::string name) {
  chat.tool_choice = ToolChoice::kRequired;
  chat.allowed_tools = {std::move(name)};
  chat.parallel_tool_calls = false;
}

}  // namespace baton::http
