#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "chat/history.h"
#include "jinja/template.h"

namespace baton {

/// A Jinja chat template, and what it was found to do by rendering sample conversations. Any thread
/// may use it.
class ChatTemplate {
 public:
  /// `tokens` has the variables that name special tokens, such as `bos_token`. Throws
  /// `kInvalidArgument` for a syntax error.
  ChatTemplate(std::string_view source, Json tokens);

  /// `arguments` is an object of further variables. If the template refuses the order of the roles,
  /// that is repaired. Throws `kInvalidArgument` if it fails all the same.
  MarkedText render(std::span<const ChatMessage> messages, std::span<const ToolSchema> tools,
                    const Json& arguments, bool opens_reply,
                    const std::function<bool()>& is_cancelled = {}) const;

  /// How its model writes calls, or is taught to.
  const CallFormat& call_format() const;
  bool emulates_tools() const { return !dialect_.format; }
  /// Absent if it shows none.
  const std::optional<Framing>& framing() const { return framing_; }
  /// The text that closes an assistant's message, such as `<|im_end|>`. May be empty.
  const std::string& end_of_turn() const { return end_of_turn_; }

 private:
  MarkedText render_as_is(Json given, std::span<const ToolSchema> tools, bool opens_reply,
                          const std::function<bool()>& is_cancelled) const;
  /// Empty if the template fails.
  std::string probe(const std::vector<ChatMessage>& messages, bool has_tools = false,
                    bool opens_reply = true, Json arguments = Json::object()) const;
  void probe_roles();
  void probe_framing(std::string_view source);
  /// See `CallSamples::render`.
  std::string probe_calls(const std::vector<Json>& arguments) const;
  std::optional<CallFormat> find_format(std::string_view prompt) const;
  bool probe_call_format();
  void probe_tools();

  jinja::Template jinja_;
  Json tokens_;
  Dialect dialect_;
  std::optional<Framing> framing_;
  std::string end_of_turn_;
};

/// Sets the variables with which templates turn reasoning on or off, unless they are set.
void set_thinking(Json& variables, bool is_on);

}  // namespace baton
