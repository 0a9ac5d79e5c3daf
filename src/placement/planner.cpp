#include "placement/planner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "placement/ring_planner.h"

namespace baton {
namespace {

constexpr int kLeastContext = 2048;
/// Groups are chosen only if they are this much faster, since they give up the whole model's bits.
constexpr double kGainForGroups = 1.03;
/// And the default placement points them out at this much.
constexpr double kGainWorthTelling = 1.2;

/// Processes on one machine differ only by noise, which must not move layers.
void even_out_twins(std::vector<Machine>& machines) {
  for (Machine& machine : machines) {
    const auto twin = std::ranges::find_if(machines, [&](const Machine& other) {
      return !machine.capacity.ram_id.empty() && other.capacity.ram_id == machine.capacity.ram_id &&
             other.capacity.description == machine.capacity.description;
    });
    if (twin == machines.end()) continue;
    machine.capacity.cpu = twin->capacity.cpu;
    machine.capacity.gpu = twin->capacity.gpu;
  }
}

/// Processes that use one card have each been offered all of it.
void share_gpus(std::vector<Machine>& machines) {
  std::map<std::string, std::uint64_t> users;
  for (const Machine& machine : machines) {
    for (const Gpu& gpu : machine.capacity.gpus) ++users[gpu.id];
  }
  for (Machine& machine : machines) {
    for (Gpu& gpu : machine.capacity.gpus) gpu.bytes /= gpu.id.empty() ? 1 : users[gpu.id];
  }
}

bool has_groups(const Plan& plan) { return plan.groups.size() < plan.stages.size(); }

/// Chooses how the machines are grouped.
class Planner {
 public:
  Planner(const ModelCosts& costs, const CutRules& rules, const PlanRequest& request)
      : costs_(costs),
        search_(rules),
        request_(request),
        context_(request.context > 0 ? request.context
                                     : std::min(kLeastContext, request.longest_context)),
        in_order_(costs, search_, request,
                  group_in_order(request.groups.empty()
                                     ? std::vector(request.machines.size(), std::vector{1.0})
                                     : request.groups,
                                 request.group_rules)) {}

  /// With `explains` it throws instead of giving nothing, which takes many more searches.
  std::optional<Plan> plan(bool explains) {
    const bool is_free = request_.split.empty() && request_.groups.empty();
    const bool wants_latency = request_.placement == Placement::kLatency;
    std::optional<Plan> plan = in_order_.best(context_, request_.placement);
    if (is_free) quickest_ = wants_latency ? plan : in_order_.best(context_, Placement::kLatency);
    if (is_free && request_.group_rules.shares && (wants_latency || explains)) consider_groups();
    const bool takes_groups = wants_latency && are_groups_faster();
    if (takes_groups) plan = grouped_;
    if (!plan && explains) in_order_.explain_shortfall(context_);
    if (!plan) return std::nullopt;
    if (request_.context == 0) {
      plan = takes_groups ? planner_for(grouping_).with_default_context(*plan)
                          : in_order_.with_default_context(*plan);
    }
    if (is_free) add_notes(*plan);
    if (is_free && explains) add_choices(*plan);
    return plan;
  }

 private:
  RingPlanner planner_for(const Grouping& grouping) const {
    return {costs_, search_, request_, grouping};
  }

  bool are_groups_faster() const {
    return grouped_ &&
           (!quickest_ || grouped_->one_client > kGainForGroups * quickest_->one_client);
  }

  void find_groups() {
    grouped_.reset();
    for (const Grouping& members : groupings_to_try(request_.machines)) {
      for (const double blend : {0.0, 0.25, 0.5, 0.75, 1.0}) {
        Grouping grouping =
            with_shares(members, request_.machines, blend, costs_, request_.group_rules);
        const RingPlanner planner = planner_for(grouping);
        std::optional<Plan> plan = planner.best(context_, Placement::kLatency);
        // Where groups are slow, the search leaves out all but the head's.
        if (!plan || !has_groups(*plan)) continue;
        if (!grouped_ || plan->one_client > grouped_->one_client)
          std::tie(grouped_, grouping_) = std::pair(std::move(plan), std::move(grouping));
        break;
      }
    }
  }

  /// Looking at the model's graphs takes a while, so an estimate comes first.
  void consider_groups() {
    find_groups();
    if (!are_groups_faster() && !request_.lists_choices) return grouped_.reset();
    if (!grouped_) return;
    objection_ = request_.group_rules.objection();
    objection_ ? grouped_.reset() : find_groups();
  }

  void add_notes(Plan& plan) const {
    const auto uses = [](const Plan& some, std::size_t machine) {
      return std::ranges::count(some.stages, machine, &PlannedStage::machine) > 0;
    };
    std::vector<std::string> slow;
    for (std::size_t i = 0; i + 1 < request_.machines.size(); ++i) {
      const std::string& name = request_.machines[i].name;
      if (!uses(plan, i)) {
        plan.notes.push_back(fmt::format(
            "{} is left out: {}", name,
            request_.placement == Placement::kLatency
                ? "it would slow a single client down"
                : "the model has no legal cut that leaves it a share that it can hold"));
      } else if (quickest_ && !uses(*quickest_, i)) {
        slow.push_back(name);
      }
    }
    for (const PlannedStage& stage : plan.stages) {
      const std::vector<int>& counts = stage.fit.offload.layers_by_gpu;
      if (std::ssize(counts) - std::ranges::count(counts, 0) < 2) continue;
      plan.notes.push_back(
          fmt::format("the GPUs of {} take turns; with a worker for each (see -dev), they would "
                      "work on a prompt together",
                      request_.machines[stage.machine].name));
    }
    for (const Machine& machine :
         std::span(request_.machines).first(request_.machines.size() - 1)) {
      if (machine.in_group || !request_.group_rules.shares ||
          request_.placement != Placement::kLatency)
        continue;
      plan.notes.push_back(fmt::format("{} {}", machine.name, kWhyInNoGroup));
    }
    if (objection_) plan.notes.push_back("no group can divide the layers: " + *objection_);
    if (request_.placement == Placement::kLatency) return;
    const auto tell_of = [&](const Plan& faster, const std::string& why) {
      plan.notes.push_back(
          fmt::format("{}: --placement latency gives {:.1f} tokens a second instead of {:.1f}", why,
                      faster.one_client, plan.one_client));
    };
    if (are_groups_faster() &&
        present(grouped_).one_client >= kGainWorthTelling * plan.one_client) {
      tell_of(present(grouped_), "the machines could divide each layer for a single client");
    } else if (quickest_ && !slow.empty() && quickest_->one_client >= 1.05 * plan.one_client) {
      tell_of(*quickest_, fmt::format("{} only {} a single client down", fmt::join(slow, " and "),
                                      slow.size() == 1 ? "slows" : "slow"));
    }
  }

  void add_choices(Plan& plan) const {
    const auto kind_of = [](const Plan& one) -> std::string {
      return has_groups(one) ? "groups" : one.stages.size() > 1 ? "pipeline" : "one machine";
    };
    const bool is_pipeline = quickest_ && quickest_->stages.size() > 1;
    for (const std::optional<Plan>& other :
         {in_order_.alone(context_),
          is_pipeline ? quickest_ : in_order_.best(context_, Placement::kBalanced), grouped_}) {
      if (!other || std::ranges::count(plan.choices, kind_of(*other), &PlanChoice::name) > 0)
        continue;
      const bool is_chosen = kind_of(*other) == kind_of(plan);
      const Plan& shown = is_chosen ? plan : *other;
      plan.choices.push_back(
          {kind_of(shown), static_cast<int>(shown.stages.size()), shown.one_client, is_chosen});
    }
  }

  const ModelCosts& costs_;
  const CutSearch search_;
  const PlanRequest& request_;
  /// The one that was asked for, or else the least.
  const int context_;
  /// For the groups that were given, or else for every machine by itself.
  const RingPlanner in_order_;
  /// The fastest for one client without groups, and with.
  std::optional<Plan> quickest_;
  std::optional<Plan> grouped_;
  Grouping grouping_;
  std::optional<std::string> objection_;
};

std::optional<Plan> find_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request,
                              bool explains) {
  const std::size_t stages =
      request.groups.empty() ? request.machines.size() : request.groups.size();
  CutSearch::check_counts(rules.layers, static_cast<int>(stages) - 1, request.split);
  even_out_twins(request.machines);
  share_gpus(request.machines);
  return Planner(costs, rules, request).plan(explains);
}

}  // namespace

Plan make_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request) {
  std::optional<Plan> plan = find_plan(costs, rules, std::move(request), true);
  return std::move(present(plan));
}

std::optional<Plan> try_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request) {
  return find_plan(costs, rules, std::move(request), false);
}

}  // namespace baton
