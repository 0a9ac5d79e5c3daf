#pragma once

#include <span>
#include <string>
#include <vector>

namespace baton {

enum class ArgumentSyntax {
  kJson,
  /// Each parameter between markers: a string as it is, and any other value as JSON or Python.
  kTagged,
  /// JSON with no quotes around keys, and `quote` around strings.
  kBareKeys,
};

/// How a family of models writes tool calls, in the patterns of pattern.h:
/// open head ARGUMENTS tail [separator head ARGUMENTS tail]... close
struct CallFormat {
  std::string name;
  std::string open;
  /// Any one of them.
  std::vector<std::string> heads;
  std::string tail;
  std::string separator;
  std::string close;
  /// Heads with no marker of their own, which count only at the start of a reply.
  std::vector<std::string> leading_heads;
  /// What models write by mistake. These are parsed, but never asked for. One that does not begin
  /// with a tag counts only at the start of a reply.
  std::vector<std::string> sloppy_heads;
  /// The text with which the model hands over to the tools, if that is not its end of turn.
  std::string stop;
  /// A reply has one call at most.
  bool is_single = false;

  ArgumentSyntax syntax = ArgumentSyntax::kJson;
  /// A literal text around strings, which have no escapes.
  std::string quote;

  // For `kTagged`.
  std::string parameter_start;
  std::string parameter_end;
  std::string parameter_separator;
  /// What `$type` is for a string, and for the other values.
  std::string text_type;
  std::vector<std::string> other_types;
  /// The key of an array's items, if arrays and objects are written in tags too.
  std::string item_key;
  /// Keys have `&amp;` and `&quot;`.
  bool escapes_keys = false;
  /// The template prints `True` and `None`, or whole containers, as Python does.
  bool has_python_words = false;
  bool has_python_containers = false;

  std::string spell_key(std::string_view key) const;
  std::string read_key(std::string_view spelled) const;
  /// A value runs until one of these patterns, each of which starts with its end. They look beyond
  /// that, so that a string can hold the same marker.
  std::vector<std::string> value_endings(bool is_text) const;
  /// The same for a value that lacks the line break before its end.
  std::vector<std::string> sloppy_endings() const;
};

/// The formats that no template shows in full, such as those with several heads.
std::span<const CallFormat> fixed_formats();
/// What a model is taught whose template shows no format.
const CallFormat& emulated_format();
/// The family that a derived format is known by, or "derived".
std::string family_of(const CallFormat& format);

/// How a family of models marks the parts of a reply:
/// [start REASONING end bridge] content_start CONTENT content_end
struct Framing {
  /// Of a fixed one: a template that has this text in it uses the framing.
  std::string sign;
  /// Literal texts. `start` is empty if there is no reasoning.
  std::string start;
  std::string end;
  std::string bridge;
  /// Patterns.
  std::string content_start;
  std::string content_end;
  /// Further patterns that are no part of the content.
  std::vector<std::string> noise;
  std::string stop;
  /// What is added to `end`, before and after, when the reasoning is closed for the model.
  std::string before_end;
  std::string after_end;
  /// A reply without reasoning starts with `end`.
  bool may_only_close = false;
  /// The template refuses a message that has calls, reasoning and content.
  bool excludes_content = false;
};

/// Those that their templates do not show in a chat's history, or not in full.
std::span<const Framing> fixed_framings();
/// `<think>`
const Framing& usual_framing();

}  // namespace baton
