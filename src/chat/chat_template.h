#pragma once

#include <optional>
#include <span>
#include <string>

#include "baton/engine.h"

namespace baton {

/// Turns messages into a prompt with the one of libllama's built-in templates that resembles the
/// model's own.
class ChatTemplate {
 public:
  /// `source` is the model's template. With none, ChatML is used.
  explicit ChatTemplate(const std::optional<std::string>& source);

  /// The messages, followed by the start of the assistant's next unless `open_reply` is false.
  /// Throws if no built-in template fits the model.
  std::string render(std::span<const ChatMessage> messages, bool open_reply = true) const;

  /// The text that closes an assistant's message, such as `<|im_end|>`. May be empty.
  const std::string& end_of_turn() const { return end_of_turn_; }

 private:
  std::optional<std::string> try_render(std::span<const ChatMessage> messages,
                                        bool open_reply) const;

  std::string source_;
  std::string end_of_turn_;
};

}  // namespace baton
