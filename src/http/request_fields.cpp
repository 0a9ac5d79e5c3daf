#include "http/request_fields.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "engine/logprobs.h"
#include "http/sampling.h"

namespace baton::http {
namespace {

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

/// llama-server's fields about what the output is made of, and where code ends.
void read_output_options(const Field& body, const Engine& engine, Request& request) {
  refuse_unless(body["grammar_lazy"], "[false]");
  if (std::string grammar = body["grammar"].text_or(""); !grammar.empty())
    request.grammar = std::move(grammar);
  request.spells_special_tokens = body["special"].flag(false);
  constexpr std::size_t kMostPreserved = 1024;
  if (body["preserved_tokens"].json().size() > kMostPreserved)
    body["preserved_tokens"].reject(fmt::format("may have at most {} texts", kMostPreserved));
  for (const Field& name : body["preserved_tokens"].any_elements()) {
    const std::vector<Token> tokens = engine.tokenize(name.text(), {.add_special = false});
    if (tokens.size() == 1) request.spelled_tokens.push_back(tokens[0]);
  }
  request.least_indent = body["n_indent"].integer(0);
  if (const int limit = body["t_max_predict_ms"].integer(0); limit > 0)
    request.time_for_lines = std::chrono::milliseconds(limit);
}

/// As TEI, Cohere, Voyage, vLLM and Ollama each spell it.
void read_truncation(const Field& body, BatchOptions& options) {
  for (const char* name : {"max_tokens_per_doc", "truncate_prompt_tokens"}) {
    const int most = body[name].integer(0);
    if (body[name].present()) options.truncation = Truncation::kKeepStart;
    if (most > 0) options.most_tokens = most;
  }
  for (const char* name : {"truncate", "truncation"}) {
    const Field given = body[name];
    const std::string side = given.json().is_string() ? lower_case(given.text())
                             : given.flag(false)      ? "end"
                                                      : "none";
    if (side != "none" && side != "end" && side != "start")
      given.reject("must be true, false, END, START or NONE");
    if (side != "none")
      options.truncation = side == "end" ? Truncation::kKeepStart : Truncation::kKeepEnd;
  }
  if (options.truncation != Truncation::kRefuse &&
      lower_case(body["truncation_direction"].text_or("")) == "left") {
    options.truncation = Truncation::kKeepEnd;
  }
}

}  // namespace

Json parse_request(const Service& service, const Incoming& incoming) {
  return with_default_fields(parse_body(incoming.body), service);
}

Json with_default_fields(Json body, const Service& service) {
  if (service.options.defaults.fields.empty()) return body;
  Json defaults = parse_json(service.options.defaults.fields, "the default fields");
  // A default grammar would overrule the request's own wishes for the output.
  for (const char* name : {"grammar", "json_schema", "response_format", "tools", "output_config",
                           "output_format", "text"}) {
    if (!Field(body)[name].json().empty()) {
      for (const char* own : {"grammar", "json_schema"}) defaults.erase(own);
    }
  }
  for (const auto& [name, value] : defaults.items()) {
    if (body[name].is_null()) body[name] = value;
  }
  return body;
}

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
  request.sampling = read_sampling(body, service, turn.unenforced);
  for (const auto& [token, ban] : bans) request.sampling.logit_bias[token] = ban;
  request.max_tokens = parse_max_tokens(body);
  if (!request.max_tokens) request.max_tokens = defaults.max_tokens;
  read_output_options(body, service.engine, request);
  if (!body["lora"].json().empty())
    request.adapter_scales = read_adapter_scales(body["lora"], service.engine);
  request.client = incoming.api_key;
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
  if (!body["parse_tool_calls"].flag(true)) turn.parser = {};
  std::vector<std::string> stops;
  for (const char* name : {"stop", "stop_sequences"}) {
    for (const Field& text : body[name].one_or_many()) stops.push_back(text.text());
  }
  turn.stop_answer_at(std::move(stops));
}

int top_logprobs(int wanted, ChatTurn& turn) {
  if (wanted > kMostTopLogprobs)
    turn.unenforced.push_back(fmt::format("more than {} top logprobs", kMostTopLogprobs));
  return std::min(wanted, kMostTopLogprobs);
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

BatchOptions batch_options(const Field& body, const Service& service, const Incoming& incoming) {
  BatchOptions options{incoming.ids, service.options.request_timeout, incoming.client_gone,
                       incoming.api_key};
  read_truncation(body, options);
  return options;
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
