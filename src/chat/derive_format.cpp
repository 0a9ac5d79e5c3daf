// A sample's name, ids, keys and values are replaced by marks. What two parameters or two calls
// both start with is then the start of each, what they both end with is the end, and what remains
// between them is the separator.

#include "chat/derive_format.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "chat/atoms.h"
#include "chat/pattern.h"

namespace baton {
namespace {

constexpr char kNameMark = '\1';
constexpr char kIdMark = '\2';
constexpr char kKeyMark = '\3';
constexpr char kTypeMark = '\5';

/// Some templates sort the keys, so these are in order.
constexpr std::string_view kFirstKey = "word";
constexpr std::string_view kSecondKey = "zone";
constexpr std::string_view kSampleText = "@first";
constexpr int kSampleNumber = 73519;

/// Thrown where a sample lacks what every format has.
struct Underivable : std::exception {};

std::string with_marks(std::string text) {
  for (const auto& [part, mark] : {std::pair(std::string(CallSamples::kId), kIdMark),
                                   {std::string(CallSamples::kTool), kNameMark},
                                   {std::string(kFirstKey), kKeyMark},
                                   {std::string(kSecondKey), kKeyMark},
                                   {std::string(kSampleText), kValueMark},
                                   {std::to_string(kSampleNumber), kValueMark}}) {
    text = replaced(text, part, {&mark, 1});
  }
  // A digit by itself counts the calls.
  for (std::size_t i = 1; i + 1 < text.size(); ++i) {
    if (std::isdigit(static_cast<unsigned char>(text[i])) != 0 && !is_word(text.substr(i - 1, 1)) &&
        !is_word(text.substr(i + 1, 1))) {
      text[i] = kIdMark;
    }
  }
  return text;
}

/// The first atom from `from` on that has the mark.
std::size_t find_mark(Atoms atoms, char mark, std::size_t from = 0) {
  for (; from < atoms.size(); ++from) {
    if (contains(atoms[from], {&mark, 1})) return from;
  }
  throw Underivable();
}

Atoms part_of(Atoms atoms, std::size_t begin, std::size_t end) {
  if (begin > end) throw Underivable();
  return atoms.subspan(begin, end - begin);
}

/// White space may vary, except between words. In JSON it may also stand around punctuation.
std::string pattern_of(std::string_view text, bool is_json = false) {
  const std::vector atoms = atoms_of(text);
  const auto is_punctuation = [](std::string_view atom) { return contains("{}[],", atom); };
  std::string pattern;
  for (std::size_t i = 0; i < atoms.size(); ++i) {
    const std::string_view atom = atoms[i];
    const std::string_view next = i + 1 < atoms.size() ? atoms[i + 1] : " ";
    const bool parts_words =
        i > 0 && (is_word(atoms[i - 1]) || atoms[i - 1][0] == kNameMark) && is_word(next);
    pattern += is_blank(atom[0]) && !parts_words ? "~" : literal_pattern(atom);
    if (is_json && !is_blank(atom[0]) && !is_blank(next[0]) &&
        (is_punctuation(atom) || is_punctuation(next) || (atom == "\"" && next == ":") ||
         (atom == ":" && next == "\""))) {
      pattern += '~';
    }
  }
  for (const auto& [mark, name] : {std::pair(kNameMark, "$name"),
                                   {kIdMark, "$id"},
                                   {kKeyMark, "$key"},
                                   {kTypeMark, "$type"}}) {
    pattern = replaced(pattern, {&mark, 1}, name);
  }
  return pattern;
}

std::string after_gap(const std::string& pattern) {
  return pattern.empty() || pattern[0] == '~' ? pattern : "~" + pattern;
}

std::string before_gap(const std::string& pattern) {
  return pattern.empty() || pattern.back() == '~' ? pattern : pattern + "~";
}

class FormatDeriver {
 public:
  explicit FormatDeriver(const CallSamples& samples) : samples_(samples) {}

  CallFormat derive() && {
    const Json arguments = {{kFirstKey, kSampleText}};
    const std::string one = with_marks(samples_.render({arguments}));
    const std::string written = derive_arguments(one);
    const auto with_arguments_marked = [&](const std::string& text) {
      return replaced(text, written, {&kValueMark, 1});
    };
    const std::string two =
        with_arguments_marked(with_marks(samples_.render({arguments, arguments})));
    derive_calls(std::ranges::count(two, kValueMark) == 2 ? two : with_arguments_marked(one));
    format_.name = family_of(format_);
    return std::move(format_);
  }

 private:
  struct Parameter {
    std::string start;
    std::string end;
    std::string separator;
  };

  /// Returns the part of the text that is the arguments.
  std::string derive_arguments(const std::string& text) {
    const std::size_t value = text.find(kValueMark);
    if (value == std::string::npos) throw Underivable();
    const std::size_t begin = std::min(text.rfind('{', value), value);
    std::string object = text.substr(begin, text.find('}', value) + 1 - begin);
    std::string bare = object;
    std::erase_if(bare, is_blank);
    if (bare == "{\"\3\":\"\4\"}") return object;
    // The template wants the arguments as text, and has printed a dict instead.
    if (bare.starts_with("{'")) throw Underivable();
    if (!bare.starts_with("{\3:")) return derive_tags();
    format_.syntax = ArgumentSyntax::kBareKeys;
    format_.quote = bare.substr(3, bare.find(kValueMark) - 3);
    if (format_.quote.empty()) throw Underivable();
    return object;
  }

  Parameter parameter_with(const Json& value) const {
    const std::string text =
        with_marks(samples_.render({Json{{kFirstKey, value}, {kSecondKey, value}}}));
    const std::vector atoms = atoms_of(text);
    const std::size_t name = find_mark(atoms, kNameMark);
    const std::size_t key = find_mark(atoms, kKeyMark, name);
    const std::size_t first = find_mark(atoms, kValueMark, key);
    const std::size_t second = find_mark(atoms, kValueMark, first + 1);
    const Atoms between = part_of(atoms, first + 1, second - std::min(second, first - key));
    const std::size_t lead = common_end(part_of(atoms, name + 1, key), between);
    const Atoms rest = between.first(between.size() - lead);
    const std::size_t end = common_start(rest, Atoms(atoms).subspan(second + 1));
    return {text_of(part_of(atoms, key - lead, first)), text_of(rest.first(end)),
            text_of(rest.subspan(end))};
  }

  std::string derive_tags() {
    format_.syntax = ArgumentSyntax::kTagged;
    const Parameter text = parameter_with(kSampleText);
    auto [start, end, separator] = parameter_with(kSampleNumber);
    if (text.start.starts_with(start)) {
      format_.quote = text.start.substr(start.size());
      if (text.end != format_.quote + end) throw Underivable();
    } else {
      derive_type(text.start, start);
    }
    // Next to a value, white space must be exact.
    const std::string_view before = start;
    const std::size_t blanks = before.find_last_not_of(" \t\r\n") + 1;
    format_.parameter_start = after_gap(pattern_of(before.substr(0, blanks)));
    if (blanks < before.size()) format_.parameter_start += "(" + start.substr(blanks) + ")";
    const std::size_t marker = std::min(end.find_first_not_of(" \t\r\n"), end.size());
    format_.parameter_end = end.substr(0, marker) + pattern_of(end.substr(marker));
    format_.parameter_separator = pattern_of(trim(separator));
    derive_other_values();
    return text.start + kValueMark + text.end;
  }

  /// Marks the word in which a string's start and another value's differ.
  void derive_type(const std::string& text, std::string& other) {
    std::size_t begin = std::ranges::mismatch(text, other).in1 - text.begin();
    while (begin > 0 && is_word(text.substr(begin - 1, 1))) --begin;
    const auto word_at = [&](const std::string& start) {
      if (begin >= start.size()) throw Underivable();
      return std::string(atoms_of(std::string_view(start).substr(begin)).front());
    };
    format_.text_type = word_at(text);
    format_.other_types = {word_at(other)};
    other.replace(begin, format_.other_types[0].size(), 1, kTypeMark);
  }

  /// The text from the value's start on. Notes its word for the type.
  std::string written_value(const Json& value) {
    const std::string text = samples_.render({Json{{kFirstKey, value}}});
    for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(1)) {
      const PatternMatch found = match_pattern(format_.parameter_start, rest, true);
      if (found.fit != Fit::kYes || found.key != kFirstKey) continue;
      if (!found.type.empty() && std::ranges::count(format_.other_types, found.type) == 0)
        format_.other_types.emplace_back(found.type);
      return std::string(rest.substr(found.length));
    }
    return "";
  }

  void derive_other_values() {
    for (const Json& value : {Json(1.5), Json(), Json::object()}) written_value(value);
    format_.has_python_words = written_value(true).starts_with("True");
    const std::string list = written_value(Json::array({kSampleText}));
    format_.has_python_containers = list.starts_with("['");
    const PatternMatch item = match_pattern(format_.parameter_start, list, true);
    if (item.fit == Fit::kYes && format_.quote.empty()) format_.item_key = item.key;
    format_.escapes_keys = contains(samples_.render({Json{{"a&b", 0}}}), "a&amp;b");
  }

  /// `text` has one call or two, each with a mark for its arguments.
  void derive_calls(const std::string& text) {
    const std::vector atoms = atoms_of(text);
    const std::size_t name = find_mark(atoms, kNameMark);
    const std::size_t arguments = find_mark(atoms, kValueMark, name);
    if (arguments != find_mark(atoms, kValueMark)) throw Underivable();
    const Atoms before = part_of(atoms, 0, name);
    std::size_t lead = name;
    std::string tail;
    format_.is_single = std::ranges::count(text, kValueMark) < 2;
    if (format_.is_single) {
      tail = until_end_of_turn(Atoms(atoms).subspan(arguments + 1));
    } else {
      const Atoms between = part_of(atoms, arguments + 1, find_mark(atoms, kNameMark, arguments));
      const Atoms after = Atoms(atoms).subspan(find_mark(atoms, kValueMark, arguments + 1) + 1);
      lead = common_end(before, between);
      const Atoms rest = between.first(between.size() - lead);
      const std::size_t end = common_start(rest, after);
      tail = text_of(trimmed(rest.first(end)));
      format_.separator = before_gap(pattern_of(text_of(trimmed(rest.subspan(end)))));
      format_.close = pattern(until_end_of_turn(after.subspan(end)));
    }
    set_head(trimmed(before.first(name - lead)), trimmed(part_of(atoms, name - lead, arguments)));
    // A model need not give its call an id.
    const std::size_t id = is_json() ? tail.find("\2\"") : std::string::npos;
    format_.tail = id == std::string::npos ? after_gap(pattern(tail))
                                           : "~(" + pattern(tail.substr(0, id + 2)) + "~)" +
                                                 pattern(tail.substr(id + 2));
  }

  void set_head(Atoms open, Atoms head) {
    // Prose must not pass for the start of a call, so a marker of words is exact to its last word.
    std::size_t words = open.empty() || !is_word(open[0]) ? 0 : open.size();
    while (words > 0 && !is_word(open[words - 1])) --words;
    format_.open = literal_pattern(text_of(open.first(words))) +
                   before_gap(pattern(text_of(open.subspan(words))));
    const std::string own = pattern(text_of(head));
    format_.heads = {is_json() ? before_gap(own) : own};
    constexpr std::size_t kShortestMarker = 4;
    if (literal_start(format_.open + own).size() < kShortestMarker)
      format_.leading_heads = format_.heads;
    // Models often leave out the outer of two tags.
    if (open.empty() && head.size() > 1 && is_tag(head.front()) && is_tag(head.back()) &&
        contains(head.back(), {&kNameMark, 1})) {
      format_.sloppy_heads = {pattern(head.back())};
    }
  }

  /// If the turn does not end as others do, the next tag hands over to the tools.
  std::string until_end_of_turn(Atoms atoms) {
    const std::string text = text_of(atoms);
    if (!samples_.end_of_turn.empty() && contains(text, samples_.end_of_turn))
      return std::string(trim(std::string_view(text).substr(0, text.find(samples_.end_of_turn))));
    const auto tag = std::ranges::find_if(atoms, is_tag);
    if (tag != atoms.end()) format_.stop = *tag;
    return text_of(trimmed({atoms.begin(), tag}));
  }

  bool is_json() const { return format_.syntax == ArgumentSyntax::kJson; }
  std::string pattern(std::string_view text) const { return pattern_of(text, is_json()); }

  const CallSamples& samples_;
  CallFormat format_;
};

}  // namespace

std::optional<CallFormat> derive_format(const CallSamples& samples) {
  try {
    return FormatDeriver(samples).derive();
  } catch (const Underivable&) {
    return std::nullopt;
  }
}

}  // namespace baton
