#pragma once

// Which machines might divide layers among them, and what a stage of theirs would take.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "placement/model_costs.h"

namespace baton {

struct Machine {
  /// A worker's address, or "head".
  std::string name;
  Capacity capacity;
  /// From the machine before it in the list, and from the head.
  LinkSpeed from_previous;
  LinkSpeed from_head;
  /// A worker's link to the head as a group would use it. Nothing if it cannot be in one.
  std::optional<LinkSpeed> in_group;
};

inline constexpr std::string_view kWhyInNoGroup =
    "cannot be in a group, for which it must have the head's llama.cpp, and let the other members "
    "connect to its --group-port";

/// The machines of one stage.
struct Group {
  /// Their places in the list of machines, in order. The last leads.
  std::vector<std::size_t> machines;
  /// One for each, or none for a machine by itself.
  std::vector<Share> shares;

  bool operator==(const Group&) const = default;
};

/// Every machine is in one group. They are in the ring's order, so the head leads the last.
using Grouping = std::vector<Group>;

/// How a model's layers can be divided. Both are empty if groups are not to be considered.
struct GroupRules {
  /// Why they cannot, unless they can. It may take a while, and make later shares exact.
  std::function<std::optional<std::string>()> objection;
  std::function<std::vector<Share>(std::span<const double> proportions)> shares;
};

/// The machines in their order, with a stage for each list of proportions.
Grouping group_in_order(std::span<const std::vector<double>> proportions, const GroupRules& rules);

/// The ways to form groups that are worth trying, without shares: the fastest or the nearest
/// workers with the head or without, and the rest by themselves or in groups of the same size.
std::vector<Grouping> groupings_to_try(std::span<const Machine> machines);

/// Gives the members shares that follow their speeds at a `blend` of 0, and their memory at 1. The
/// leader gets more of the output layer, since the others must send it their logits.
Grouping with_shares(Grouping grouping, std::span<const Machine> machines, double blend,
                     const ModelCosts& costs, const GroupRules& rules);

/// Works out the memory and the time of a group's stage.
class GroupCosts {
 public:
  /// The machines must outlive it.
  GroupCosts(const ModelCosts& costs, std::span<const Machine> machines, Group group);

  const Machine& leader() const { return machines_[group_.machines.back()]; }

  /// One for each member.
  std::vector<Fit> fits(LayerRange range, int context) const;
  /// As `CostModel::step_seconds`, for the slowest member and with the time on the group's links.
  /// If the step `is_deep`, its rows attend to `kPredictedDepth` tokens.
  double step_seconds(std::span<const Fit> fits, double rows, double sampled, bool is_deep) const;

 private:
  std::span<const Machine> machines_;
  Group group_;
  std::vector<CostModel> members_;
  /// The worst of the members'.
  LinkSpeed link_;
};

}  // namespace baton
