#include "jinja/format.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

#include "base/text.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

constexpr std::int64_t kMaxFloatPrecision = 400;

/// How to write one value, in either syntax.
struct FieldSpec {
  Text fill{" "};
  char align = 0;
  char sign = 0;
  bool prefix = false;
  std::int64_t width = 0;
  char grouping = 0;
  std::int64_t precision = -1;
  char type = 0;
};

struct PatternReader {
  bool done() const { return at == text.size(); }

  /// The next byte if it is one of `choices`, else 0.
  char accept(std::string_view choices) {
    spend(1);
    return !done() && choices.find(text[at]) != std::string_view::npos ? text[at++] : '\0';
  }

  std::int64_t number() {
    std::int64_t value = 0;
    while (const char digit = accept("0123456789"))
      value = std::min<std::int64_t>(value * 10 + (digit - '0'), 2 * kMaxTextBytes);
    return value;
  }

  /// Up to the first of `stops`, or the end.
  std::string_view until(std::string_view stops) {
    const std::size_t begin = at;
    at = std::min(text.find_first_of(stops, at), text.size());
    spend(1 + (at - begin) / 4);
    return text.substr(begin, at - begin);
  }

  std::string_view text;
  std::size_t at = 0;
};

bool type_is(const FieldSpec& spec, std::string_view types) {
  return types.find(spec.type) != std::string_view::npos;
}

/// Without the sign.
std::string number_digits(const Value& number, const FieldSpec& spec) {
  if (type_is(spec, "dxXob") || (spec.type == 0 && number.is_integral())) {
    const Int magnitude = number.integer() < 0 ? -number.integer() : number.integer();
    return fmt::format(fmt::runtime(std::string("{:") + (spec.type != 0 ? spec.type : 'd') + "}"),
                       magnitude);
  }
  const double magnitude = std::abs(number.real());
  if (spec.type == 0 && spec.precision < 0) return float_repr(magnitude);
  if (spec.precision > kMaxFloatPrecision) reject("a precision is over {}", kMaxFloatPrecision);
  const std::int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  spend(precision + (magnitude > 1e17 ? 2000 : 8));
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  return fmt::format(fmt::runtime(std::string("{:.{}") + (spec.type != 0 ? spec.type : 'g') + "}"),
                     magnitude, precision);
}

Text aligned(const Text& text, const FieldSpec& spec, char fallback) {
  const char align = spec.align != 0 ? spec.align : fallback;
  if (align != '^')
    return pad(text, spec.width, spec.fill, align == '<' ? Side::kRight : Side::kLeft);
  const std::int64_t half = (spec.width + static_cast<std::int64_t>(count_chars(text.view()))) / 2;
  return pad(pad(text, half, spec.fill, Side::kLeft), spec.width, spec.fill, Side::kRight);
}

Text format_number(const Value& number, FieldSpec spec) {
  std::string digits = number_digits(number, spec);
  if (spec.grouping != 0) {
    const std::size_t whole = std::min(digits.find_first_not_of("0123456789"), digits.size());
    for (std::size_t at = whole; at > 3;) digits.insert(at -= 3, 1, spec.grouping);
  }
  std::string lead;
  if (std::signbit(number.real())) {
    lead += '-';
  } else if (spec.sign == '+' || spec.sign == ' ') {
    lead += spec.sign;
  }
  if (spec.prefix && type_is(spec, "xXob")) lead += {'0', spec.type};
  if (spec.align != '=') return aligned(Text(lead + digits), spec, '>');
  spec.width -= std::ssize(lead);
  return Text(lead).plus(aligned(Text(digits), spec, '>'));
}

Text format_field(const Value& value, const FieldSpec& spec) {
  // The number may be a client's, and numbers carry no marks.
  if (spec.type == 'c' && !value.is<Text>()) {
    const auto code = static_cast<char32_t>(std::clamp<std::int64_t>(value.count(), 0, 0x110000));
    return aligned(Text(encode_char(code), true), spec, '>');
  }
  if (type_is(spec, "dxXobeEfFgG%") || (spec.type == 0 && (value.is<Int>() || value.is<double>())))
    return format_number(value, spec);
  Text text = spec.type == 'r' ? to_repr(value) : to_text(value);
  if (spec.precision >= 0) text = text.slice(0, char_offset(text.view(), spec.precision));
  return aligned(text, spec, '<');
}

FieldSpec read_percent_spec(PatternReader& reader) {
  FieldSpec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = reader.accept("-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    spec.prefix |= flag == '#';
    zeros |= flag == '0';
  }
  spec.width = reader.number();
  if (reader.accept(".") != 0) spec.precision = reader.number();
  spec.type = reader.accept("srcdiuxXoeEfFgG");
  if (spec.type == 0) reject("a % format is incomplete or not supported");
  if (type_is(spec, "iu")) spec.type = 'd';
  if (zeros && spec.align == '>' && !type_is(spec, "src")) {
    spec.fill = Text("0");
    spec.align = '=';
  }
  return spec;
}

FieldSpec read_brace_spec(const Text& text) {
  FieldSpec spec;
  const std::size_t second = char_offset(text.view(), 1);
  PatternReader reader{text.view(), second};
  spec.align = reader.accept("<>^=");
  if (spec.align != 0) {
    spec.fill = text.slice(0, second);
  } else {
    reader.at = 0;
    spec.align = reader.accept("<>^=");
  }
  spec.sign = reader.accept("+- ");
  spec.prefix = reader.accept("#") != 0;
  if (reader.accept("0") != 0) {
    spec.fill = Text("0");
    if (spec.align == 0) spec.align = '=';
  }
  spec.width = reader.number();
  spec.grouping = reader.accept(",_");
  if (reader.accept(".") != 0) spec.precision = reader.number();
  spec.type = reader.accept("scdxXobeEfFgG%");
  if (!reader.done()) reject("a format specification is not supported");
  return spec;
}

/// Reads such as `0.name[key]`. `next` is the argument that an empty name stands for.
Value read_field(PatternReader& reader, const Arguments& arguments, std::size_t& next) {
  const std::string_view name = reader.until(".[!:}");
  const auto index = name.empty() ? std::optional<std::int64_t>(next++) : parse_integer(name);
  const Value* found = index ? arguments.find(*index, "") : arguments.find(name);
  if (found == nullptr) reject("format() lacks an argument");
  Value value = *found;
  while (const char opener = reader.accept(".[")) {
    if (opener == '.') {
      value = get_attribute(value, reader.until(".[!:}"));
      continue;
    }
    const std::string_view key = reader.until("]");
    reader.accept("]");
    const auto number = parse_integer(key);
    value = get_item(value, number ? Value(*number) : Value(Text(key)));
  }
  if (reader.accept("!") == 0) return value;
  return reader.accept("rs") == 'r' ? to_repr(value) : to_text(value);
}

Text format_braces_from(const Text& pattern, const Arguments& arguments, std::size_t& next) {
  check_depth();
  TextBuilder out;
  PatternReader reader{pattern.view()};
  while (true) {
    const std::size_t begin = reader.at;
    reader.until("{}");
    out.add(pattern, begin, reader.at);
    const char brace = reader.accept("{}");
    if (brace == 0) return out.take();
    if (reader.accept({&brace, 1}) != 0) {
      out.add(pattern, reader.at - 1, reader.at);
      continue;
    }
    if (brace == '}') reject("a format has a single '}}'");
    const Value value = read_field(reader, arguments, next);
    reader.accept(":");
    const std::size_t spec_begin = reader.at;
    for (int open = 1; open > 0; open += reader.accept("{}") == '{' ? 1 : -1) {
      reader.until("{}");
      if (reader.done()) reject("a format lacks a '}}'");
    }
    const Text spec = format_braces_from(pattern.slice(spec_begin, reader.at - 1), arguments, next);
    out.add(format_field(value, read_brace_spec(spec)));
  }
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const bool tuple = values.is<ListPtr>() && values.if_list()->flavor == Flavor::kTuple;
  const Items items = tuple ? items_of(values) : Items{values};
  std::size_t used = 0;
  TextBuilder out;
  PatternReader reader{pattern.view()};
  while (true) {
    const std::size_t begin = reader.at;
    reader.until("%");
    out.add(pattern, begin, reader.at);
    if (reader.accept("%") == 0) break;
    if (reader.accept("%") != 0) {
      out.add(pattern, reader.at - 1, reader.at);
      continue;
    }
    const Value* value = nullptr;
    if (reader.accept("(") != 0) {
      if (const Dict* dict = values.if_dict()) value = dict->find(reader.until(")"));
      reader.accept(")");
    } else if (used < items.size()) {
      value = &items[used++];
    }
    if (value == nullptr) reject("a % format lacks an argument");
    const FieldSpec spec = read_percent_spec(reader);
    out.add(format_field(spec.type == 'd' ? Value(truncate_number(*value)) : *value, spec));
  }
  if (used < items.size() &&
      (tuple || values.is<Text>() || values.is_number() || values.is<None>()))
    reject("a % format has too many arguments");
  return out.take();
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  std::size_t next = 0;
  return format_braces_from(pattern, arguments, next);
}

std::optional<Int> read_integer(std::string_view text, int base) {
  PatternReader reader{text};
  const bool negative = reader.accept("+-") == '-';
  const std::string prefix = lower_case(text.substr(reader.at, 2));
  const int named = prefix == "0x" ? 16 : prefix == "0o" ? 8 : prefix == "0b" ? 2 : 10;
  if (base == 0) base = named;
  if (base == named && named != 10) reader.at += 2;
  if (reader.done() || base < 2 || base > 36) return std::nullopt;
  Int value = 0;
  do {
    const int c = std::tolower(static_cast<unsigned char>(text[reader.at++]));
    const int digit = is_digit(c) ? c - '0' : c >= 'a' && c <= 'z' ? c - 'a' + 10 : base;
    if (digit >= base || value > Int{1} << 110) return std::nullopt;
    value = value * base + digit;
    if (reader.accept("_") != 0 && reader.done()) return std::nullopt;
  } while (!reader.done());
  return negative ? -value : value;
}

std::optional<double> read_real(std::string_view text) {
  spend(8 + text.size());
  if (text.empty() || text.find_first_of("xX(") != std::string_view::npos) return std::nullopt;
  std::string digits(text);
  std::erase(digits, '_');
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (end != digits.c_str() + digits.size() || text.front() == '_' || text.back() == '_')
    return std::nullopt;
  return value;
}

Int truncate_number(const Value& number) {
  if (number.is_integral()) return number.integer();
  if (!(std::abs(number.real()) < 1e36)) reject("{} cannot be an integer", number.real());
  return static_cast<Int>(number.real());
}

}  // namespace baton::jinja
