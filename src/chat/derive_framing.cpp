#include "chat/derive_framing.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "chat/atoms.h"
#include "chat/pattern.h"

namespace baton {
namespace {

/// A tag, or a word between two tags.
bool is_marker(Atoms atoms) {
  return is_tag(atoms.front()) && is_tag(atoms.back()) && (atoms.size() == 1 || is_word(atoms[1]));
}

bool share_a_word(Atoms one, Atoms other) {
  std::string letters = lower_case(text_of(one));
  std::ranges::replace_if(letters, [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  return std::ranges::any_of(split_trimmed(letters, ' '), [&](const std::string& word) {
    return word.size() >= 4 && contains(lower_case(text_of(other)), word);
  });
}

/// The atoms in each of the two markers that pair up where `before` ends and `after` starts, or 0.
std::size_t pair_length(Atoms before, Atoms after) {
  for (const std::size_t length : {1, 3}) {
    if (std::min(before.size(), after.size()) < length) break;
    const Atoms start = before.last(length);
    const Atoms end = after.first(length);
    if (is_marker(start) && is_marker(end) && share_a_word(start, end) &&
        literal_pattern(text_of(start) + text_of(end)) == text_of(start) + text_of(end)) {
      return length;
    }
  }
  return 0;
}

std::string leading_blanks(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_blank)};
}

std::optional<Framing> framing_in_history(const FramingSamples& samples) {
  const std::string_view text = samples.with_reasoning;
  const std::size_t reasoning = text.find(FramingSamples::kReasoning);
  const std::size_t content = text.find(FramingSamples::kContent, reasoning);
  if (content == std::string_view::npos) return std::nullopt;
  const std::string_view between =
      text.substr(0, content).substr(reasoning + FramingSamples::kReasoning.size());
  const std::vector before = atoms_of(trim(text.substr(0, reasoning)));
  const std::vector inner = atoms_of(trim(between));
  const std::size_t length = pair_length(before, inner);
  if (length == 0) return std::nullopt;
  const Atoms rest = trimmed(Atoms(inner).subspan(length));
  Framing framing{.start = text_of(Atoms(before).last(length)),
                  .end = text_of(Atoms(inner).first(length)),
                  .content_start = literal_pattern(text_of(rest)),
                  .before_end = leading_blanks(between)};
  framing.after_end =
      leading_blanks(between.substr(framing.before_end.size() + framing.end.size()));
  // Otherwise it leads from the reasoning to the content, in some way that is not known.
  if (!contains(samples.without_reasoning, text_of(rest))) return std::nullopt;
  framing.may_only_close = contains(samples.without_reasoning, framing.end) &&
                           !contains(samples.without_reasoning, framing.start) &&
                           !contains(samples.opening, framing.end);

  const std::vector after = atoms_of(trim(text.substr(content + FramingSamples::kContent.size())));
  if (const std::size_t closing = pair_length(rest, after); closing > 0) {
    framing.content_end = text_of(Atoms(after).first(closing));
    const Atoms next = trimmed(Atoms(after).subspan(closing));
    if (next.size() >= closing && is_marker(next.first(closing)))
      framing.stop = text_of(next.first(closing));
  }
  return framing;
}

/// Many templates turn reasoning off by writing an empty one.
std::optional<Framing> framing_in_opening(const FramingSamples& samples) {
  const std::vector atoms = atoms_of(trim(samples.opening_without));
  if (atoms.empty() || samples.opening == samples.opening_without) return std::nullopt;
  const Atoms before = trimmed(Atoms(atoms).first(atoms.size() - 1));
  if (pair_length(before, Atoms(atoms).last(1)) == 0) return std::nullopt;
  return Framing{.start = std::string(before.back()), .end = std::string(atoms.back())};
}

}  // namespace

std::optional<Framing> derive_framing(const FramingSamples& samples) {
  const std::optional<Framing> shown = framing_in_history(samples);
  return shown ? shown : framing_in_opening(samples);
}

}  // namespace baton
