#include "placement/cut_search.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/fail.h"

namespace baton {
namespace {

struct Candidate {
  LayerRange range;
  double cost = 0;
};

/// `candidates` has each stage's.
std::optional<Ranges> cheapest(const std::vector<std::vector<Candidate>>& candidates, int layers,
                               Spares spares) {
  /// The workers that are left out, if those count, come before the cost.
  using Total = std::pair<double, double>;
  struct Path {
    Total cost{CutSearch::kNever, 0};
    int begin = 0;
  };
  std::vector paths(candidates.size() + 1, std::vector<Path>(layers + 1));
  paths[0][0].cost = {0, 0};
  for (std::size_t stage = 0; stage < candidates.size(); ++stage) {
    for (const auto& [range, cost] : candidates[stage]) {
      Total total = paths[stage][range.begin].cost;
      if (range.size() == 0 && spares == Spares::kIfNeeded) ++total.first;
      total.second += cost;
      Path& path = paths[stage + 1][range.end];
      if (total < path.cost) path = {total, range.begin};
    }
  }
  if (paths.back().back().cost.first == CutSearch::kNever) return std::nullopt;
  Ranges ranges(candidates.size());
  for (std::size_t stage = ranges.size(); stage-- > 0; layers = ranges[stage].begin)
    ranges[stage] = {paths[stage + 1][layers].begin, layers};
  return ranges;
}

}  // namespace

std::optional<Ranges> CutSearch::best(int stages, Spares spares, const Cost& cost) const {
  std::vector<int> ends = {0};
  for (int layer = 1; stages > 1 && layer < rules_.layers; ++layer) {
    if (!rules_.objection(layer)) ends.push_back(layer);
  }
  ends.push_back(rules_.layers);
  const int head = stages - 1;
  std::vector<std::vector<Candidate>> candidates(stages);
  for (const int begin : std::span(ends).first(ends.size() - 1)) {
    for (const int end : ends) {
      if (end < begin || (end == begin && spares == Spares::kNone)) continue;
      // The head ends the model, and the first stage starts it.
      const int first = std::max(end == rules_.layers ? head : 0, begin > 0 ? 1 : 0);
      const int last = end == rules_.layers ? head : head - 1;
      for (int stage = first; stage <= last; ++stage) {
        if (const double price = end > begin ? cost(stage, {begin, end}) : 0; price != kNever)
          candidates[stage].push_back({{begin, end}, price});
      }
    }
  }
  return cheapest(candidates, rules_.layers, spares);
}

void CutSearch::check_counts(int layers, int workers, std::span<const int> cuts) {
  if (workers >= layers) {
    fail(ErrorKind::kInvalidArgument,
         "the model has {} layers, too few for {} workers and the head; use at most {} workers",
         layers, workers, layers - 1);
  }
  if (!cuts.empty() && std::ssize(cuts) != workers) {
    fail(ErrorKind::kInvalidArgument, "the split needs one cut for each worker, but has {} for {}",
         cuts.size(), workers);
  }
  for (int before = 0; const int cut : cuts) {
    if (cut <= before || cut >= layers) {
      fail(ErrorKind::kInvalidArgument,
           "the split {} does not fit the model: cuts must rise, from 1 to at most {}",
           fmt::join(cuts, ","), layers - 1);
    }
    before = cut;
  }
}

std::string CutSearch::nearest(std::span<const int> cuts) const {
  const int workers = static_cast<int>(cuts.size());
  std::set<std::vector<int>> splits;
  for (const int direction : {-1, 1, 0}) {
    const std::optional<Ranges> ranges =
        best(workers + 1, Spares::kNone, [&](int stage, LayerRange range) {
          const int shift = stage < workers ? range.end - cuts[stage] : 0;
          return shift * direction < 0 ? kNever : std::abs(shift);
        });
    if (!ranges) continue;
    std::vector<int> found(workers);
    for (int stage = 0; stage < workers; ++stage) found[stage] = (*ranges)[stage].end;
    splits.insert(found);
  }
  if (splits.empty()) {
    return fmt::format("it has no legal split in {}; use fewer workers, or leave out --split",
                       workers + 1);
  }
  std::vector<std::string> names;
  names.reserve(splits.size());
  for (const auto& split : splits)
    names.push_back(fmt::format("--split {}", fmt::join(split, ",")));
  return fmt::format("the nearest legal cuts are {}", fmt::join(names, " or "));
}

Ranges CutSearch::follow(std::span<const int> cuts) const {
  check_counts(rules_.layers, static_cast<int>(cuts.size()), cuts);
  Ranges ranges;
  for (std::size_t i = 0; i <= cuts.size(); ++i) {
    ranges.push_back({i == 0 ? 0 : cuts[i - 1], i < cuts.size() ? cuts[i] : rules_.layers});
    if (const auto reason = i < cuts.size() ? rules_.objection(cuts[i]) : std::nullopt) {
      fail(ErrorKind::kInvalidArgument, "the model cannot be split at {}, because {}; {}",
           fmt::join(cuts, ","), *reason, nearest(cuts));
    }
  }
  return ranges;
}

}  // namespace baton
