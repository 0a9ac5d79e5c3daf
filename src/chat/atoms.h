#pragma once

// Rendered texts are compared by atoms, so that no marker is cut in two. An atom is a tag, a word,
// a run of white space, or one other character.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

using Atoms = std::span<const std::string_view>;

/// Stands for a value, and so is never inside a tag.
inline constexpr char kValueMark = '\4';

/// They point into the text.
std::vector<std::string_view> atoms_of(std::string_view text);
std::string text_of(Atoms atoms);

/// Such as `<think>`, `<invoke name="a">` or `[ARGS]`.
bool is_tag(std::string_view atom);
bool is_word(std::string_view atom);

std::size_t common_start(Atoms one, Atoms other);
std::size_t common_end(Atoms one, Atoms other);
/// Without white space at either end.
Atoms trimmed(Atoms atoms);

}  // namespace baton
