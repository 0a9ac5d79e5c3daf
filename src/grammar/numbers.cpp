#include "grammar/numbers.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

namespace baton::schema {
namespace {

/// Digits are limited, so that every number is finite and a model cannot go on for ever.
constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 20;
/// A double holds this many digits exactly. Longer whole parts take no fraction.
constexpr int kExactDigits = 15;

/// A bound on a number's magnitude.
struct Decimal {
  std::string whole;
  std::string fraction;
  bool is_exclusive = false;
};

Decimal decimal_of(long double magnitude, bool is_exclusive = false) {
  if (magnitude >= 0x1p53L) return {fmt::format("{:.0f}", magnitude), "", is_exclusive};
  std::array<char, 400> buffer{};
  const double value = std::abs(static_cast<double>(magnitude));
  const std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                                                      value, std::chars_format::fixed)
                                            .ptr);
  const std::size_t point = std::min(text.find('.'), text.size());
  return {text.substr(0, point), text.substr(std::min(point + 1, text.size())), is_exclusive};
}

/// A text just inside an exclusive bound would be rounded onto it, so the next double is the bound.
Decimal bound_towards(const Bound& bound, double direction) {
  if (!bound.is_exclusive || bound.value == 0 || bound.value >= 0x1p53L)
    return decimal_of(bound.value, bound.is_exclusive);
  return decimal_of(std::nextafter(static_cast<double>(bound.value), direction));
}

/// The numbers without a sign or an exponent that lie between two bounds.
class Magnitudes {
 public:
  Magnitudes(const Interval& interval, bool is_integer, double step)
      : low_(bound_towards(interval.low, HUGE_VAL)) {
    const Decimal low = decimal_of(interval.low.value);
    whole_digits_ = std::max<int>(kWholeDigits, low.whole.size() + 1);
    if (std::isfinite(interval.high.value)) {
      high_ = bound_towards(interval.high, 0);
      const int needed = decimal_of(interval.high.value).fraction.size() + 1;
      fraction_digits_ = std::max(fraction_digits_, needed);
    }
    if (step > 0) {
      const Decimal unit = decimal_of(step);
      scale_ = fraction_digits_ = unit.fraction.size();
      whole_digits_ = kExactDigits - scale_;
      if (step > 1e6 || scale_ > 6 || std::ssize(low.whole) >= whole_digits_) throw Infeasible();
      modulus_ = std::stoll(unit.whole + unit.fraction);
    }
    if (is_integer) fraction_digits_ = 0;
  }

  Automaton automaton(Effort& effort) const {
    const auto visit = [&](const Reading& reading, const auto& edge) {
      const bool is_whole = reading.part != Part::kFraction;
      if (is_whole && reading.digits > 0 && reading.digits <= kExactDigits && fraction_digits_ > 0)
        edge('.', '.', past_point(reading));
      if (reading.part != Part::kZero &&
          reading.digits < (is_whole ? whole_digits_ : fraction_digits_)) {
        for (char digit = '0'; digit <= '9'; ++digit) edge(digit, digit, after(reading, digit));
      }
      return reading.digits > 0 && is_wanted(is_whole ? past_point(reading) : reading);
    };
    return tidied(explore(Reading{}, effort, visit));
  }

 private:
  enum class Part { kWhole, kZero, kFraction };

  struct Reading {
    Part part = Part::kWhole;
    int digits = 0;
    /// The sign of the first difference from each bound's digits.
    int to_low = 0;
    int to_high = 0;
    std::int64_t remainder = 0;
    auto operator<=>(const Reading&) const = default;
  };

  static int sign(std::int64_t value) { return value > 0 ? 1 : value < 0 ? -1 : 0; }

  Reading after(Reading reading, char digit) const {
    const bool is_whole = reading.part == Part::kWhole;
    const auto compare = [&](int so_far, const Decimal& bound) {
      const std::string& digits = is_whole ? bound.whole : bound.fraction;
      const bool is_past = reading.digits >= std::ssize(digits);
      if (is_whole && is_past) return 1;
      return so_far != 0 ? so_far : sign(digit - (is_past ? '0' : digits[reading.digits]));
    };
    reading.to_low = compare(reading.to_low, low_);
    if (high_) reading.to_high = compare(reading.to_high, *high_);
    reading.remainder = ((reading.remainder * 10) + (digit - '0')) % modulus_;
    if (is_whole && reading.digits == 0 && digit == '0') reading.part = Part::kZero;
    ++reading.digits;
    return reading;
  }

  Reading past_point(Reading reading) const {
    if (reading.digits < std::ssize(low_.whole)) reading.to_low = -1;
    if (!high_ || reading.digits < std::ssize(high_->whole)) reading.to_high = -1;
    reading.part = Part::kFraction;
    reading.digits = 0;
    return reading;
  }

  bool is_wanted(Reading reading) const {
    const auto compare = [&](int so_far, const Decimal& bound) {
      return so_far == 0 && reading.digits < std::ssize(bound.fraction) ? -1 : so_far;
    };
    if (compare(reading.to_low, low_) < (low_.is_exclusive ? 1 : 0)) return false;
    if (high_ && compare(reading.to_high, *high_) > (high_->is_exclusive ? -1 : 0)) return false;
    for (int i = reading.digits; i < scale_; ++i) reading.remainder *= 10;
    return reading.remainder % modulus_ == 0;
  }

  Decimal low_;
  std::optional<Decimal> high_;
  int whole_digits_ = 0;
  int fraction_digits_ = kFractionDigits;
  /// The step is `modulus_` over 10 to the power of `scale_`.
  std::int64_t modulus_ = 1;
  int scale_ = 0;
};

std::string plain_magnitude_in(GrammarRules& rules, const Interval& interval, bool is_integer,
                               double step, Effort& effort) {
  if (interval.is_empty()) return "";
  const Automaton automaton = Magnitudes(interval, is_integer, step).automaton(effort);
  if (automaton.empty()) return "";
  if (step > 0 && !has_room(rules, bytes_of(automaton))) throw Infeasible();
  return add_automaton(rules, automaton, &CharSet::gbnf);
}

struct Scientific {
  double mantissa;
  int exponent;
};

/// A bound in as many digits as a double holds exactly. If that does not meet it, it is moved
/// `inward`, which is 1 or -1.
Scientific scientific_of(const Bound& bound, int inward) {
  const auto value = static_cast<double>(bound.value);
  const auto digits_of = [](double number) { return fmt::format("{:.14e}", number); };
  std::string text = digits_of(value);
  const long double margin = (std::stod(text) - bound.value) * inward;
  if (margin < 0 || (margin == 0 && bound.is_exclusive))
    text = digits_of(value * (1 + (inward * 2e-14)));
  const std::size_t mark = text.find('e');
  return {std::stod(text.substr(0, mark)), std::stoi(text.substr(mark + 1))};
}

/// The numbers in an interval that have one digit before the point, and an exponent.
std::vector<std::string> scientific_forms(GrammarRules& rules, Interval interval, Effort& effort) {
  interval = interval & Interval{{1e-99}, {1e100, true}};
  if (interval.is_empty()) return {};
  std::vector<std::string> forms;
  const auto add = [&](const std::string& mantissa, long double least, long double most) {
    for (const auto& [sign, range] :
         {std::pair(R"("+"?)", Interval{{std::max(least, 0.0L)}, {most}}),
          {R"("-")", {{std::max(-most, 1.0L)}, {-least}}}}) {
      const std::string digits = plain_magnitude_in(rules, range, true, 0, effort);
      if (!mantissa.empty() && !digits.empty())
        forms.push_back(fmt::format(R"({} [eE] {} "0"? {})", mantissa, sign, digits));
    }
  };
  const auto add_part = [&](const Interval& mantissas, int exponent) {
    add(plain_magnitude_in(rules, mantissas, false, 0, effort), exponent, exponent);
  };
  const Scientific low = scientific_of(interval.low, 1);
  const Scientific high = scientific_of(interval.high, -1);
  if (low.exponent == high.exponent) {
    add_part({{low.mantissa}, {high.mantissa}}, low.exponent);
  } else if (low.exponent < high.exponent) {
    const bool is_whole = low.mantissa == 1;
    if (!is_whole) add_part({{low.mantissa}, {10, true}}, low.exponent);
    add(R"([1-9] ("." [0-9]{1,16})?)", low.exponent + (is_whole ? 0 : 1), high.exponent - 1);
    add_part({{1}, {high.mantissa}}, high.exponent);
  }
  return forms;
}

std::string magnitude_in(GrammarRules& rules, const Interval& interval, bool is_integer,
                         double step, Effort& effort) {
  std::string plain = plain_magnitude_in(rules, interval, is_integer, step, effort);
  if (plain.empty() || is_integer || step > 0) return plain;
  std::vector<std::string> forms = scientific_forms(rules, interval, effort);
  forms.push_back(plain);
  return named(rules, "number", either(forms));
}

}  // namespace

bool Interval::is_empty() const {
  return low.value == high.value ? low.is_exclusive || high.is_exclusive : low.value > high.value;
}

Interval Interval::operator&(const Interval& other) const {
  const auto tighter = [](const Bound& one, const Bound& another, bool is_first) {
    if (one.value == another.value) return one.is_exclusive ? one : another;
    return is_first ? one : another;
  };
  return {tighter(low, other.low, low.value > other.low.value),
          tighter(high, other.high, high.value < other.high.value)};
}

std::string number_in(GrammarRules& rules, const Interval& interval, bool is_integer, double step,
                      Effort& effort) {
  const Bound& low = interval.low;
  const Bound& high = interval.high;
  if (std::isinf(low.value) && std::isinf(high.value) && step == 0) {
    std::string integer =
        rules.add("integer", fmt::format(R"("-"? ("0" | [1-9] [0-9]{{0,{}}}))", kWholeDigits - 1));
    if (is_integer) return integer;
    return rules.add("number", fmt::format(R"({} ("." [0-9]{{1,{}}})? ([eE] [+-]? [0-9]{{1,2}})?)",
                                           integer, kFractionDigits));
  }
  const std::string key = fmt::format("number {:a} {} {:a} {} {} {}", low.value, low.is_exclusive,
                                      high.value, high.is_exclusive, is_integer, step);
  return rules.once(key, [&] {
    const Interval mirrored{{-high.value, high.is_exclusive}, {-low.value, low.is_exclusive}};
    const std::string plus =
        magnitude_in(rules, interval & Interval{{0}}, is_integer, step, effort);
    const std::string minus =
        magnitude_in(rules, mirrored & Interval{{0, true}}, is_integer, step, effort);
    std::vector<std::string> signs;
    if (!plus.empty()) signs.push_back(plus);
    if (!minus.empty()) signs.push_back(R"("-" )" + minus);
    return named(rules, "number", either(signs));
  });
}

}  // namespace baton::schema
