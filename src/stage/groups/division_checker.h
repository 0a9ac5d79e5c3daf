#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "stage/cuts/cut_checker.h"

namespace baton {

struct DivisionRefused : Error {
  explicit DivisionRefused(const std::string& reason)
      : Error(ErrorKind::kBadModel, "a group cannot divide the model's layers: " + reason) {}
};

/// Tells how a group can divide a model's layers, and makes its members' slices. The graphs are
/// looked at only when that is first needed.
class DivisionChecker {
 public:
  /// The arguments must outlive the checker and its slices.
  DivisionChecker(const ModelFile& model, CutChecker& cuts) : model_(model), cuts_(cuts) {}

  /// Why no group can divide the layers, unless one can.
  std::optional<std::string> objection();

  /// Looks at no graph, so it may divide parts that will have to be repeated.
  std::vector<Share> estimate_shares(std::span<const double> proportions) const {
    return divide_model(model_, proportions, repeated_);
  }
  std::vector<Share> shares(std::span<const double> proportions) {
    objection();
    return estimate_shares(proportions);
  }

  /// One for each share. Unless the division is proved, throws `DivisionRefused` and from then on
  /// objects to all. For `predicts`, see `Division`.
  std::vector<CheckedSlice> slices(LayerRange layers, std::span<const Share> shares, bool predicts);

 private:
  std::optional<std::string> examine();
  const Division& prove(std::span<const Share> shares);

  const ModelFile& model_;
  CutChecker& cuts_;
  bool is_examined_ = false;
  std::optional<std::string> objection_;
  std::set<Axis> repeated_;
  /// The latest proof, and its shares.
  Division division_;
  std::vector<Share> proved_;
};

/// Throws `kInvalidArgument` unless each stage has a few members, whose proportions are sound.
void check_groups(std::span<const std::vector<double>> groups);

/// Throws `kInvalidArgument` unless there is a cut between each two stages, or none at all.
void check_cuts_between(std::span<const std::vector<double>> groups, std::span<const int> cuts);

/// The model's parts in words, such as "attention and the output layer". Either may be empty.
struct DividedParts {
  std::string divided;
  std::string repeated;
};
DividedParts describe_parts(const ModelFile& model, const Share& share);

}  // namespace baton
