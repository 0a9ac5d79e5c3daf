#pragma once

#include <string>
#include <vector>

#include "baton/options.h"
#include "placement/cut_search.h"
#include "placement/model_costs.h"

namespace baton {

struct Machine {
  /// A worker's address, or "head".
  std::string name;
  Capacity capacity;
  /// From the machine before it in the list, and from the head.
  LinkSpeed from_previous;
  LinkSpeed from_head;
};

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
};

struct PlannedStage {
  /// The machine's place in the request's list.
  std::size_t machine = 0;
  LayerRange layers;
  Fit fit;
};

struct Plan {
  /// Without the workers that are left out.
  std::vector<PlannedStage> stages;
  int context = 0;
  /// Predicted tokens a second at a short context, without speculation.
  double one_client = 0;
  double many_clients = 0;
  /// Why a worker is left out, or that it only slows a single client down.
  std::vector<std::string> notes;
  /// What a row of a long prompt takes at the slowest stage.
  double prompt_row_seconds = 0;
};

/// Throws `kInvalidArgument` for a split that is not legal. If nothing fits it throws
/// `kUnavailable`, saying by how much, and what context or quantization would.
Plan make_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request);

/// The same, with nothing if nothing fits.
std::optional<Plan> try_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request);

}  // namespace baton
