#pragma once

#include <memory>
#include <string>

#include "baton/chat.h"
#include "chat/images.h"
#include "model/vocabulary.h"

namespace baton {

/// All that a model knows about chats: from a conversation to a request, and to the parser of its
/// reply. Any thread may use it. Each method throws `kInvalidArgument` for a chat that is wrong.
class ChatModel {
 public:
  /// `source` replaces the model's template unless it is empty, and must then be valid. A model's
  /// own broken template fails only its chats. `vocabulary` must outlive the chat model.
  ChatModel(const ModelFile& model, const Vocabulary& vocabulary, const std::string& source);
  ~ChatModel();

  const std::string& template_source() const;
  /// The name of its format of tool calls, or "emulated".
  std::string_view tool_format() const;

  std::string prompt(const Chat& chat) const;
  /// `boundaries` cost further renderings. A prompt far past `context_tokens` is not tokenized.
  ChatTurn turn(const Chat& chat, const ImageTokens& images, int context_tokens,
                bool with_boundaries) const;
  /// The prompt of `turn`, without the work on its reply.
  std::vector<Token> tokens(const Chat& chat, const ImageTokens& images, int context_tokens) const;
  /// Returns the keywords that are not enforced.
  std::vector<std::string> constrain(Request& request, const OutputSchema& schema) const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace baton
