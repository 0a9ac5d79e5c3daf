#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/formats.h"

namespace baton {

/// A template's way to write an assistant's calls.
struct CallSamples {
  static constexpr std::string_view kTool = "look_up";
  /// What stands for a call's id.
  static constexpr std::string_view kId = "@id";

  /// The text from where the model would start to write, up to the first result, for a call of
  /// `kTool` with each of these arguments. Empty if the template fails.
  std::function<std::string(const std::vector<Json>&)> render;
  /// The text that closes an assistant's message. May be empty.
  std::string end_of_turn;
};

/// Works the format out from what stays the same between samples. The caller must check that its
/// parser can read them.
std::optional<CallFormat> derive_format(const CallSamples& samples);

}  // namespace baton
