#pragma once

#include <functional>
#include <limits>
#include <map>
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

/// Which ranges of a model's layers can be stages.
struct CutRules {
  int layers = 0;
  /// Quick, and true of every legal range.
  std::function<bool(LayerRange)> is_plausible;
  /// Slow. Why the range is not legal, unless it is.
  std::function<std::optional<std::string>(LayerRange)> objection;
};

/// Finds the best legal split while asking for few objections: it takes the best of all splits
/// that are not known to be illegal, checks that one, and tries again if need be.
class CutSearch {
 public:
  static constexpr double kNever = std::numeric_limits<double>::infinity();
  /// What it costs for a stage to hold a range, or `kNever`.
  using Cost = std::function<double(int stage, LayerRange)>;

  explicit CutSearch(CutRules rules) : rules_(std::move(rules)) {}

  /// The legal split with the least sum of costs.
  std::optional<Ranges> best(int stages, Spares spares, const Cost& cost);

  /// The ranges of a split given by hand. Throws `kInvalidArgument` unless it is legal, with the
  /// reason and the nearest splits that are.
  Ranges follow(std::span<const int> cuts);

  /// Throws `kInvalidArgument` unless there can be a layer for each stage, and a cut for each
  /// worker or none.
  static void check_counts(int layers, int workers, std::span<const int> cuts);

 private:
  bool may_be_legal(LayerRange range) const;
  bool is_legal(LayerRange range);
  std::string nearest(std::span<const int> cuts);

  CutRules rules_;
  /// For each first layer, whether each end that has been checked is legal.
  std::map<int, std::map<int, bool>> checked_;
};

}  // namespace baton
