// The filters for strings and numbers.

#include <algorithm>
#include <cmath>

#include "jinja/builtins.h"
#include "jinja/format.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

/// A string as it is, or that many spaces.
Text indentation(const Value& width) {
  return width.is<Text>() ? width.text() : pad(Text(), width.count(), Text(" "), Side::kLeft);
}

Value filter_default(Self self, With with) {
  if (!self.is<Undefined>() && (self.truthy() || !with.flag(1, "boolean"))) return self;
  const Value* fallback = with.find(0, "default_value");
  return fallback != nullptr ? *fallback : Text();
}

/// transformers' own, which replaces jinja2's.
Value filter_tojson(Self self, With with) {
  JsonStyle style{.ensure_ascii = with.flag(0, "ensure_ascii"),
                  .sort_keys = with.flag(3, "sort_keys")};
  if (const Value indent = with.get(1, "indent"); !indent.is<None>())
    style.indent = indentation(indent);
  const Value given = with.get(2, "separators");
  const Items separators =
      given.is<None>() ? Items{Text(style.indent ? "," : ", "), Text(": ")} : unpack(given, 2);
  style.item_separator = separators[0].text();
  style.key_separator = separators[1].text();
  return to_json_text(self, style);
}

Value filter_indent(Self self, With with) {
  const Text margin = indentation(with.get(0, "width", 4));
  const bool indent_first = with.flag(1, "first");
  const bool indent_blank = with.flag(2, "blank");
  const Items lines = split_lines(self.text().plus(Text("\n")), true);
  TextBuilder out;
  for (const Value& whole : lines) {
    const Text line = split_lines(whole.text(), false).front().text();
    if (&whole == lines.data() ? indent_first : indent_blank || !line.empty()) out.add(margin);
    out.add(line);
    if (&whole != &lines.back())
      out.add("\n", whole.text().any_foreign(line.size(), whole.text().size()));
  }
  return out.take().as_markup(self.text().is_markup());
}

Value filter_truncate(Self self, With with) {
  const std::int64_t length = with.get(0, "length", 255).count();
  const Text end = with.get(2, "end", Text("...")).text();
  const std::int64_t room = length - static_cast<std::int64_t>(count_chars(end.view()));
  if (room < 0) reject("the length to truncate to is less than that of the ending");
  if (std::cmp_less_equal(length_of(self), length + with.get(3, "leeway", 5).count())) return self;
  Value kept = get_slice(self.text(), 0, room, None{});
  if (!with.flag(1, "killwords")) kept = split(kept.text(), Text(" "), 1, Side::kRight).front();
  return add(kept, end);
}

Value filter_wordcount(Self self, With /*with*/) {
  const Text text = to_text(self);
  int words = 0;
  bool inside = false;
  for (std::size_t at = 0; at < text.size();) {
    const char32_t c = next_char(text.view(), at);
    const bool was_inside = std::exchange(inside, is_letter(c) || is_digit(c) || c == '_');
    if (inside && !was_inside) ++words;
  }
  return words;
}

Value filter_format(Self self, With with) {
  if (with.named.empty())
    return format_percent(to_text(self), make_list(with.positional, Flavor::kTuple));
  if (!with.positional.empty()) reject("'format' takes positional or named arguments, not both");
  auto values = make<Dict>();
  values->update(with);
  return format_percent(to_text(self), values);
}

void add_url_quoted(TextBuilder& out, const Text& text, bool query) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text.view()[i]);
    const std::string_view safe = query ? "_.-~" : "_.-~/";
    spend(4);
    if ((byte < 0x80 && (is_letter(byte) || is_digit(byte))) ||
        safe.find(text.view()[i]) != std::string_view::npos) {
      out.add(text, i, i + 1);
    } else {
      out.add(query && byte == ' ' ? "+" : fmt::format("%{:02X}", byte),
              text.any_foreign(i, i + 1));
    }
  }
}

Value filter_urlencode(Self self, With /*with*/) {
  TextBuilder out;
  if (!self.is<DictPtr>() && !self.is<ListPtr>()) {
    add_url_quoted(out, to_text(self), false);
    return out.take();
  }
  std::string_view separator;
  for (const Value& pair : self.is<DictPtr>() ? self.if_dict()->items() : items_of(self)) {
    const Items parts = unpack(pair, 2);
    out.add(std::exchange(separator, "&"));
    add_url_quoted(out, to_text(parts[0]), true);
    out.add("=");
    add_url_quoted(out, to_text(parts[1]), true);
  }
  return out.take();
}

std::optional<double> as_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.real();
  if (!value.is<Text>()) return std::nullopt;
  return read_real(strip(value.text(), None{}, Side::kBoth).view());
}

Value filter_int(Self self, With with) {
  if (self.is_integral()) return self.integer();
  if (self.is<Text>()) {
    const auto base =
        static_cast<int>(std::clamp<std::int64_t>(with.get(1, "base", 10).count(), -1, 37));
    if (const auto number = read_integer(strip(self.text(), None{}, Side::kBoth).view(), base))
      return *number;
  }
  if (const auto real = as_real(self); real && std::isfinite(*real)) return truncate_number(*real);
  const Value* fallback = with.find(0, "default");
  return fallback != nullptr ? *fallback : 0;
}

Value filter_float(Self self, With with) {
  if (const auto real = as_real(self)) return *real;
  const Value* fallback = with.find(0, "default");
  return fallback != nullptr ? *fallback : 0.0;
}

Value filter_round(Self self, With with) {
  const std::int64_t digits =
      std::clamp<std::int64_t>(with.get(0, "precision", 0).count(), -300, 300);
  const Text method = with.get(1, "method", Text("common")).text();
  const double scale = std::pow(10.0, digits);
  if (method.view() == "ceil") return std::ceil(self.real() * scale) / scale + 0.0;
  if (method.view() == "floor") return std::floor(self.real() * scale) / scale + 0.0;
  if (method.view() != "common") reject("the method of rounding must be common, ceil or floor");
  if (digits < 0) {
    const double unit = std::pow(10.0, -digits);
    const double rounded = std::nearbyint(self.real() / unit) * unit;
    return self.is_integral() ? Value(truncate_number(rounded)) : rounded;
  }
  if (self.is_integral()) return self.integer();
  if (std::abs(self.real()) > 1e17) return self;
  spend(digits);
  // Through decimal digits, since scaling would round twice.
  return read_real(fmt::format("{:.{}f}", self.real(), digits)).value_or(0);
}

template <Casing casing>
Value filter_recase(Self self, With /*with*/) {
  return recase(to_text(self), casing);
}

Value filter_escape(Self self, With /*with*/) { return escape_html(to_text(self)); }

}  // namespace

Builtin find_filter(std::string_view name) {
  static const Builtins kFilters = {
      {"default", filter_default},
      {"d", filter_default},
      {"tojson", filter_tojson},
      {"indent", filter_indent},
      {"truncate", filter_truncate},
      {"wordcount", filter_wordcount},
      {"format", filter_format},
      {"urlencode", filter_urlencode},
      {"int", filter_int},
      {"float", filter_float},
      {"round", filter_round},
      {"lower", filter_recase<Casing::kLower>},
      {"upper", filter_recase<Casing::kUpper>},
      {"capitalize", filter_recase<Casing::kCapitalized>},
      {"title", filter_recase<Casing::kWords>},
      {"escape", filter_escape},
      {"e", filter_escape},
      {"forceescape",
       [](Self self, With) -> Value { return escape_html(to_text(self).as_markup(false)); }},
      {"safe", [](Self self, With) -> Value { return to_text(self).as_markup(); }},
      {"string", [](Self self, With) -> Value { return to_text(self); }},
      {"pprint", [](Self self, With) -> Value { return to_repr(self); }},
      {"trim",
       [](Self self, With with) -> Value {
         return strip(to_text(self), with.get(0, "chars"), Side::kBoth);
       }},
      {"center",
       [](Self self, With with) -> Value {
         return pad(to_text(self), with.get(0, "width", 80).count(), Text(" "), Side::kBoth);
       }},
      {"replace",
       [](Self self, With with) -> Value {
         return replace(to_text(self), to_text(with.need(0, "old")), to_text(with.need(1, "new")),
                        with.get(2, "count", -1).count());
       }},
      {"abs",
       [](Self self, With) -> Value {
         if (!self.is_integral()) return std::abs(self.real());
         return std::max(self.integer(), -self.integer());
       }},
      {"attr",
       [](Self self, With with) {
         const std::string_view attribute = with.need(0, "name").text().view();
         if (self.is<DictPtr>() && find_method(self, attribute) == nullptr) return Value();
         return get_attribute(self, attribute);
       }},
  };
  const Builtin filter = find_in(kFilters, name);
  return filter != nullptr ? filter : find_in(list_filters(), name);
}

}  // namespace baton::jinja
