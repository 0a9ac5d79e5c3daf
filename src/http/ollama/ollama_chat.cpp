// POST /api/chat and /api/generate

#include <algorithm>

#include "base/types.h"
#include "http/apis.h"
#include "http/generate.h"
#include "http/model_choice.h"
#include "http/model_list.h"
#include "http/ollama/ollama_request.h"
#include "http/openai/chat_request.h"
#include "http/openai_logprobs.h"
#include "http/prompts.h"
#include "http/request_fields.h"

namespace baton::http {
namespace {

/// What every line and reply starts with.
Json line_of(const std::string& model, bool is_chat, const ChatMessage& said) {
  Json line = {{"model", model}, {"created_at", utc_time(std::chrono::system_clock::now())}};
  if (is_chat) line["message"]["role"] = "assistant";
  Json& holder = is_chat ? line["message"] : line;
  holder[is_chat ? "content" : "response"] = said.content;
  if (!said.reasoning.empty()) holder["thinking"] = said.reasoning;
  for (const auto& [id, name, text] : said.tool_calls) {
    // The output may have ended in the middle of a call, which this API cannot give.
    const std::optional<Json> arguments = parse_object(text);
    if (!arguments) continue;
    Json& calls = holder["tool_calls"];
    const Json function = {{"index", calls.size()}, {"name", name}, {"arguments", *arguments}};
    calls.push_back({{"id", id}, {"function", function}});
  }
  line["done"] = false;
  return line;
}

class OllamaWriter final : public ReplyWriter {
 public:
  /// With a `context`, the reply ends in that and the tokens that were generated.
  OllamaWriter(bool streams, const Service& service, bool is_chat,
               std::optional<std::vector<Token>> context)
      : ReplyWriter(streams, kJsonLines),
        model_(service.model_name()),
        is_chat_(is_chat),
        load_time_(service.load_time),
        context_(std::move(context)) {}

  void add(int /*choice*/, std::span<const ReplyPiece> pieces, const Output& output) override {
    for (const auto& [kind, text] : pieces) {
      if (kind == ReplyPiece::Kind::kCall) {
        calls_.emplace_back(random_id("call_"), text, "");
      } else if (kind == ReplyPiece::Kind::kArguments) {
        calls_.back().arguments += text;
      } else {
        (kind == ReplyPiece::Kind::kReasoning ? unsent_.reasoning : unsent_.content) += text;
      }
    }
    std::ranges::copy(output.logprobs, std::back_inserter(logprobs_));
    if (context_) std::ranges::copy(output.tokens, std::back_inserter(*context_));
    if (output.summary) {
      summary_ = *output.summary;
      unsent_.tool_calls = std::move(calls_);
    }
    if (streams() &&
        (!unsent_.content.empty() || !unsent_.reasoning.empty() || !unsent_.tool_calls.empty()))
      send(take_line());
  }

  void keep_alive() override { send(take_line()); }

  Json close() override {
    Json line = take_line();
    line["done"] = true;
    line["done_reason"] = summary_.reason == FinishReason::kLength ? "length" : "stop";
    if (context_) line["context"] = *context_;
    line.update(
        {{"total_duration", std::chrono::nanoseconds(load_time_ + (Clock::now() - began_)).count()},
         {"load_duration", load_time_.count()},
         {"prompt_eval_count", summary_.prompt_tokens},
         {"prompt_eval_duration", summary_.prompt_time.count()},
         {"eval_count", summary_.generated_tokens},
         {"eval_duration", summary_.generation_time.count()}});
    send(line);
    return line;
  }

  void fail(const Error& error) override { send({{"error", error.what()}}); }

 private:
  Json take_line() {
    Json line = line_of(model_, is_chat_, std::exchange(unsent_, {}));
    if (!logprobs_.empty()) line["logprobs"] = logprob_entries(std::exchange(logprobs_, {}));
    return line;
  }

  const std::string model_;
  const bool is_chat_;
  const std::chrono::nanoseconds load_time_;
  const Clock::time_point began_ = Clock::now();
  std::optional<std::vector<Token>> context_;
  ChatMessage unsent_;
  std::vector<ToolCall> calls_;
  std::vector<TokenLogprobs> logprobs_;
  Summary summary_;
};

/// A request with nothing to answer only loads its model, or unloads it.
bool has_no_input(const Field& body, bool is_chat) {
  if (is_chat) return body["messages"].json().empty();
  return body["prompt"].text_or("").empty() && body["suffix"].text_or("").empty() &&
         body["images"].json().empty();
}

Reply only_done(const Field& body, const std::string& model, bool is_chat, const char* reason) {
  Json line = line_of(model, is_chat, {});
  line.update({{"done", true}, {"done_reason", reason}});
  return {200, serialize(line) + '\n', body["stream"].flag(true) ? kJsonLines : "application/json"};
}

/// /api/generate's older way to go on with a conversation: its tokens so far.
void put_context_first(const Field& given, const Engine& engine, Request& request) {
  if (given.json().empty()) return;
  const std::vector<Token> context = given.tokens();
  const std::vector<Token> frame = engine.tokenize("");
  const int shared = !frame.empty() && frame.front() == request.prompt.front() ? 1 : 0;
  request.prompt.erase(request.prompt.begin(), request.prompt.begin() + shared);
  request.prompt.insert(request.prompt.begin(), context.begin(), context.end());
  request.boundaries = {static_cast<int>(context.size())};
}

Reply answer_as_ollama(const Service& service, const Incoming& incoming) {
  const bool is_chat = incoming.path == "/api/chat";
  const Json json = parse_body(incoming.body);
  const Field body(json);
  follow_keep_alive(body, service);
  if (has_no_input(body, is_chat)) return only_done(body, service.model_name(), is_chat, "load");
  const Json translated = as_chat_completion(body, service);
  const Field fields(translated);
  ChatTurn turn;
  std::optional<std::vector<Token>> context;
  if (!is_chat && (body["raw"].flag(false) || !body["suffix"].text_or("").empty())) {
    if (!body["images"].json().empty())
      body["images"].reject("cannot be combined with raw or suffix");
    body["prompt"].text();
    turn = std::move(read_prompts(fields, service, incoming).turns.front());
  } else {
    turn = service.engine.chat_turn(read_chat(fields, service, incoming));
    read_generation(fields, service, incoming, turn);
    if (!is_chat) put_context_first(body["context"], service.engine, turn.request);
    if (!is_chat && turn.request.image_tiles.empty()) context = turn.request.prompt;
  }
  if (body["logprobs"].flag(false))
    turn.request.logprobs = top_logprobs(body["top_logprobs"].integer(0), turn);
  if (const int planned = service.engine.model().context_tokens;
      fields["num_ctx"].integer(0) > planned)
    turn.unenforced.push_back(fmt::format("num_ctx, since the context is {} tokens", planned));
  const auto writer = std::make_shared<OllamaWriter>(body["stream"].flag(true), service, is_chat,
                                                     std::move(context));
  return generate({std::move(turn)}, 1, writer, service, incoming);
}

}  // namespace

Reply ollama_generation(const Site& site, const Incoming& incoming) {
  const bool is_chat = incoming.path == "/api/chat";
  const Json json = parse_body(incoming.body);
  const Field body(json);
  if (!has_no_input(body, is_chat) || !wants_unloading(body))
    return answer_with_model(site, incoming, answer_as_ollama);
  const std::string model = site.models.resolve(named_model(body, incoming));
  site.models.unload(model);
  return only_done(body, site.shown_name(model), is_chat, "unload");
}

}  // namespace baton::http
