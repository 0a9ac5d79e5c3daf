#include "placement/ring_planner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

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

double typical_seconds(const GroupCosts& stage, std::span<const Fit> fits) {
  return stage.step_seconds(fits, kTypicalRows, kTypicalRows / 2, false);
}

double missing_bytes(std::span<const Fit> fits) {
  double bytes = 0;
  for (const Fit& fit : fits) bytes += fit.missing_bytes;
  return bytes;
}

}  // namespace

RingPlanner::RingPlanner(const ModelCosts& costs, const CutSearch& search,
                         const PlanRequest& request, Grouping grouping)
    : costs_(costs), search_(search), request_(request), grouping_(std::move(grouping)) {
  for (const Group& group : grouping_) stages_.emplace_back(costs, request.machines, group);
}

std::optional<Plan> RingPlanner::best(int context, Placement placement) const {
  // The sum of high powers is close to the largest, and also evens out the other stages.
  constexpr double kPower = 32;
  const bool is_balanced = placement == Placement::kBalanced;
  const auto spares = is_balanced ? Spares::kIfNeeded : Spares::kFree;
  const std::optional<Ranges> ranges = search(spares, [&](int index, LayerRange range) {
    const GroupCosts& stage = stages_[index];
    const std::vector<Fit> fits = stage.fits(range, context);
    if (missing_bytes(fits) > 0) return CutSearch::kNever;
    if (is_balanced) return std::pow(typical_seconds(stage, fits), kPower);
    const bool is_alone = range.size() == layers();
    return stage.step_seconds(fits, 1, 1, true) +
           (is_alone ? 0 : link_seconds(stage.leader().from_previous, range, 1));
  });
  return ranges ? if_it_fits(lay_out(*ranges, context)) : std::nullopt;
}

Plan RingPlanner::with_default_context(const Plan& least) const {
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

void RingPlanner::explain_shortfall(int context) const {
  const std::optional<Ranges> ranges = search(Spares::kFree, [&](int stage, LayerRange range) {
    return missing_bytes(stages_[stage].fits(range, context));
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

Ranges RingPlanner::whole() const {
  Ranges ranges(stages());
  ranges.back().end = layers();
  return ranges;
}

std::optional<Ranges> RingPlanner::search(Spares spares, const CutSearch::Cost& cost) const {
  if (!request_.split.empty()) return search_.follow(request_.split);
  return search_.best(stages(), request_.groups.empty() ? spares : Spares::kNone, cost);
}

Ranges RingPlanner::ranges_of(const Plan& plan) const {
  Ranges ranges(stages());
  for (const PlannedStage& stage : plan.stages) {
    const auto led = std::ranges::find(grouping_, stage.machine,
                                       [](const Group& group) { return group.machines.back(); });
    if (led != grouping_.end()) ranges[led - grouping_.begin()] = stage.layers;
  }
  return ranges;
}

/// How long the rows keep the link busy.
double RingPlanner::wire_seconds(const LinkSpeed& link, LayerRange into, double rows) const {
  return rows * costs_.row_bytes[into.begin] / link.bytes_per_second;
}

double RingPlanner::link_seconds(const LinkSpeed& link, LayerRange into, double rows) const {
  // A link is timed while gRPC is in the processor's caches, from which a step's weights push it.
  constexpr double kHandOverSeconds = 7e-4;
  return kHandOverSeconds + link.seconds + wire_seconds(link, into, rows);
}

double RingPlanner::objective(const Plan& plan) const {
  if (request_.placement == Placement::kLatency) return 1 / plan.one_client;
  double slowest = 0;
  for (int i = 0; const LayerRange range : ranges_of(plan)) {
    const GroupCosts& stage = stages_[i++];
    if (range.size() > 0)
      slowest = std::max(slowest, typical_seconds(stage, stage.fits(range, plan.context)));
  }
  return slowest;
}

/// The clients form a batch for each stage, and the batches follow one another round the ring.
double RingPlanner::tokens_per_second(const Ranges& ranges, int context, int clients) const {
  const auto used = std::ssize(ranges) - std::ranges::count(ranges, 0, &LayerRange::size);
  const double batches = std::min<double>(clients, static_cast<double>(used));
  const double rows = clients / batches;
  double trip = 0;
  double slowest = 0;
  const Machine* before = &request_.machines.back();
  for (int i = 0; i < stages(); ++i) {
    if (ranges[i].size() == 0) continue;
    const Machine& machine = stages_[i].leader();
    const double seconds =
        stages_[i].step_seconds(stages_[i].fits(ranges[i], context), rows, rows, true);
    trip += seconds;
    slowest = std::max(slowest, seconds);
    if (used == 1) break;
    const LinkSpeed& link = i + 1 == stages()        ? before->from_head
                            : before + 1 == &machine ? machine.from_previous
                                                     : machine.from_head;
    trip += link_seconds(link, ranges[i], rows);
    slowest = std::max(slowest, wire_seconds(link, ranges[i], rows));
    before = &machine;
  }
  return clients / std::max(trip, batches * slowest);
}

Plan RingPlanner::lay_out(const Ranges& ranges, int context) const {
  constexpr double kChunkRows = 256;
  Plan plan{.context = context};
  for (int i = 0; i < stages(); ++i) {
    if (ranges[i].size() == 0) continue;
    const std::vector<Fit> fits = stages_[i].fits(ranges[i], context);
    for (std::size_t member = 0; const std::size_t machine : grouping_[i].machines)
      plan.stages.push_back({machine, ranges[i], fits[member++]});
    plan.groups.push_back(grouping_[i]);
    plan.prompt_row_seconds = std::max(
        plan.prompt_row_seconds, stages_[i].step_seconds(fits, kChunkRows, 0, false) / kChunkRows);
  }
  plan.one_client = tokens_per_second(ranges, context, 1);
  plan.many_clients = tokens_per_second(ranges, context, request_.clients);
  return plan;
}

std::optional<Plan> RingPlanner::if_it_fits(Plan plan) const {
  return shortfalls(plan).empty() ? std::optional(std::move(plan)) : std::nullopt;
}

/// What is missing where. Stages that share their memory count together.
std::map<std::string, double> RingPlanner::shortfalls(const Plan& plan) const {
  struct Memory {
    std::vector<std::string> names;
    double offered = 0;
    double needed = 0;
    double missing = 0;
  };
  std::map<std::string, Memory> memories;
  for (const PlannedStage& stage : plan.stages) {
    const std::string& name = request_.machines[stage.machine].name;
    const Capacity& capacity = request_.machines[stage.machine].capacity;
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
int RingPlanner::longest_fitting(int most) const {
  return longest_that(0, most,
                      [&](int tokens) { return best(tokens, request_.placement).has_value(); });
}

std::string RingPlanner::remedies(int context) const {
  std::vector<std::string> ways;
  if (const int shorter = longest_fitting(context); shorter > 0)
    ways.push_back(fmt::format("-c {}", shorter));
  std::string both;
  for (const auto& [name, bits] : kQuantizations) {
    const double factor = bits / costs_.bits_per_weight;
    if (factor > 0.95) continue;
    const ModelCosts smaller = costs_.requantized(factor);
    const int tokens = RingPlanner(smaller, search_, request_, grouping_).longest_fitting(context);
    if (tokens == context) {
      ways.push_back(fmt::format("a {} file of the model", name));
      break;
    }
    if (tokens > 0 && both.empty())
      both = fmt::format("a {} file of the model and -c {}", name, tokens);
  }
  if (ways.empty() && both.empty() && !request_.groups.empty())
    return "no context or quantization would do with these --groups; the planner may find others";
  if (ways.empty() && both.empty())
    return "no context or quantization would do, so add a worker or take a smaller model";
  if (ways.empty()) ways.push_back(both);
  return fmt::format("it would fit with {}", fmt::join(ways, ", or with "));
}

}  // namespace baton
