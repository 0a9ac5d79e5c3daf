#pragma once

#include <functional>
#include <optional>

#include "http/reply_writer.h"
#include "http/responses/response_request.h"

namespace baton::http {

/// A response and its events.
class ResponseWriter final : public ReplyWriter {
 public:
  /// `on_done` gets the finished response before the client does.
  ResponseWriter(const Field& body, const std::string& model, const ResponseRequest& request,
                 const SamplingOptions& sampling, std::function<void(const Json&)> on_done);

  void open() override;
  void add(int choice, std::span<const ReplyPiece> pieces, const Output& output) override;
  void keep_alive() override;
  Json close() override;
  void fail(const Error& error) override;

 private:
  enum class Item { kNone, kReasoning, kMessage, kFunction, kCustom };

  void emit(std::string_view type, Json fields);
  /// An event about the open item.
  void emit_in_item(std::string_view type, const Json& fields);
  /// The same, about its one part.
  void emit_in_part(std::string_view type, const Json& fields);
  Json part() const;
  void open_item(Item kind, const Json& members);
  void open_call(const std::string& name);
  void add_text(Item kind, const std::string& text);
  void close_item(const char* status);

  Json response_;
  std::map<std::string, ClientTool> tools_;
  std::function<void(const Json&)> on_done_;
  /// The client shows summaries of reasoning, so the reasoning is given as one too.
  bool wants_summary_;
  bool wants_opaque_reasoning_;
  int sequence_ = 0;
  Summary summary_;

  Item kind_ = Item::kNone;
  Json item_;
  std::string text_;
  /// The open message's logprobs, and how many of them have been sent.
  std::vector<TokenLogprobs> logprobs_;
  std::size_t logprobs_sent_ = 0;
};

/// Whether the body's `include` has this entry.
bool includes(const Field& body, std::string_view entry);

}  // namespace baton::http
