#pragma once

#include <array>

#include "baton/generation.h"

namespace baton {

/// Proposers sort their draft tokens into this many grades, the least sure first.
inline constexpr int kGrades = 9;

/// A draft token as its proposer gives it.
struct GradedToken {
  Token token = 0;
  int grade = 0;
};

/// For each grade, how likely a draft token is to be right if those before it are.
using Chances = std::array<float, kGrades>;

/// Counts how often each grade has lately been right.
class AcceptanceStats {
 public:
  /// It remembers about `memory` draft tokens of each grade.
  explicit AcceptanceStats(float memory) : kept_(1 - (1 / memory)) {}

  void record(int grade, bool was_right) {
    right_[grade] = (kept_ * right_[grade]) + (was_right ? 1.0F : 0.0F);
    all_[grade] = (kept_ * all_[grade]) + 1;
  }

  /// `before` is what to expect without counts, and weighs as much as a few.
  Chances chances(Chances before) const {
    constexpr float kWeight = 6;
    for (int grade = 0; grade < kGrades; ++grade) {
      before[grade] = (right_[grade] + (kWeight * before[grade])) / (all_[grade] + kWeight);
    }
    return before;
  }

 private:
  float kept_;
  Chances right_{};
  Chances all_{};
};

}  // namespace baton
