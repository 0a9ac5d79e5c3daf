#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"

namespace baton {

/// Each stage's layers, the head last. A worker that is left out has an empty range.
using Ranges = std::vector<LayerRange>;

/// Whether a split may leave workers out.
enum class Spares { kNone, kIfNeeded, kFree };

/// Where a model's layers can be cut.
struct CutRules {
  int layers = 0;
  /// Why there can be no cut before a layer, unless there can.
  std::function<std::optional<std::string>(int layer)> objection;
};

/// Finds the best legal split.
class CutSearch {
 public:
  static constexpr double kNever = std::numeric_limits<double>::infinity();
  /// What it costs for a stage to hold a range, or `kNever`.
  using Cost = std::function<double(int stage, LayerRange)>;

  explicit CutSearch(CutRules rules) : rules_(std::move(rules)) {}

  /// The legal split with the least sum of costs.
  std::optional<Ranges> best(int stages, Spares spares, const Cost& cost) const;

  /// The ranges of a split given by hand. Throws `kInvalidArgument` unless it is legal, with the
  /// reason and the nearest splits that are.
  Ranges follow(std::span<const int> cuts) const;

  /// Throws `kInvalidArgument` unless there can be a layer for each stage, and a cut for each
  /// worker or none.
  static void check_counts(int layers, int workers, std::span<const int> cuts);

 private:
  std::string nearest(std::span<const int> cuts) const;

  CutRules rules_;
};

}  // namespace baton
