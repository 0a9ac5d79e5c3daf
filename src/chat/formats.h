#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace baton {

enum class ArgumentSyntax {
  kJson,
  /// Each parameter between markers: a string as it is, and any other value as JSON.
  kTagged,
  /// JSON with no quotes around keys, and `kBareQuote` around strings.
  kBareKeys,
};

inline constexpr std::string_view kBareQuote = R"(<|"|>)";

/// How a family of models writes tool calls, in the patterns of pattern.h:
/// open head ARGUMENTS tail [separator head ARGUMENTS tail]... close
struct CallFormat {
  std::string_view name;
  std::string_view open;
  /// Any one of them.
  std::vector<std::string_view> heads;
  std::string_view tail;
  std::string_view separator;
  std::string_view close;
  /// Heads with no marker of their own, which count only at the start of a reply.
  std::vector<std::string_view> leading_heads;
  /// What models write by mistake. These are parsed, but never asked for. One that does not begin
  /// with a tag counts only at the start of a reply.
  std::vector<std::string_view> sloppy_heads;
  ArgumentSyntax syntax = ArgumentSyntax::kJson;
  std::string_view parameter_start;
  std::string_view parameter_end;
  /// A value also ends with the literal start of these, if the rest of one follows.
  std::vector<std::string_view> sloppy_ends;
  /// The text with which the model hands over to the tools, if that is not its end of turn.
  std::string_view stop;
  /// A reply has one call at most.
  bool is_single = false;
};

std::span<const CallFormat> call_formats();
/// What a model is taught whose template has no format of these.
const CallFormat& emulated_format();

/// How a family of models marks the parts of a reply: [start REASONING end bridge] content_start
/// ...
struct Framing {
  /// A template that has this text in it uses the framing.
  std::string_view sign;
  /// Literal texts. `start` is empty if there is no reasoning.
  std::string_view start;
  std::string_view end;
  std::string_view bridge;
  /// A pattern.
  std::string_view content_start;
  /// Further patterns that are no part of the content.
  std::vector<std::string_view> noise;
  std::string_view stop;
  /// What is added to `end`, before and after, when the reasoning is closed for the model.
  std::string_view before_end;
  std::string_view after_end;
  /// The template refuses a message that has calls, reasoning and content.
  bool excludes_content = false;
};

/// The last is `<think>`.
std::span<const Framing> framings();

}  // namespace baton
