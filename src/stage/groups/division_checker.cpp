#include "stage/groups/division_checker.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/log.h"
#include "stage/groups/proof.h"

namespace baton {
namespace {

struct LayerPart {
  Axis axis;
  std::string_view name;
};

constexpr auto kLayerParts = std::to_array<LayerPart>({
    {Axis::kHeads, "attention"},
    {Axis::kStateHeads, "linear attention"},
    {Axis::kWidth, "the feed-forward part"},
    {Axis::kExpertWidth, "the experts"},
    {Axis::kVocabulary, "the output layer"},
});

}  // namespace

const Division& DivisionChecker::prove(std::span<const Share> shares) {
  if (std::ranges::equal(shares, proved_)) return division_;
  division_ = prove_division(model_, shares, cuts_.step_rows());
  proved_.assign(shares.begin(), shares.end());
  return division_;
}

std::optional<std::string> DivisionChecker::examine() {
  if (model_.kind() != ModelKind::kDecoder) return "the model does not continue text";
  if (!model_.adapters().empty()) return "LoRA adapters are not divided";
  if (model_.assistant() != nullptr) return "the assistant of -md reads whole KV caches";
  if (std::optional<std::string> reason = cuts_.objection(0)) return reason;
  constexpr std::array kHalves = {1.0, 1.0};
  const auto refusal = [&](const std::set<Axis>& repeated) -> std::optional<std::string> {
    try {
      if (!prove(divide_model(model_, kHalves, repeated)).partial_weights.empty()) return {};
      return "no part of its layers is of a kind that can be divided";
    } catch (const Error& error) {
      return error.what();
    }
  };
  if (!refusal({})) return std::nullopt;

  // Each part by itself, then.
  for (const auto& [axis, name] : kLayerParts) {
    std::set<Axis> others;
    for (const LayerPart& other : kLayerParts) others.insert(other.axis);
    others.erase(axis);
    const std::vector<Share> halves = divide_model(model_, kHalves, others);
    try {
      if (!halves.front()[axis].is_whole()) prove(halves);
    } catch (const Error& error) {
      log::write(log::Level::kDebug,
                 fmt::format("a group cannot divide {}: {}", name, error.what()));
      repeated_.insert(axis);
    }
  }
  return refusal(repeated_);
}

std::optional<std::string> DivisionChecker::objection() {
  if (!std::exchange(is_examined_, true)) objection_ = examine();
  return objection_;
}

std::vector<CheckedSlice> DivisionChecker::slices(LayerRange layers, std::span<const Share> shares,
                                                  bool predicts) {
  try {
    if (!objection()) prove(shares);
  } catch (const Error& error) {
    objection_ = error.what();
  }
  if (objection_) throw DivisionRefused(*objection_);
  const CheckedSlice whole = cuts_.slice(layers, true);
  Division division = division_;
  division.predicts = predicts && !whole.cuts.exit;
  std::vector<CheckedSlice> slices;
  slices.reserve(shares.size());
  for (const Share& share : shares) {
    // With no fingerprint, a worker on another build of llama.cpp refuses it.
    slices.push_back({whole.layers, Slice(model_, whole.layers, cuts_.step_rows(), share),
                      whole.cuts, "", division});
    ++division.rank;
  }
  return slices;
}

void check_groups(std::span<const std::vector<double>> groups) {
  for (const std::vector<double>& proportions : groups) {
    check_range("the number of machines in a group", std::ssize(proportions), 1, kMostMembers);
    for (const double proportion : proportions)
      check_range("a machine's share of a group", proportion, 1e-6, 1e6);
  }
}

void check_cuts_between(std::span<const std::vector<double>> groups, std::span<const int> cuts) {
  if (cuts.empty() || cuts.size() + 1 == groups.size()) return;
  fail(ErrorKind::kInvalidArgument,
       "the split needs a cut between each two of the {} stages of --groups, but has {}",
       groups.size(), cuts.size());
}

DividedParts describe_parts(const ModelFile& model, const Share& share) {
  std::set<std::optional<Axis>> axes;
  for (const StoredTensor& weight : model.tensors()) axes.insert(axis_of(model, weight));
  const auto list = [&](bool is_whole) {
    std::vector<std::string_view> names;
    for (const auto& [axis, name] : kLayerParts) {
      if (axes.contains(axis) && share[axis].is_whole() == is_whole) names.push_back(name);
    }
    if (names.size() < 2) return fmt::format("{}", fmt::join(names, ""));
    return fmt::format("{} and {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  };
  return {list(false), list(true)};
}

}  // namespace baton
