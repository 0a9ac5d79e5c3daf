#pragma once

#include <limits>
#include <string>

#include "grammar/automaton.h"

namespace baton::schema {

struct Bound {
  /// Wide enough for 64-bit integers, where the machine has such a type.
  long double value = 0;
  bool is_exclusive = false;
};

struct Interval {
  Bound low{-std::numeric_limits<long double>::infinity()};
  Bound high{std::numeric_limits<long double>::infinity()};

  bool is_empty() const;
  bool has(long double value) const { return !(*this & Interval{{value}, {value}}).is_empty(); }
  Interval operator&(const Interval& other) const;
};

/// An expression for the JSON numbers that lie in `interval` once they are parsed, and that are
/// multiples of `step` in decimal arithmetic, unless that is 0. Empty if there are none. Throws
/// `Infeasible` only over `step`.
std::string number_in(GrammarRules& rules, const Interval& interval, bool is_integer, double step,
                      Effort& effort);

}  // namespace baton::schema
