#include "placement/planner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

constexpr int kLeastContext = 2048;
constexpr int kContextStep = 256;
/// What a longer context may cost in speed, by moving layers to slower processors.
constexpr double kSlowdownForContext = 1.1;
/// `balanced` evens the time of a step that is half decoding and half prompt.
constexpr double kTypicalRows = 32;

struct Quantization {
  std::string_view name;
  double bits_per_weight;
};

constexpr auto kQuantizations = std::to_array<Quantization>({
    {"Q8_0", 8.5},
    {"Q6_K", 6.6},
    {"Q5_K_M", 5.7},
    {"Q4_K_M", 4.9},
    {"Q3_K_M", 4.0},
    {"Q2_K", 3.2},
});

std::string format_size(double bytes) { return format_bytes(std::llround(std::ceil(bytes))); }

/// The largest multiple of `kContextStep` above `known`, or `most`, that `holds`; else `known`.
int longest_that(int known, int most, const std::function<bool(int)>& holds) {
  if (holds(most)) return most;
  for (int low = known / kContextStep, high = divide_up(most, kContextStep); high - low > 1;) {
    const int middle = (low + high) / 2;
    const bool is_held = holds(middle * kContextStep);
    (is_held ? low : high) = middle;
    if (is_held) known = middle * kContextStep;
  }
  return known;
}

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

class Planner {
 public:
  Planner(ModelCosts costs, const CutSearch& search, const PlanRequest& request)
      : model_(std::move(costs)), search_(search), request_(request) {}

  /// The best plan that fits, if one does.
  std::optional<Plan> best(int context, Placement placement) const {
    // The sum of high powers is close to the largest, and also evens out the other stages.
    constexpr double kPower = 32;
    const bool is_balanced = placement == Placement::kBalanced;
    const auto spares = is_balanced ? Spares::kIfNeeded : Spares::kFree;
    const std::optional<Ranges> ranges = search(spares, [&](int stage, LayerRange range) {
      const Machine& machine = request_.machines[stage];
      const Fit fit = model_.fit(machine.capacity, range, context);
      if (fit.missing_bytes > 0) return CutSearch::kNever;
      if (is_balanced) return std::pow(typical_seconds(machine, fit), kPower);
      const bool is_alone = range.size() == model_.layers();
      return model_.step_seconds(machine.capacity, fit, 1, 1) +
             (is_alone ? 0 : link_seconds(machine.from_previous, range, 1));
    });
    if (!ranges) return std::nullopt;
    Plan plan = lay_out(*ranges, context);
    return shortfalls(plan).empty() ? std::optional(std::move(plan)) : std::nullopt;
  }

  /// `least` fits. Takes the longest context whose KV pool would fit twice over.
  Plan with_default_context(const Plan& least) const {
    const auto is_as_good = [&](const std::optional<Plan>& plan) {
      return plan && shortfalls(*plan).empty() && plan->stages.size() >= least.stages.size() &&
             objective(*plan) <= objective(least) * kSlowdownForContext;
    };
    Ranges ranges = ranges_of(least);
    for (int context = std::min(32768, request_.longest_context); context > least.context;
         context /= 2) {
      const std::optional<Plan> roomy = best(2 * context, request_.placement);
      if (!roomy || !is_as_good(roomy)) continue;
      ranges = ranges_of(*roomy);
      break;
    }
    return lay_out(ranges, longest_that(least.context, request_.longest_context, [&](int context) {
                     return is_as_good(lay_out(ranges, 2 * context));
                   }));
  }

  [[noreturn]] void explain_shortfall(int context) const {
    const std::optional<Ranges> ranges = search(Spares::kFree, [&](int stage, LayerRange range) {
      return model_.fit(request_.machines[stage].capacity, range, context).missing_bytes;
    });
    const auto lacks = shortfalls(lay_out(ranges.value_or(whole()), context));
    double total = 0;
    std::vector<std::string> parts;
    for (const auto& [name, bytes] : lacks) {
      total += bytes;
      parts.push_back(fmt::format("{} on {}", format_size(bytes), name));
    }
    fail(ErrorKind::kUnavailable,
         "the model does not fit: with a context of {} tokens, {} more memory is needed ({}); {}",
         context, format_size(total), fmt::join(parts, ", "), remedies(context));
  }

  void add_notes(Plan& plan) const {
    const std::optional<Plan> quickest = best(plan.context, Placement::kLatency);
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
      } else if (quickest && !uses(*quickest, i)) {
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
    if (!quickest || slow.empty() || quickest->one_client < 1.05 * plan.one_client) return;
    plan.notes.push_back(
        fmt::format("{} only {} a single client down: --placement latency gives {:.1f} tokens a "
                    "second instead of {:.1f}",
                    fmt::join(slow, " and "), slow.size() == 1 ? "slows" : "slow",
                    quickest->one_client, plan.one_client));
  }

 private:
  int stages() const { return static_cast<int>(request_.machines.size()); }

  Ranges whole() const {
    Ranges ranges(stages());
    ranges.back().end = model_.layers();
    return ranges;
  }

  std::optional<Ranges> search(Spares spares, const CutSearch::Cost& cost) const {
    return request_.split.empty() ? search_.best(stages(), spares, cost)
                                  : search_.follow(request_.split);
  }

  Ranges ranges_of(const Plan& plan) const {
    Ranges ranges(stages());
    for (const PlannedStage& stage : plan.stages) ranges[stage.machine] = stage.layers;
    return ranges;
  }

  double typical_seconds(const Machine& machine, const Fit& fit) const {
    return model_.step_seconds(machine.capacity, fit, kTypicalRows, kTypicalRows / 2);
  }

  double link_seconds(const LinkSpeed& link, LayerRange into, double rows) const {
    return link.seconds + (rows * model_.costs().row_bytes[into.begin] / link.bytes_per_second);
  }

  double objective(const Plan& plan) const {
    if (request_.placement == Placement::kLatency) return 1 / plan.one_client;
    double slowest = 0;
    for (const PlannedStage& stage : plan.stages)
      slowest = std::max(slowest, typical_seconds(request_.machines[stage.machine], stage.fit));
    return slowest;
  }

  /// The clients form a group for each stage, and the groups follow one another round the ring.
  double tokens_per_second(const Plan& plan, int clients) const {
    const double groups = std::min<double>(clients, static_cast<double>(plan.stages.size()));
    const double rows = clients / groups;
    double trip = 0;
    double slowest = 0;
    const PlannedStage* before = &plan.stages.back();
    for (const PlannedStage& stage : plan.stages) {
      const Machine& machine = request_.machines[stage.machine];
      const double seconds = model_.step_seconds(machine.capacity, stage.fit, rows, rows);
      trip += seconds;
      slowest = std::max(slowest, seconds);
      if (plan.stages.size() == 1) break;
      const LinkSpeed& link = &stage == &plan.stages.back()
                                  ? request_.machines[before->machine].from_head
                              : before->machine + 1 == stage.machine ? machine.from_previous
                                                                     : machine.from_head;
      trip += link_seconds(link, stage.layers, rows);
      slowest = std::max(slowest, link_seconds(link, stage.layers, rows) - link.seconds);
      before = &stage;
    }
    return clients / std::max(trip, groups * slowest);
  }

  Plan lay_out(const Ranges& ranges, int context) const {
    Plan plan{.context = context};
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (ranges[i].size() == 0) continue;
      plan.stages.push_back(
          {i, ranges[i], model_.fit(request_.machines[i].capacity, ranges[i], context)});
    }
    for (const PlannedStage& stage : plan.stages) {
      constexpr double kChunkRows = 256;
      const Machine& machine = request_.machines[stage.machine];
      plan.prompt_row_seconds =
          std::max(plan.prompt_row_seconds,
                   model_.step_seconds(machine.capacity, stage.fit, kChunkRows, 0) / kChunkRows);
    }
    plan.one_client = tokens_per_second(plan, 1);
    plan.many_clients = tokens_per_second(plan, request_.clients);
    return plan;
  }

  /// What is missing where. Stages that share their memory count together.
  std::map<std::string, double> shortfalls(const Plan& plan) const {
    struct Memory {
      std::vector<std::string> names;
      double offered = 0;
      double needed = 0;
      double missing = 0;
    };
    std::map<std::string, Memory> memories;
    for (const PlannedStage& stage : plan.stages) {
      const auto& [name, capacity, from_previous, from_head] = request_.machines[stage.machine];
      Memory& memory = memories[capacity.ram_id.empty() ? name : capacity.ram_id];
      memory.names.push_back(name);
      memory.offered = std::max(memory.offered, static_cast<double>(capacity.ram_bytes));
      memory.needed += stage.fit.ram_bytes;
      memory.missing += stage.fit.missing_bytes;
    }
    std::map<std::string, double> missing;
    for (const auto& [id, memory] : memories) {
      if (const double bytes = std::max(memory.missing, memory.needed - memory.offered); bytes > 0)
        missing[fmt::format("{}", fmt::join(memory.names, " with "))] = bytes;
    }
    return missing;
  }

  /// 0 if none does.
  int longest_fitting(int most) const {
    return longest_that(0, most,
                        [&](int tokens) { return best(tokens, request_.placement).has_value(); });
  }

  std::string remedies(int context) const {
    std::vector<std::string> ways;
    if (const int shorter = longest_fitting(context); shorter > 0)
      ways.push_back(fmt::format("-c {}", shorter));
    std::string both;
    for (const auto& [name, bits] : kQuantizations) {
      const double factor = bits / model_.costs().bits_per_weight;
      if (factor > 0.95) continue;
      const ModelCosts smaller = model_.costs().requantized(factor);
      const int tokens = Planner(smaller, search_, request_).longest_fitting(context);
      if (tokens == context) {
        ways.push_back(fmt::format("a {} file of the model", name));
        break;
      }
      if (tokens > 0 && both.empty())
        both = fmt::format("a {} file of the model and -c {}", name, tokens);
    }
    if (ways.empty() && both.empty())
      return "no context or quantization would do, so add a worker or take a smaller model";
    if (ways.empty()) ways.push_back(both);
    return fmt::format("it would fit with {}", fmt::join(ways, ", or with "));
  }

  CostModel model_;
  const CutSearch& search_;
  const PlanRequest& request_;
};

/// With `explains` it throws instead of giving nothing, which takes many more searches.
std::optional<Plan> find_plan(const ModelCosts& costs, const CutRules& rules, PlanRequest request,
                              bool explains) {
  CutSearch::check_counts(rules.layers, static_cast<int>(request.machines.size()) - 1,
                          request.split);
  even_out_twins(request.machines);
  share_gpus(request.machines);
  const CutSearch search(rules);
  const Planner planner(costs, search, request);
  const int context =
      request.context > 0 ? request.context : std::min(kLeastContext, request.longest_context);
  std::optional<Plan> plan = planner.best(context, request.placement);
  if (!plan && explains) planner.explain_shortfall(context);
  if (!plan) return std::nullopt;
  if (request.context == 0) plan = planner.with_default_context(*plan);
  if (request.split.empty()) planner.add_notes(*plan);
  return plan;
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
