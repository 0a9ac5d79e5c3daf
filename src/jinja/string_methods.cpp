#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/format.h"
#include "jinja/operators.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

/// The part that a search's optional `start` and `end` select.
Text searched_part(Self self, With with) {
  return get_slice(self, with.get(1, "start"), with.get(2, "end"), None{}).text();
}

std::size_t find_from(Side side, const Text& text, const Text& needle) {
  return side == Side::kLeft ? find_bytes(text.view(), needle.view())
                             : find_last_bytes(text.view(), needle.view());
}

bool has_affix(Side side, const Text& text, const Text& affix) {
  spend_on_bytes(affix.size());
  return side == Side::kLeft ? text.view().starts_with(affix.view())
                             : text.view().ends_with(affix.view());
}

template <Side side>
Value str_has_affix(Self self, With with) {
  const Text part = searched_part(self, with);
  const Value& wanted = with.need(0, "prefix");
  const List* choices = wanted.if_list();
  if (choices == nullptr || choices->flavor != Flavor::kTuple)
    return has_affix(side, part, wanted.text());
  return std::ranges::any_of(choices->items,
                             [&](Self it) { return has_affix(side, part, it.text()); });
}

template <Side side>
Value str_remove_affix(Self self, With with) {
  const Text& text = self.text();
  const Text& affix = with.need(0, "prefix").text();
  if (!has_affix(side, text, affix)) return text;
  return side == Side::kLeft ? text.slice(affix.size(), text.size())
                             : text.slice(0, text.size() - affix.size());
}

template <Side side, bool required>
Value str_find(Self self, With with) {
  const Text part = searched_part(self, with);
  const std::size_t at = find_from(side, part, with.need(0, "sub").text());
  if (at == std::string_view::npos) {
    if (required) reject("the substring is not found");
    return -1;
  }
  const std::string_view whole = self.text().view();
  return count_chars(whole.substr(0, char_offset(whole, with.get(1, "start", 0).count()) + at));
}

Value str_count(Self self, With with) {
  const Text part = searched_part(self, with);
  const Value& needle = with.need(0, "sub");
  if (needle.text().empty()) return count_chars(part.view()) + 1;
  return split(part, needle, -1, Side::kLeft).size() - 1;
}

template <Side side>
Value str_strip(Self self, With with) {
  return strip(self.text(), with.get(0, "chars"), side);
}

template <Side side>
Value str_split(Self self, With with) {
  return make_list(
      split(self.text(), with.get(0, "sep"), with.get(1, "maxsplit", -1).count(), side));
}

template <Side side>
Value str_partition(Self self, With with) {
  const Text& text = self.text();
  const Text& separator = with.need(0, "sep").text();
  if (separator.empty()) reject("the separator is empty");
  std::size_t begin = find_from(side, text, separator);
  std::size_t end = begin + separator.size();
  if (begin == std::string_view::npos) begin = end = side == Side::kLeft ? text.size() : 0;
  return make_list({text.slice(0, begin), text.slice(begin, end), text.slice(end, text.size())},
                   Flavor::kTuple);
}

template <Side side>
Value str_pad(Self self, With with) {
  return pad(self.text(), with.need(0, "width").count(), with.get(1, "fillchar", Text(" ")).text(),
             side);
}

Value str_zfill(Self self, With with) {
  const Text& text = self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const std::int64_t width = with.need(0, "width").count() - sign;
  return text.slice(0, sign).plus(
      pad(text.slice(sign, text.size()), width, Text("0"), Side::kLeft));
}

template <Casing casing>
Value str_recase(Self self, With /*with*/) {
  return recase(self.text(), casing);
}

bool has_char(const Text& text, bool (*kind)(char32_t), bool wanted = true) {
  for (std::size_t at = 0; at < text.size();)
    if (kind(next_char(text.view(), at)) == wanted) return true;
  return false;
}

template <bool (*kind)(char32_t)>
Value str_is_all(Self self, With /*with*/) {
  return !self.text().empty() && !has_char(self.text(), kind, false);
}

template <bool (*kind)(char32_t), bool (*opposite)(char32_t)>
Value str_is_cased(Self self, With /*with*/) {
  return has_char(self.text(), kind) && !has_char(self.text(), opposite);
}

bool is_letter_or_digit(char32_t c) { return is_letter(c) || is_digit(c); }

}  // namespace

const Builtins& string_methods() {
  using enum Side;
  static const Builtins kMethods = {
      {"startswith", str_has_affix<kLeft>},
      {"endswith", str_has_affix<kRight>},
      {"removeprefix", str_remove_affix<kLeft>},
      {"removesuffix", str_remove_affix<kRight>},
      {"find", str_find<kLeft, false>},
      {"rfind", str_find<kRight, false>},
      {"index", str_find<kLeft, true>},
      {"rindex", str_find<kRight, true>},
      {"count", str_count},
      {"strip", str_strip<kBoth>},
      {"lstrip", str_strip<kLeft>},
      {"rstrip", str_strip<kRight>},
      {"split", str_split<kLeft>},
      {"rsplit", str_split<kRight>},
      {"partition", str_partition<kLeft>},
      {"rpartition", str_partition<kRight>},
      {"center", str_pad<kBoth>},
      {"ljust", str_pad<kRight>},
      {"rjust", str_pad<kLeft>},
      {"zfill", str_zfill},
      {"lower", str_recase<Casing::kLower>},
      {"casefold", str_recase<Casing::kLower>},
      {"upper", str_recase<Casing::kUpper>},
      {"swapcase", str_recase<Casing::kSwapped>},
      {"capitalize", str_recase<Casing::kCapitalized>},
      {"title", str_recase<Casing::kTitle>},
      {"isspace", str_is_all<is_space>},
      {"isalpha", str_is_all<is_letter>},
      {"isalnum", str_is_all<is_letter_or_digit>},
      {"isdigit", str_is_all<is_digit>},
      {"isdecimal", str_is_all<is_digit>},
      {"isnumeric", str_is_all<is_digit>},
      {"islower", str_is_cased<is_lower, is_upper>},
      {"isupper", str_is_cased<is_upper, is_lower>},
      {"isascii",
       [](Self self, With) -> Value {
         return !has_char(self.text(), [](char32_t c) { return c > 0x7f; });
       }},
      {"splitlines",
       [](Self self, With with) -> Value {
         return make_list(split_lines(self.text(), with.flag(0, "keepends")));
       }},
      {"replace",
       [](Self self, With with) -> Value {
         return replace(self.text(), with.need(0, "old").text(), with.need(1, "new").text(),
                        with.get(2, "count", -1).count());
       }},
      {"join",
       [](Self self, With with) -> Value {
         const Items items = items_of(with.need(0, "iterable"));
         for (const Value& item : items)
           if (!item.is<Text>()) item.wrong_type("strings to join");
         return join(items, self.text());
       }},
      {"format", [](Self self, With with) -> Value { return format_braces(self.text(), with); }},
  };
  return kMethods;
}

}  // namespace baton::jinja
