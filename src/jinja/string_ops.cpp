#include "jinja/string_ops.h"

#include <algorithm>

#include "jinja/print.h"

namespace baton::jinja {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

/// Cuts from one side of `text` the characters that `wanted` accepts.
template <typename Predicate>
Text drop_while(const Text& text, Side side, Predicate wanted) {
  std::size_t begin = 0;
  std::size_t end = text.size();
  if (side != Side::kRight)
    for (std::size_t at = 0; at < end && wanted(next_char(text.view(), at));) begin = at;
  if (side != Side::kLeft)
    for (std::size_t at = end; at > begin && wanted(previous_char(text.view(), at));) end = at;
  return text.slice(begin, std::max(begin, end));
}

void add_part(Items& parts, Text part) {
  check_item_count(parts.size() + 1);
  parts.emplace_back(std::move(part));
}

Items split_words(Text rest, std::int64_t limit, Side from) {
  Items words;
  while (!(rest = drop_while(rest, from, is_space)).empty()) {
    const Text after =
        limit-- == 0 ? Text() : drop_while(rest, from, [](char32_t c) { return !is_space(c); });
    add_part(words, from == Side::kLeft ? rest.slice(0, rest.size() - after.size())
                                        : rest.slice(after.size(), rest.size()));
    rest = after;
  }
  return words;
}

Items split_at(Text rest, std::string_view separator, std::int64_t limit, Side from) {
  if (separator.empty()) reject("the separator is empty");
  Items parts;
  for (; limit != 0; --limit) {
    const std::size_t at = from == Side::kLeft ? find_bytes(rest.view(), separator)
                                               : find_last_bytes(rest.view(), separator);
    if (at == kNowhere) break;
    Text before = rest.slice(0, at);
    rest = rest.slice(at + separator.size(), rest.size());
    if (from == Side::kRight) std::swap(before, rest);
    add_part(parts, std::move(before));
  }
  add_part(parts, std::move(rest));
  return parts;
}

bool has_case(char32_t c) { return is_lower(c) || is_upper(c); }

bool wants_capital(Casing casing, char32_t c, char32_t previous, bool first) {
  switch (casing) {
    case Casing::kLower:
      return false;
    case Casing::kUpper:
      return true;
    case Casing::kSwapped:
      return is_lower(c);
    case Casing::kCapitalized:
      return first;
    case Casing::kTitle:
      return !has_case(previous);
    case Casing::kWords:
      return is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere;
  }
  return false;
}

}  // namespace

std::size_t find_bytes(std::string_view text, std::string_view needle, std::size_t from) {
  if (needle.empty()) return from;
  while (from + needle.size() <= text.size()) {
    const std::size_t at = text.find(needle.front(), from);
    spend_on_bytes(std::min(at, text.size()) - from + needle.size());
    if (at == kNowhere || text.substr(at).starts_with(needle)) return at;
    from = at + 1;
  }
  return kNowhere;
}

std::size_t find_last_bytes(std::string_view text, std::string_view needle) {
  if (needle.empty()) return text.size();
  for (std::size_t end = text.size(); end > 0;) {
    const std::size_t at = text.rfind(needle.front(), end - 1);
    spend(1 + (at == kNowhere ? end : end - at) / 16 + needle.size() / 64);
    if (at == kNowhere || text.substr(at).starts_with(needle)) return at;
    end = at;
  }
  return kNowhere;
}

std::size_t char_offset(std::string_view text, std::int64_t index) {
  std::size_t offset = index < 0 ? text.size() : 0;
  for (; index < 0 && offset > 0; ++index) previous_char(text, offset);
  // Whole blocks are counted, which is much faster than decoding them.
  constexpr std::int64_t kBlock = 64;
  while (index > kBlock + 1 && offset + kBlock < text.size()) {
    index -= count_chars(text.substr(offset, kBlock));
    offset += kBlock - 1;
    next_char(text, offset);
  }
  for (; index > 0 && offset < text.size(); --index) next_char(text, offset);
  return offset;
}

Text strip(const Text& text, const Value& chars, Side side) {
  if (chars.is<None>()) return drop_while(text, side, is_space);
  const std::string_view set = chars.text().view();
  return drop_while(text, side, [&](char32_t c) {
    for (std::size_t at = 0; at < set.size();)
      if (next_char(set, at) == c) return true;
    return false;
  });
}

Items split(const Text& text, const Value& separator, std::int64_t limit, Side from) {
  Items parts = separator.is<None>() ? split_words(text, limit, from)
                                     : split_at(text, separator.text().view(), limit, from);
  if (from == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

Items split_lines(const Text& text, bool keep_ends) {
  Items lines;
  std::size_t begin = 0;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t at = end;
    if (!is_line_break(next_char(text.view(), end))) continue;
    if (text.view().substr(at).starts_with("\r\n")) ++end;
    add_part(lines, text.slice(begin, keep_ends ? end : at));
    begin = end;
  }
  if (begin < text.size()) add_part(lines, text.slice(begin, text.size()));
  return lines;
}

Text replace(const Text& text, const Text& old, const Text& replacement, std::int64_t limit) {
  TextBuilder out;
  std::size_t done = 0;
  for (std::size_t from = 0; limit != 0; --limit) {
    const std::size_t at = find_bytes(text.view(), old.view(), from);
    if (at == kNowhere) break;
    out.add(text, done, at);
    out.add(replacement);
    from = done = at + old.size();
    if (done == text.size()) break;
    if (old.empty()) next_char(text.view(), from);
  }
  out.add(text, done, text.size());
  return out.take();
}

Text join(const Items& items, const Text& separator) {
  TextBuilder out;
  spend(items.size());
  for (const Value& item : items) {
    if (&item != items.data()) out.add(separator);
    out.add(to_text(item));
  }
  return out.take();
}

Text recase(const Text& text, Casing casing) {
  TextBuilder out;
  char32_t previous = ' ';
  std::size_t done = 0;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t begin = end;
    const char32_t c = next_char(text.view(), end);
    const bool capital = wants_capital(casing, c, previous, begin == 0);
    char32_t changed = capital ? to_upper(c) : to_lower(c);
    if (c == U'Σ' && !capital && has_case(previous)) {
      std::size_t after = end;
      if (end == text.size() || !has_case(next_char(text.view(), after))) changed = U'ς';
    }
    previous = c;
    const bool sharp_s = capital && c == U'ß';
    if (changed == c && !sharp_s) continue;
    out.add(text, done, begin);
    out.add(sharp_s ? "SS" : encode_char(changed), text.any_foreign(begin, end));
    done = end;
  }
  out.add(text, done, text.size());
  return out.take().as_markup(text.is_markup());
}

Text pad(const Text& text, std::int64_t width, const Text& fill, Side side) {
  if (count_chars(fill.view()) != 1) reject("the fill must be one character");
  const std::int64_t missing = width - static_cast<std::int64_t>(count_chars(text.view()));
  if (missing <= 0) return text;
  const std::int64_t left = side == Side::kLeft    ? missing
                            : side == Side::kRight ? 0
                                                   : missing / 2 + (missing & width & 1);
  TextBuilder out;
  out.repeat(fill, left);
  out.add(text);
  out.repeat(fill, missing - left);
  return out.take();
}

Text escape_html(const Text& text) {
  if (text.is_markup()) return text;
  TextBuilder out;
  add_escaped(out, text, "&<>'\"", [](char32_t c) -> std::string {
    switch (c) {
      case '&':
        return "&amp;";
      case '<':
        return "&lt;";
      case '>':
        return "&gt;";
      case '\'':
        return "&#39;";
      case '"':
        return "&#34;";
      default:
        return "";
    }
  });
  return out.take().as_markup();
}

}  // namespace baton::jinja
