#pragma once

#include <optional>
#include <span>
#include <string>

#include "baton/chat.h"
#include "chat/formats.h"
#include "chat/tool_schema.h"

namespace baton {

enum class CallIds { kAsGiven, kNineCharacters, kNameAndNumber };

/// The form in which a template takes a conversation.
struct Dialect {
  /// The template takes `tools` and `documents` as transformers gives them where there are none.
  bool has_null_tools = true;
  bool needs_content_parts = false;
  bool has_system = true;
  /// The template shows a system message that is not the first message.
  bool has_late_system = true;

  /// Absent if the template cannot show calls in a format that can be read. They are then emulated.
  std::optional<CallFormat> format;
  /// The template tells the model about the tools itself.
  bool lists_tools = true;
  bool has_arguments_as_text = false;
  /// The template shows the calls of a message only if its content is null.
  bool needs_null_content = false;
  bool has_parallel_calls = true;
  bool has_user_after_tool = true;
  /// The template shows a result that answers no call.
  bool has_stray_results = true;
  /// The template still shows the system message when the last message is not the user's.
  bool has_system_after_tool = true;
  CallIds ids = CallIds::kAsGiven;
  bool excludes_content = false;
};

/// How far to go for a template that refuses the order of a chat's roles. Each includes those
/// before.
enum class Repair {
  kNone,
  /// Messages of one role in a row become one, and the user reports a result that answers no call.
  kJoin,
  /// The user speaks first.
  kOpen,
  /// Calls, results and later system messages become text, and the user speaks last too.
  kAlternate,
};

/// A template's `messages`, rewritten as far as the dialect needs and no further. Earlier messages
/// never change when more are added, except for the last, so the prefix cache keeps hitting.
Json template_messages(std::span<const ChatMessage> messages, std::span<const ToolSchema> tools,
                       const Dialect& dialect, Repair repair);

/// A template's `tools`.
Json template_tools(std::span<const ToolSchema> tools);
/// The same for templates that stumble over references, unions or a missing description. Each
/// parameter has one type, and the rest of its schema in its description.
Json plain_template_tools(std::span<const ToolSchema> tools);

/// The example of a call that a model is shown if its template does not list tools.
std::string example_call(const Dialect& dialect);

}  // namespace baton
