#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/formats.h"

namespace baton {

/// What a template renders around an assistant's message, from the end of the user's.
struct FramingSamples {
  static constexpr std::string_view kReasoning = "@reasoning";
  static constexpr std::string_view kContent = "@content";

  std::string with_reasoning;
  std::string without_reasoning;
  /// The prompts that open a reply, as the template has it and with reasoning turned off.
  std::string opening;
  std::string opening_without;
};

/// Finds markers that pair up around the reasoning, such as `<a:think>` and `</a:think>`. Its
/// `stop` is the end of the turn, if the content has an end marker before that.
std::optional<Framing> derive_framing(const FramingSamples& samples);

}  // namespace baton
