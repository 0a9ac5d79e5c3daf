#include "cluster/layout.h"

#include <algorithm>
#include <random>

#include "base/fail.h"
#include "base/log.h"
#include "cluster/footprint.h"
#include "schedule/scheduler.h"
#include "schedule/sequences.h"
#include "stage/device.h"
#include "stage/speed.h"
#include "stage/survey.h"

namespace baton {
namespace {

bool uses_prediction_layer(const ModelFile& model, const EngineOptions& options) {
  const SpeculationMode mode = options.speculation.mode;
  // The layer needs a sequence id of its own.
  const bool can = can_predict(model) && options.parallel < StageLimits::kMaxSequences;
  if (mode == SpeculationMode::kMtp && !can) {
    fail(ErrorKind::kInvalidArgument,
         "--speculate mtp needs a qwen35 or qwen35moe model with one multi-token-prediction layer, "
         "and -np below {}; use --speculate auto",
         StageLimits::kMaxSequences);
  }
  return can && (mode == SpeculationMode::kMtp || mode == SpeculationMode::kAuto);
}

void set_limits(const ModelFile& model, const EngineOptions& options, Layout& layout) {
  // Stages feed row numbers as token ids, so a step has no more rows than there are tokens.
  // With no more rows than requests, those that decode would leave none for a new prompt.
  const int step_rows =
      std::min(std::max(options.step_tokens, options.parallel + 1), model.vocabulary_size());
  const Slice all(model, {0, model.layers()}, step_rows);
  const Survey whole = model.naming([&] { return survey_slice(all); });
  const bool guesses = options.speculation.mode != SpeculationMode::kOff;
  layout.pool = plan_sequences(
      {options.parallel, options.prefix_cache, guesses && !whole.can_truncate, whole.state_bytes,
       options.checkpoint_bytes, StageLimits::kMaxSequences - (layout.predicts ? 1 : 0)});
  layout.pool.can_truncate = whole.can_truncate;
  if (options.prefix_cache && layout.pool.idle_sequences == 0) {
    log::warning(
        "the prefix cache can keep nothing once a request ends; lower -np or raise "
        "--checkpoint-memory");
  }
  layout.limits = {options.context_tokens, layout.pool.sequences, step_rows, options.cache_type_k,
                   options.cache_type_v};
  if (options.workers.empty()) return;
  layout.link = {options.link_delay, options.link_megabits_per_second * 1e6 / 8};
}

void claim_workers(const EngineOptions& options, Layout& layout) {
  using namespace std::chrono_literals;
  for (const std::string& text : options.workers) {
    if (std::ranges::count(options.workers, text) > 1)
      fail(ErrorKind::kInvalidArgument, "the worker {} is listed twice", text);
  }
  std::random_device entropy;
  const std::uint64_t ring = std::uniform_int_distribution<std::uint64_t>(1)(entropy);
  const auto deadline = Clock::now() + options.worker_wait;
  for (const std::string& text : options.workers) {
    const Address address = Address::parse(text);
    const std::string name = address.to_string();
    RemoteStage& worker = *layout.workers.emplace_back(
        std::make_unique<RemoteStage>(address, ring, options.stage_timeout));
    while (!worker.wait_until_reachable(500ms)) {
      if (Clock::now() >= deadline) {
        fail(ErrorKind::kUnavailable,
             "cannot reach the worker {0} after {1:g} s; start it there with `baton worker "
             "--listen {0}`",
             name, std::chrono::duration<double>(options.worker_wait).count());
      }
      if (options.on_progress) {
        options.on_progress(
            {fmt::format("Waiting for the worker {}, which cannot be reached", name)});
      }
    }
    layout.machines.push_back({name, worker.greet()});
  }
  layout.machines.push_back({"head", find_capacity(options.compute)});
}

LinkSpeed slowed(LinkSpeed link, const LinkLimits& limits) {
  link.seconds += std::chrono::duration<double>(limits.delay).count();
  if (limits.bytes_per_second > 0)
    link.bytes_per_second = std::min(link.bytes_per_second, limits.bytes_per_second);
  return link;
}

/// One after another, since they may share a machine or a network.
void measure_machines(const EngineOptions& options, bool afresh, Layout& layout) {
  for (std::size_t i = 0; i < layout.workers.size(); ++i) {
    Machine& machine = layout.machines[i];
    machine.from_head = slowed(layout.workers[i]->measure_link(), layout.link);
    if (i == 0) machine.from_previous = machine.from_head;
    const bool is_last = i + 1 == layout.workers.size();
    const std::optional<LinkSpeed> onward = layout.workers[i]->measure(
        machine.capacity, afresh,
        is_last ? std::nullopt : std::optional(layout.workers[i + 1]->address()));
    layout.machines[i + 1].from_previous =
        onward ? slowed(*onward, layout.link) : machine.from_head;
  }
  measure_speeds(layout.machines.back().capacity, options.compute, options.model.cache_dir, afresh);
}

}  // namespace

CutRules rules_of(const ModelFile& model, CutChecker& checker) {
  return {
      model.main_layers(),
      [&](LayerRange range) { return model.naming([&] { return checker.is_plausible(range); }); },
      [&](LayerRange range) { return checker.objection(range); }};
}

Layout lay_out_ring(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
                    bool afresh) {
  Layout layout{.predicts = uses_prediction_layer(model, options)};
  set_limits(model, options, layout);
  CutChecker checker(model, layout.limits.step_rows);
  const CutRules rules = rules_of(model, checker);
  // Before anyone is waited for.
  CutSearch::check_counts(rules.layers, static_cast<int>(options.workers.size()), options.split);
  if (!options.split.empty()) CutSearch(rules).follow(options.split);

  const int sampled_rows = std::min(layout.limits.step_rows, options.parallel + kMostExtraSamples);
  const ModelCosts costs = model.naming([&] {
    return measure_footprint(
        model, {layout.limits, sampled_rows, options.workers.empty() || checker.ties_output(),
                layout.predicts, draft});
  });
  claim_workers(options, layout);
  if (afresh || (!options.workers.empty() && options.split.empty()))
    measure_machines(options, afresh, layout);

  layout.plan = make_plan(
      costs, rules,
      {layout.machines, options.placement, options.split, options.context_tokens,
       std::min(model.trained_context(), StageLimits::kMaxContextTokens), options.parallel});
  layout.limits.context_tokens = layout.pool.cells = layout.plan.context;
  for (const PlannedStage& stage : layout.plan.stages)
    layout.slices.push_back(checker.slice(stage.layers));
  return layout;
}

}  // namespace baton
