#pragma once

#include <optional>
#include <span>
#include <string>

#include "chat/history.h"
#include "jinja/template.h"

namespace baton {

/// The template of a model that has none.
std::string_view chatml_template();

/// A Jinja chat template, and what it was found to do by rendering sample conversations. Any thread
/// may use it.
class ChatTemplate {
 public:
  /// `tokens` has the variables that name special tokens, such as `bos_token`. Throws
  /// `kInvalidArgument` for a syntax error.
  ChatTemplate(std::string_view source, Json tokens);

  /// `arguments` is an object of further variables. Throws `kInvalidArgument` if the template
  /// fails.
  MarkedText render(std::span<const ChatMessage> messages, std::span<const ToolSchema> tools,
                    const Json& arguments, bool opens_reply) const;

  /// How its model writes calls, or is taught to.
  const CallFormat& call_format() const;
  bool emulates_tools() const { return dialect_.format == nullptr; }
  /// Null if it shows none.
  const Framing* framing() const { return framing_; }
  /// The text that closes an assistant's message, such as `<|im_end|>`. May be empty.
  const std::string& end_of_turn() const { return end_of_turn_; }

 private:
  /// Empty if the template fails.
  std::string probe(const std::vector<ChatMessage>& messages, bool has_tools = false) const;
  void probe_roles();
  bool probe_call_format();
  void probe_tools();

  jinja::Template jinja_;
  Json tokens_;
  Dialect dialect_;
  const Framing* framing_ = nullptr;
  std::string end_of_turn_;
};

}  // namespace baton
