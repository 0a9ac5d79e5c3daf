#include "placement/groups.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baton {
namespace {

using Places = std::vector<std::size_t>;

double decoding_speed(const Machine& machine) {
  const Capacity& capacity = machine.capacity;
  return (capacity.gpus.empty() ? capacity.cpu : capacity.gpu).bytes_per_second;
}

double all_memory(const Machine& machine) {
  const Capacity& capacity = machine.capacity;
  return static_cast<double>(capacity.ram_bytes + capacity.separate_gpu_bytes() + 1);
}

/// `groups` groups of up to `size`, from the start of `ranked`. All other machines are alone.
Grouping group_first(std::span<const std::size_t> ranked, std::size_t size, std::size_t groups,
                     std::size_t machines) {
  Grouping grouping;
  std::vector<bool> is_taken(machines);
  for (; grouping.size() < groups && !ranked.empty();
       ranked = ranked.subspan(grouping.back().machines.size())) {
    const auto members = ranked.first(std::min(size, ranked.size()));
    std::ranges::sort(grouping.emplace_back(Group{{members.begin(), members.end()}}).machines);
    for (const std::size_t member : members) is_taken[member] = true;
  }
  for (std::size_t machine = 0; machine < machines; ++machine) {
    if (!is_taken[machine]) grouping.push_back({{machine}});
  }
  std::ranges::sort(grouping, {}, [](const Group& group) { return group.machines.back(); });
  return grouping;
}

}  // namespace

Grouping group_in_order(std::span<const std::vector<double>> proportions, const GroupRules& rules) {
  Grouping grouping;
  for (std::size_t first = 0; const std::vector<double>& own : proportions) {
    Group& group = grouping.emplace_back(Group{Places(own.size())});
    std::iota(group.machines.begin(), group.machines.end(), first);
    if (own.size() > 1) group.shares = rules.shares(own);
    first += own.size();
  }
  return grouping;
}

std::vector<Grouping> groupings_to_try(std::span<const Machine> machines) {
  Places fastest = {machines.size() - 1};
  for (std::size_t i = 0; i + 1 < machines.size(); ++i) {
    if (machines[i].in_group) fastest.push_back(i);
  }
  std::ranges::stable_sort(std::span(fastest).subspan(1), std::greater(),
                           [&](std::size_t i) { return decoding_speed(machines[i]); });
  Places nearest = fastest;
  std::ranges::stable_sort(std::span(nearest).subspan(1), {},
                           [&](std::size_t i) { return present(machines[i].in_group).seconds; });
  std::vector<Grouping> all;
  for (const std::span<const std::size_t> ranked :
       {std::span(fastest), std::span(nearest), std::span(fastest).subspan(1)}) {
    for (std::size_t size = 2; size <= std::min<std::size_t>(ranked.size(), kMostMembers); ++size) {
      for (const std::size_t groups : {std::size_t{1}, ranked.size()}) {
        Grouping grouping = group_first(ranked, size, groups, machines.size());
        if (std::ranges::count(all, grouping) == 0) all.push_back(std::move(grouping));
      }
    }
  }
  return all;
}

Grouping with_shares(Grouping grouping, std::span<const Machine> machines, double blend,
                     const ModelCosts& costs, const GroupRules& rules) {
  for (Group& group : grouping) {
    if (group.machines.size() == 1) continue;
    std::vector<double> proportions(group.machines.size());
    for (const auto& [measure, weight] :
         {std::pair(&decoding_speed, 1 - blend), {&all_memory, blend}}) {
      double total = 0;
      for (const std::size_t member : group.machines) total += measure(machines[member]);
      for (std::size_t i = 0; i < proportions.size(); ++i)
        proportions[i] += weight * measure(machines[group.machines[i]]) / total;
    }
    group.shares = rules.shares(proportions);
    for (std::size_t i = 0; i + 1 < proportions.size(); ++i) {
      const Machine& member = machines[group.machines[i]];
      const double computing = costs.layers.back().dense_bytes / decoding_speed(member);
      const double sending = costs.logit_bytes / present(member.in_group).bytes_per_second;
      // In coarse steps, or the noise in a link's speed would move the layer at every start.
      constexpr double kSteps = 8;
      proportions[i] *=
          std::max(1.0, std::round(kSteps * computing / (computing + sending))) / kSteps;
    }
    for (std::size_t i = 0; const Share& share : rules.shares(proportions))
      group.shares[i++][Axis::kVocabulary] = share[Axis::kVocabulary];
  }
  return grouping;
}

GroupCosts::GroupCosts(const ModelCosts& costs, std::span<const Machine> machines, Group group)
    : machines_(machines), group_(std::move(group)) {
  if (group_.shares.empty()) members_.emplace_back(costs);
  for (const Share& share : group_.shares) {
    const LinkSpeed own = machines[group_.machines[members_.size()]].in_group.value_or(LinkSpeed());
    link_ = {std::max(link_.seconds, own.seconds),
             std::min(link_.bytes_per_second, own.bytes_per_second)};
    members_.emplace_back(costs.shared(share, &share == &group_.shares.back()));
  }
}

std::vector<Fit> GroupCosts::fits(LayerRange range, int context) const {
  std::vector<Fit> all;
  all.reserve(members_.size());
  for (const CostModel& member : members_)
    all.push_back(member.fit(machines_[group_.machines[all.size()]].capacity, range, context));
  return all;
}

double GroupCosts::step_seconds(std::span<const Fit> fits, double rows, double sampled,
                                bool is_deep) const {
  const ModelCosts& costs = members_.back().costs();
  const auto message = [&](double bytes) {
    return link_.seconds + (bytes / link_.bytes_per_second);
  };
  double layers = 0;
  double output = 0;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    const Capacity& machine = machines_[group_.machines[i]].capacity;
    layers =
        std::max(layers, members_[i].step_seconds(machine, fits[i], rows, 0) +
                             (is_deep ? CostModel::decoding_seconds(machine, fits[i], rows) : 0));
    double logits = members_[i].step_seconds(machine, fits[i], 0, sampled);
    if (logits > 0 && i + 1 < members_.size()) {
      logits +=
          message(sampled * costs.logit_bytes * group_.shares[i][Axis::kVocabulary].fraction());
    }
    output = std::max(output, logits);
  }
  if (group_.shares.empty()) return layers + output;

  // At every sum, all wait for whoever happens to be late.
  constexpr double kCostOfLockstep = 1.12;
  // Each member sends to all the others over its one cable.
  const double copies = rows * static_cast<double>(members_.size() - 1);
  const double sums = fits.back().on_cpu.sums + fits.back().on_gpu.sums;
  return message(copies * costs.row_bytes.front()) + (kCostOfLockstep * layers) +
         (sums * message(copies * costs.sum_bytes)) + output;
}

}  // namespace baton
