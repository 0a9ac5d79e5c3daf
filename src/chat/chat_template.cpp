#include "chat/chat_template.h"

#include <llama.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

/// libllama takes C strings, so a NUL crosses as a byte that valid UTF-8 never holds.
constexpr char kNulStandIn = '\xFF';

/// The first marker of the text between an assistant's message and the next user's.
std::string first_marker(std::string_view between) {
  between = trim(between);
  const std::size_t close = between.starts_with('<') ? between.find('>') : std::string_view::npos;
  const std::size_t end = close == std::string_view::npos ? between.find('\n') : close + 1;
  return std::string(trim(between.substr(0, end)));
}

}  // namespace

ChatTemplate::ChatTemplate(const std::optional<std::string>& source)
    : source_(source.value_or("chatml")) {
  const std::array<ChatMessage, 3> probe = {{{"user", "@1"}, {"assistant", "@2"}, {"user", "@3"}}};
  const std::string text = try_render(probe, true).value_or("");
  const std::size_t reply = text.find("@2");
  const std::size_t next = text.find("@3", reply);
  if (next != std::string::npos)
    end_of_turn_ = first_marker(text.substr(reply + 2, next - reply - 2));
}

std::optional<std::string> ChatTemplate::try_render(std::span<const ChatMessage> messages,
                                                    bool open_reply) const {
  std::vector<std::string> contents;
  std::vector<llama_chat_message> list;
  contents.reserve(messages.size());
  for (const ChatMessage& message : messages) {
    std::string& content = contents.emplace_back(valid_utf8(message.content));
    std::ranges::replace(content, '\0', kNulStandIn);
    list.push_back({message.role.c_str(), content.c_str()});
  }
  std::string text;
  const auto apply = [&] {
    return llama_chat_apply_template(source_.c_str(), list.data(), list.size(), open_reply,
                                     text.data(), static_cast<std::int32_t>(text.size()));
  };
  const std::int32_t length = apply();
  if (length < 0) return std::nullopt;
  text.resize(static_cast<std::size_t>(length));
  apply();
  std::ranges::replace(text, kNulStandIn, '\0');
  return text;
}

std::string ChatTemplate::render(std::span<const ChatMessage> messages, bool open_reply) const {
  if (messages.empty()) fail(ErrorKind::kInvalidArgument, "there must be at least one message");
  for (const ChatMessage& message : messages) {
    if (message.role != "system" && message.role != "user" && message.role != "assistant") {
      fail(ErrorKind::kInvalidArgument,
           "the role '{:.40}' is not supported; use system, user or assistant", message.role);
    }
  }
  std::optional<std::string> text = try_render(messages, open_reply);
  if (!text) {
    fail(ErrorKind::kInvalidArgument,
         "this model's chat template is not one that llama.cpp has built in; format the prompt "
         "yourself and send it as a text completion");
  }
  return std::move(*text);
}

}  // namespace baton
