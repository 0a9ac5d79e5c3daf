#pragma once

#include <optional>
#include <vector>

#include "chat/formats.h"
#include "chat/tool_schema.h"

namespace baton {

/// What one reply may consist of. Its parser and its grammar are both made from this.
struct ReplyShape {
  /// Absent if the model marks no parts.
  std::optional<Framing> framing;
  /// The prompt has opened the reasoning.
  bool starts_in_reasoning = false;
  /// The prompt has begun the content.
  bool starts_in_content = false;
  /// Whether the model may open reasoning itself.
  bool may_reason = false;
  bool separates_reasoning = true;

  /// Absent if the chat has no tools.
  std::optional<CallFormat> format;
  /// The tools that may be called.
  std::vector<ToolSchema> tools;
  bool must_call = false;
  bool has_one_call = false;
};

}  // namespace baton
