#pragma once

#include <vector>

#include "baton/chat.h"
#include "chat/chat_template.h"
#include "chat/reply_shape.h"

namespace baton {

/// One chat, checked and rendered, and the shape of the reply that its prompt leads to.
class ChatPrompt {
 public:
  /// The chat and the template must outlive it. Throws `kInvalidArgument`.
  ChatPrompt(const Chat& chat, const ChatTemplate& chat_template, std::optional<Framing> framing);

  const MarkedText& text() const { return text_; }
  const ReplyShape& shape() const { return shape_; }
  const std::string& end_of_turn() const { return template_.end_of_turn(); }

  /// Prompts that part from this one where later ones are likely to: another chat under the same
  /// system prompt, another last message, and the next turn.
  std::vector<MarkedText> likely_successors() const;

 private:
  void choose_tools();
  void find_reasoning();
  void prefill(const ChatMessage& start);

  const Chat& chat_;
  const ChatTemplate& template_;
  std::vector<ToolSchema> tools_;
  Json arguments_;
  MarkedText text_;
  ReplyShape shape_;
};

}  // namespace baton
