#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "baton/generation.h"

namespace baton {

struct ToolCall {
  std::string id;
  std::string name;
  /// A JSON object.
  std::string arguments;
};

struct ChatMessage {
  /// "system", "user", "assistant" or "tool".
  std::string role;
  std::string content;
  /// An assistant's.
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  /// The call that a tool's message answers.
  std::string tool_call_id;
  /// Who speaks, for templates that show it.
  std::string name;
};

struct Tool {
  std::string name;
  std::string description;
  /// The JSON Schema of its arguments. Empty: it takes none.
  std::string parameters;
};

enum class ToolChoice { kAuto, kNone, kRequired };

/// A JSON Schema that the output must satisfy.
struct OutputSchema {
  std::string json;
  /// True refuses a schema with a keyword that cannot be enforced. False goes on without it.
  bool strict = true;
};

enum class ChatEnding {
  /// The prompt opens a new message of the assistant's.
  kNewReply,
  /// The same, unless the last message is the assistant's and calls no tool. Then that goes on,
  /// except that content is never continued under a schema or a required call.
  kPrefill,
  /// The prompt ends after the last message.
  kClosed,
};

/// A conversation, and what its next reply should be like.
struct Chat {
  std::vector<ChatMessage> messages;
  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  /// If any are named, only these tools may be called. The model still sees them all.
  std::vector<std::string> allowed_tools;
  bool parallel_tool_calls = true;
  std::optional<OutputSchema> schema;

  /// Whether the model reasons first. Absent: as its template has it.
  std::optional<bool> thinking;
  /// Such as "low" or "high", for templates that take it.
  std::string reasoning_effort;
  /// The most tokens of reasoning. Absent: no limit.
  std::optional<int> reasoning_budget;
  /// False leaves reasoning in the content, with its markers.
  bool separate_reasoning = true;

  /// A JSON object of further variables for the template, or empty.
  std::string template_arguments;
  ChatEnding ending = ChatEnding::kPrefill;
  /// For hooks, and passed on to the request.
  RequestIds ids;

  /// Takes the bytes of a PNG, JPEG, GIF or BMP file, and returns the text that stands for the
  /// image in a message's content.
  std::string add_image(std::string bytes);
  /// Each image's bytes, by the text that stands for it.
  std::map<std::string, std::string> images;

  /// What the model is made to say before its reasoning is closed for it.
  std::string reasoning_budget_message;
  /// Asked now and then while the template renders, on the caller's thread. If true, the call fails
  /// with `kUnavailable`.
  std::function<bool()> is_cancelled;
};

struct ReplyPiece {
  enum class Kind {
    kReasoning,
    kContent,
    /// Begins a tool call. The text is the tool's name.
    kCall,
    /// More of the last call's JSON. It is whole unless the output was cut short.
    kArguments,
  };

  Kind kind = Kind::kContent;
  std::string text;

  bool operator==(const ReplyPiece&) const = default;
};

/// Takes a reply's text apart as it arrives. However the text is cut, the pieces add up to the
/// same. A copy goes on by itself.
class ReplyParser {
 public:
  /// The engine makes these.
  class State;

  /// Passes all text on as content.
  ReplyParser();
  explicit ReplyParser(std::unique_ptr<State> state);
  ReplyParser(const ReplyParser& other);
  ReplyParser(ReplyParser&& other) noexcept;
  ReplyParser& operator=(ReplyParser other) noexcept;
  ~ReplyParser();

  /// `text` is valid UTF-8, as `Output::text` is, and so is each piece.
  std::vector<ReplyPiece> push(std::string_view text);
  /// What was still held back. Call it once, at the end.
  std::vector<ReplyPiece> finish();
  /// The one of `ChatTurn::stop_answer_at`'s texts that has ended the reply, if any has.
  std::string stop_text() const;

 private:
  friend struct ChatTurn;

  std::unique_ptr<State> state_;
};

/// How to get a chat's next reply.
struct ChatTurn {
  /// With the prompt, stops and grammar. Set its sampling and length before generating.
  Request request;
  ReplyParser parser;
  /// The keywords of schemas that the reply may break, each with its place.
  std::vector<std::string> unenforced;

  /// Ends the reply before the first of these texts in its content. Unlike `Request::stop`, they do
  /// not count in reasoning or in calls. Call it once.
  void stop_answer_at(std::vector<std::string> stops);
};

}  // namespace baton
