#pragma once

#include <string>
#include <vector>

#include "baton/options.h"
#include "placement/cut_search.h"
#include "placement/groups.h"

namespace baton {

struct PlanRequest {
  /// The workers in pipeline order, and then the head.
  std::vector<Machine> machines;
  Placement placement = Placement::kBalanced;
  /// Empty: the planner decides.
  std::vector<int> split;
  /// 0: what fits with room to spare, up to `longest_context`.
  int context = 0;
  int longest_context = 0;
  /// How many clients count as many.
  int clients = 1;
  /// As in `EngineOptions`, with a place for each machine. Empty: the planner decides.
  std::vector<std::vector<double>> groups;
  GroupRules group_rules;
  /// Groups are among the plan's choices even if they are of no use.
  bool lists_choices = false;
};

/// One machine's part of a plan.
struct PlannedStage {
  /// The machine's place in the request's list.
  std::size_t machine = 0;
  LayerRange layers;
  Fit fit;
};

/// A way to run the model for one client.
struct PlanChoice {
  /// "one machine", "pipeline" or "groups".
  std::string name;
  int machines = 0;
  double one_client = 0;
  bool is_chosen = false;
};

struct Plan {
  /// Without the workers that are left out. The members of a group follow one another.
  std::vector<PlannedStage> stages;
  int context = 0;
  /// Predicted tokens a second at `kPredictedDepth`, without speculation.
  double one_client = 0;
  double many_clients = 0;
  /// Why a worker is left out, or that it only slows a single client down.
  std::vector<std::string> notes;
  /// What a row of a long prompt takes at the slowest stage.
  double prompt_row_seconds = 0;
  /// One for each stage of the ring.
  Grouping groups;
  /// The fastest of each kind that fits. Empty if the layout was given.
  std::vector<PlanChoice> choices;

  /// Whether that one of `stages` takes steps from the ring.
  bool leads(std::size_t stage) const {
    return stage + 1 == stages.size() || stages[stage + 1].layers != stages[stage].layers;
  }
};

/// Throws `kInvalidArgument` for a split that is not legal. If nothing fits it throws
/// `kUnavailable`, saying by how much, and what context or quantization would.
Plan make_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request);

/// The same, with nothing if nothing fits.
std::optional<Plan> try_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request);

}  // namespace baton
