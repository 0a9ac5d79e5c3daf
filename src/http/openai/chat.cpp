// POST /v1/chat/completions and /apply-template

#include "http/apis.h"
#include "http/generate.h"
#include "http/openai/chat_request.h"
#include "http/openai/completion_writer.h"
#include "http/openai_logprobs.h"
#include "http/prompts.h"

namespace baton::http {
namespace {

class ChatWriter final : public CompletionWriter {
 public:
  ChatWriter(const Field& body, std::string model, int samples, bool has_logprobs)
      : CompletionWriter(body, std::move(model),
                         {"chatcmpl-", "chat.completion", "chat.completion.chunk"}, 1, samples),
        has_logprobs_(has_logprobs),
        is_legacy_(uses_functions(body)),
        drafts_(samples) {}

  void open() override {
    for (int choice = 0; choice < choices(); ++choice)
      send_chunk(choice, {{"delta", {{"role", "assistant"}, {"content", ""}}}});
  }

  void add(int choice, std::span<const ReplyPiece> pieces, const Output& output) override {
    Draft& draft = drafts_[choice];
    draft.logprobs.insert(draft.logprobs.end(), output.logprobs.begin(), output.logprobs.end());
    const auto send_delta = [&](const Json& delta) {
      if (streams()) send_chunk(choice, {{"delta", delta}, {"logprobs", take_logprobs(draft)}});
    };
    for (const ReplyPiece& piece : pieces) send_delta(apply(piece, draft.message));
    if (!draft.logprobs.empty()) send_delta({{"content", ""}});
    if (!output.summary) return;
    const char* const called = is_legacy_ ? "function_call" : "tool_calls";
    // The output may have ended in the middle of a call.
    const std::vector<ToolCall>& calls = draft.message.tool_calls;
    const bool is_whole = !calls.empty() && parse_object(calls.back().arguments);
    finish(choice, *output.summary, is_whole ? called : "stop");
  }

 private:
  struct Draft {
    ChatMessage message;
    /// The logprobs that have not been sent.
    std::vector<TokenLogprobs> logprobs;
  };

  /// Adds the piece to the message, and returns it as a delta.
  Json apply(const ReplyPiece& piece, ChatMessage& message) const {
    Json call = {{"index", std::ssize(message.tool_calls) - 1}};
    switch (piece.kind) {
      case ReplyPiece::Kind::kReasoning:
        message.reasoning += piece.text;
        return {{"reasoning_content", piece.text}};
      case ReplyPiece::Kind::kContent:
        message.content += piece.text;
        return {{"content", piece.text}};
      case ReplyPiece::Kind::kCall:
        call["index"] = message.tool_calls.size();
        call.update(describe(message.tool_calls.emplace_back(random_id("call_"), piece.text, "")));
        break;
      case ReplyPiece::Kind::kArguments:
        message.tool_calls.back().arguments += piece.text;
        call["function"] = {{"arguments", piece.text}};
        break;
    }
    if (is_legacy_) return {{"function_call", call["function"]}};
    return {{"tool_calls", Json::array({call})}};
  }

  static Json describe(const ToolCall& call) {
    return {{"id", call.id},
            {"type", "function"},
            {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
  }

  Json take_logprobs(Draft& draft) const {
    if (!has_logprobs_) return nullptr;
    return {{"content", logprob_entries(std::exchange(draft.logprobs, {}))}, {"refusal", nullptr}};
  }

  Json whole_choice(int choice) override {
    const ChatMessage& said = drafts_[choice].message;
    const bool only_calls = said.content.empty() && !said.tool_calls.empty();
    Json message = {{"role", "assistant"},
                    {"content", only_calls ? Json() : Json(said.content)},
                    {"refusal", nullptr}};
    if (!said.reasoning.empty()) message["reasoning_content"] = said.reasoning;
    for (const ToolCall& call : said.tool_calls) {
      if (is_legacy_) {
        message["function_call"] = describe(call)["function"];
      } else {
        message["tool_calls"].push_back(describe(call));
      }
    }
    return {{"message", std::move(message)}, {"logprobs", take_logprobs(drafts_[choice])}};
  }

  Json empty_chunk(bool is_last) const override {
    return {{"delta", is_last ? Json::object() : Json{{"content", ""}}}};
  }

  bool has_logprobs_;
  bool is_legacy_;
  std::vector<Draft> drafts_;
};

std::optional<int> read_chat_logprobs(const Field& body, ChatTurn& turn) {
  const int top = body["top_logprobs"].integer(0);
  if (body["logprobs"].flag(false)) return top_logprobs(top, turn);
  if (const int own = body["n_probs"].integer(0); own > 0) return top_logprobs(own, turn);
  if (top != 0) body["top_logprobs"].reject("needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

Reply chat_completion(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Field body(json);
  refuse_unless(body["modalities"], R"([["text"]])");
  refuse_unless(body["echo"], "[false]");
  const int samples = read_samples(body);
  ChatTurn turn = service.engine.chat_turn(read_chat(body, service, incoming));
  read_generation(body, service, incoming, turn);
  turn.request.logprobs = read_chat_logprobs(body, turn);
  const auto writer = std::make_shared<ChatWriter>(body, service.model_name(), samples,
                                                   turn.request.logprobs.has_value());
  return generate({std::move(turn)}, samples, writer, service, incoming);
}

Reply count_chat_tokens(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Chat chat = read_chat(Field(json), service, incoming);
  return {200, serialize({{"object", "response.input_tokens"},
                          {"input_tokens", service.engine.chat_tokens(chat).size()}})};
}

Reply apply_template(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Chat chat = read_chat(Field(json), service, incoming);
  return {200, serialize({{"prompt", service.engine.chat_prompt(chat)}})};
}

}  // namespace baton::http
