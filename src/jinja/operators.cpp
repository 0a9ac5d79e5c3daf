#include "jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "jinja/format.h"
#include "jinja/print.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

[[noreturn]] void bad_operands(std::string_view symbol, const Value& a, const Value& b) {
  a.require_defined();
  b.require_defined();
  reject("'{}' cannot be used between {} and {}", symbol, a.type_name(), b.type_name());
}

/// Throws unless both are numbers.
bool both_integral(std::string_view symbol, const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) bad_operands(symbol, a, b);
  return a.is_integral() && b.is_integral();
}

/// Results stay far enough inside `Int` that one more sum or quotient cannot overflow.
Int checked(Int result, bool overflowed = false) {
  constexpr Int kLimit = Int{1} << 120;
  if (overflowed || result > kLimit || result < -kLimit) reject("an integer is too large");
  return result;
}

Int checked_product(Int a, Int b) {
  Int product = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &product);
  return checked(product, overflowed);
}

void check_divisor(const Value& divisor) {
  if (!divisor.truthy()) reject("division by zero");
}

/// With the divisor's sign, as in Python.
template <typename Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

bool same_flavor(const Value& a, const Value& b) {
  return a.is<ListPtr>() && b.is<ListPtr>() && a.if_list()->flavor == b.if_list()->flavor;
}

Value repeated(const Value& sequence, std::int64_t count) {
  if (const Text* text = sequence.if_text()) {
    TextBuilder out;
    out.repeat(*text, count);
    return out.take().as_markup(text->is_markup());
  }
  const List& list = *sequence.if_list();
  Items items;
  if (list.items.empty() || count <= 0) return make_list(items, list.flavor);
  check_item_count(std::min<std::size_t>(count, kMaxItems + 1) * list.items.size());
  items.reserve(count * list.items.size());
  for (; count > 0; --count) items.insert(items.end(), list.items.begin(), list.items.end());
  return make_list(std::move(items), list.flavor);
}

}  // namespace

BinaryOperator find_operator(std::string_view symbol) {
  using In = const Value&;
  static const std::map<std::string_view, BinaryOperator> kOperators = {
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", [](In a, In b) -> Value { return to_text(a).plus(to_text(b)); }},
      {"==", [](In a, In b) -> Value { return equal(a, b); }},
      {"!=", [](In a, In b) -> Value { return !equal(a, b); }},
      {"<", [](In a, In b) -> Value { return std::is_lt(compare(a, b)); }},
      {"<=", [](In a, In b) -> Value { return std::is_lteq(compare(a, b)); }},
      {">", [](In a, In b) -> Value { return std::is_gt(compare(a, b)); }},
      {">=", [](In a, In b) -> Value { return std::is_gteq(compare(a, b)); }},
      {"in", [](In a, In b) -> Value { return contains(b, a); }},
      {"not in", [](In a, In b) -> Value { return !contains(b, a); }},
  };
  const auto found = kOperators.find(symbol);
  return found != kOperators.end() ? found->second : nullptr;
}

bool equal(const Value& a, const Value& b) {
  spend(1);
  if (a.is<Text>() && b.is<Text>()) {
    if (a.if_text()->size() != b.if_text()->size()) return false;
    spend(a.if_text()->size() / 64);
    return a.if_text()->view() == b.if_text()->view();
  }
  if (a.is_number() && b.is_number()) return std::is_eq(compare(a, b));
  check_depth();
  if (same_flavor(a, b)) {
    return a.if_list() == b.if_list() ||
           std::ranges::equal(a.if_list()->items, b.if_list()->items, equal);
  }
  if (a.is<DictPtr>() && b.is<DictPtr>()) {
    const Dict& other = *b.if_dict();
    if (a.if_dict() == &other) return true;
    return a.if_dict()->entries().size() == other.entries().size() &&
           std::ranges::all_of(a.if_dict()->entries(), [&](const Dict::Entry& entry) {
             const Value* value = other.find(entry.first);
             return value != nullptr && equal(entry.second, *value);
           });
  }
  if (a.is<ObjectPtr>()) return a.if_object() == b.if_object();
  return (a.is<None>() && b.is<None>()) || (a.is<Undefined>() && b.is<Undefined>());
}

std::partial_ordering compare(const Value& a, const Value& b) {
  if (a.is_integral() && b.is_integral()) return a.integer() <=> b.integer();
  if (a.is_number() && b.is_number()) return a.real() <=> b.real();
  if (a.is<Text>() && b.is<Text>()) {
    spend_on_bytes(std::min(a.text().size(), b.text().size()));
    return a.text().view() <=> b.text().view();
  }
  if (!same_flavor(a, b)) bad_operands("<", a, b);
  check_depth();
  const Items& left = a.if_list()->items;
  const Items& right = b.if_list()->items;
  const auto [x, y] = std::ranges::mismatch(left, right, equal);
  if (x == left.end() || y == right.end()) return left.size() <=> right.size();
  return compare(*x, *y);
}

bool contains(const Value& container, const Value& item) {
  if (const Text* text = container.if_text())
    return find_bytes(text->view(), item.text().view()) != std::string_view::npos;
  if (const Dict* dict = container.if_dict()) return dict->find(item) != nullptr;
  const ListPtr list = iterate(container);
  return std::ranges::any_of(list->items, [&](const Value& it) { return equal(it, item); });
}

Value add(const Value& a, const Value& b) {
  if (a.is<Text>() && b.is<Text>()) {
    if (!a.text().is_markup() && !b.text().is_markup()) return a.text().plus(b.text());
    return escape_html(a.text()).plus(escape_html(b.text())).as_markup();
  }
  if (same_flavor(a, b) && a.if_list()->indexable()) {
    Items items;
    items.reserve(a.if_list()->items.size() + b.if_list()->items.size());
    for (const List* list : {a.if_list(), b.if_list()})
      items.insert(items.end(), list->items.begin(), list->items.end());
    return make_list(std::move(items), a.if_list()->flavor);
  }
  if (both_integral("+", a, b)) return checked(a.integer() + b.integer());
  return a.real() + b.real();
}

Value subtract(const Value& a, const Value& b) {
  if (both_integral("-", a, b)) return checked(a.integer() - b.integer());
  return a.real() - b.real();
}

Value multiply(const Value& a, const Value& b) {
  if ((a.is<Text>() || a.is<ListPtr>()) && b.is_integral()) return repeated(a, b.count());
  if ((b.is<Text>() || b.is<ListPtr>()) && a.is_integral()) return repeated(b, a.count());
  if (both_integral("*", a, b)) return checked_product(a.integer(), b.integer());
  return a.real() * b.real();
}

Value divide(const Value& a, const Value& b) {
  both_integral("/", a, b);
  check_divisor(b);
  return a.real() / b.real();
}

Value floor_divide(const Value& a, const Value& b) {
  const bool integral = both_integral("//", a, b);
  const Value whole = subtract(a, modulo(a, b));
  if (integral) return whole.integer() / b.integer();
  return std::round(whole.real() / b.real());
}

Value modulo(const Value& a, const Value& b) {
  if (a.is<Text>()) return format_percent(a.text(), b);
  const bool integral = both_integral("%", a, b);
  check_divisor(b);
  if (integral) return floored(a.integer() % b.integer(), b.integer());
  spend(64);
  const double remainder = floored(std::fmod(a.real(), b.real()), b.real());
  return std::copysign(remainder, b.real());
}

Value power(const Value& a, const Value& b) {
  const bool integral = both_integral("**", a, b);
  if (b.real() < 0) check_divisor(a);
  if (!integral || b.integer() < 0) return std::pow(a.real(), b.real());
  Int result = 1;
  Int base = a.integer();
  for (Int exponent = b.integer(); exponent > 0; exponent >>= 1) {
    spend(1);
    if ((exponent & 1) != 0) result = checked_product(result, base);
    if (exponent > 1) base = checked_product(base, base);
  }
  return result;
}

}  // namespace baton::jinja
