// POST /v1/messages and /v1/messages/count_tokens

#include <algorithm>

#include "http/anthropic/message_request.h"
#include "http/apis.h"
#include "http/errors.h"
#include "http/generate.h"

namespace baton::http {
namespace {

/// Nothing is signed, but some clients send back only thinking that has a signature.
constexpr std::string_view kSignature = "unsigned";

class MessageWriter final : public ReplyWriter {
 public:
  MessageWriter(const Field& body, std::string model, std::size_t prompt_tokens)
      : ReplyWriter(body["stream"].flag(false)),
        message_{{"id", random_id("msg_")},
                 {"type", "message"},
                 {"role", "assistant"},
                 {"model", std::move(model)},
                 {"content", Json::array()},
                 {"stop_reason", nullptr},
                 {"stop_sequence", nullptr},
                 {"usage", usage({.prompt_tokens = static_cast<int>(prompt_tokens)})}} {
    for (const Field& stop : body["stop_sequences"].one_or_many()) stops_.push_back(stop.text());
  }

  void open() override { send_typed("message_start", {{"message", message_}}); }

  void add(int /*choice*/, std::span<const ReplyPiece> pieces, const Output& output) override {
    for (const auto& [kind, text] : pieces) {
      if (kind == Kind::kCall) {
        open_block(Kind::kArguments, {{"type", "tool_use"},
                                      {"id", random_id("toolu_")},
                                      {"name", text},
                                      {"input", Json::object()}});
        has_calls_ = true;
      } else {
        add_text(kind, text);
      }
    }
    if (output.summary) summary_ = *output.summary;
  }

  void keep_alive() override { send_typed("ping", Json::object()); }

  Json close() override {
    close_block();
    const bool met_stop =
        std::ranges::count(stops_, summary_.stop_text) > 0 && !summary_.stop_text.empty();
    const char* reason = has_calls_ ? "tool_use" : "end_turn";
    if (met_stop) reason = "stop_sequence";
    if (summary_.reason == FinishReason::kLength) reason = "max_tokens";
    const Json ending = {{"stop_reason", reason},
                         {"stop_sequence", met_stop ? Json(summary_.stop_text) : Json()}};
    message_.update(ending);
    message_["usage"] = usage(summary_);
    message_["timings"] = timings(summary_);
    send_typed("message_delta", {{"delta", ending}, {"usage", message_["usage"]}});
    send_typed("message_stop", Json::object());
    return message_;
  }

  void fail(const Error& error) override {
    send(Json::parse(error_reply("/v1/messages", error).body), "error");
  }

 private:
  using Kind = ReplyPiece::Kind;

  /// Here cached tokens are not among the input tokens.
  static Json usage(const Summary& summary) {
    return {{"input_tokens", summary.prompt_tokens - summary.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", summary.cached_tokens},
            {"output_tokens", summary.generated_tokens}};
  }

  void add_text(Kind kind, const std::string& text) {
    if (kind == Kind::kArguments) {
      send_delta({{"type", "input_json_delta"}, {"partial_json", text}});
    } else if (kind == Kind::kReasoning) {
      if (kind_ != kind)
        open_block(kind, {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
      send_delta({{"type", "thinking_delta"}, {"thinking", text}});
    } else {
      if (kind_ != kind) open_block(kind, {{"type", "text"}, {"text", ""}});
      send_delta({{"type", "text_delta"}, {"text", text}});
    }
    text_ += text;
  }

  void send_delta(const Json& delta) {
    send_typed("content_block_delta", {{"index", index_}, {"delta", delta}});
  }

  void open_block(Kind kind, const Json& block) {
    close_block();
    kind_ = kind;
    index_ = message_["content"].size();
    message_["content"].push_back(block);
    send_typed("content_block_start", {{"index", index_}, {"content_block", block}});
  }

  void close_block() {
    if (!kind_) return;
    Json& block = message_["content"].back();
    if (kind_ == Kind::kArguments) {
      // Arguments that were cut short have no form here.
      block["input"] = parse_object(text_).value_or(Json::object());
    } else if (kind_ == Kind::kReasoning) {
      block.update({{"thinking", text_}, {"signature", kSignature}});
      send_delta({{"type", "signature_delta"}, {"signature", kSignature}});
    } else {
      block["text"] = text_;
    }
    send_typed("content_block_stop", {{"index", index_}});
    text_.clear();
    kind_.reset();
  }

  Json message_;
  std::vector<std::string> stops_;
  Summary summary_;
  bool has_calls_ = false;
  // The open block.
  std::optional<Kind> kind_;
  std::size_t index_ = 0;
  std::string text_;
};

}  // namespace

Reply create_message(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Field body(json);
  ChatTurn turn = service.engine.chat_turn(read_message_request(body, service, incoming));
  read_generation(body, service, incoming, turn);
  const auto writer =
      std::make_shared<MessageWriter>(body, service.model_name(), turn.request.prompt.size());
  return generate({std::move(turn)}, 1, writer, service, incoming);
}

Reply count_message_tokens(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Chat chat = read_message_request(Field(json), service, incoming);
  return {200, serialize({{"input_tokens", service.engine.chat_tokens(chat).size()}})};
}

}  // namespace baton::http
