#include "head/placer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "placement/footprint.h"
#include "placement/model_limits.h"
#include "schedule/scheduler.h"
#include "stage/device.h"

namespace baton {
namespace {

/// Processes on one machine were each offered what was free when they came, which is less once
/// the others hold their layers.
void even_out_shared_memory(std::vector<Machine>& machines) {
  for (Machine& machine : machines) {
    Capacity& own = machine.capacity;
    for (const Machine& other : machines) {
      if (!own.ram_id.empty() && own.ram_id == other.capacity.ram_id)
        own.ram_bytes = std::max(own.ram_bytes, other.capacity.ram_bytes);
      for (Gpu& gpu : own.gpus) {
        const auto same = std::ranges::find(other.capacity.gpus, gpu.id, &Gpu::id);
        if (!gpu.id.empty() && same != other.capacity.gpus.end())
          gpu.bytes = std::max(gpu.bytes, same->bytes);
      }
    }
  }
}

}  // namespace

Placer::Placer(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
               bool afresh, const Sharing* sharing)
    : model_(model),
      options_(options),
      afresh_(afresh),
      sharing_(sharing),
      limits_(choose_limits(model, options)),
      checker_(model, limits_.stage.step_rows),
      rules_(rules_of(model, checker_)),
      meter_(options, afresh, unreachable_) {
  check_layout(sharing != nullptr);

  // A step is one message.
  const int widest = std::ranges::max(cut_widths(Anatomy::kTypicalCells));
  limits_.stage.step_rows =
      std::min(limits_.stage.step_rows,
               std::max(1, Step::kMaxBytes / 2 / static_cast<int>(sizeof(float)) / widest));
  const int sampled_rows = std::min(limits_.stage.step_rows, options.parallel + kMostExtraSamples);
  if (model.kind() == ModelKind::kDecoder) limits_.stage.sampled_rows = sampled_rows;
  costs_ = model.naming([&] {
    return measure_footprint(
        model, {limits_.stage, sampled_rows, cut_widths(Anatomy::kTypicalCells), limits_.predicts,
                draft, options.images});
  });
  own_ = sharing != nullptr ? sharing->memory->head : find_capacity(options.compute);
  if (sharing != nullptr && options.workers_laid_out() == 0) {
    fixed_context_ =
        context_if_small(costs_, rules_, request_for({{"head", own_}}, false)).value_or(0);
    runs_alone_ = fixed_context_ > 0;
  }
}

/// A bad split or group is refused before any worker is waited for.
void Placer::check_layout(bool is_shared) {
  // A name may stand for as many workers as are needed.
  const bool has_names =
      options_.join_server || std::ranges::any_of(options_.workers, [](const std::string& text) {
        return !Address::parse(text).is_numeric();
      });
  const std::size_t needed = options_.workers_laid_out();
  const std::size_t workers = std::max(options_.workers.size(), has_names ? needed : 0);
  const std::vector<std::vector<double>>& groups = options_.groups;
  if (!groups.empty() && workers != needed) {
    fail(ErrorKind::kInvalidArgument,
         "--groups needs a share for each of the {} workers and for the head, but has {}", workers,
         needed + 1);
  }
  if (!groups.empty()) check_cuts_between(groups, options_.split);
  // Workers that are there for several models may well be too many for a small one.
  if (!is_shared || needed > 0) {
    CutSearch::check_counts(rules_.layers,
                            static_cast<int>(groups.empty() ? workers : groups.size() - 1),
                            options_.split);
  }
  if (!options_.split.empty()) CutSearch(rules_).follow(options_.split);
  if (groups.empty() || groups.size() == needed + 1) return;
  if (const std::optional<std::string> reason = divider_.objection())
    throw DivisionRefused(*reason);
}

PlanRequest Placer::request_for(std::vector<Machine> machines, bool is_given) {
  const int longest = longest_context(model_);
  return {std::move(machines),
          options_.placement,
          is_given ? options_.split : std::vector<int>(),
          fixed_context_ > 0 ? fixed_context_ : options_.context_tokens,
          sharing_ != nullptr ? std::min(longest, kLongestSharedContext) : longest,
          options_.parallel,
          is_given ? options_.groups : std::vector<std::vector<double>>(),
          {[this] { return divider_.objection(); },
           [this](std::span<const double> parts) { return divider_.estimate_shares(parts); }},
          afresh_};
}

std::optional<Plan> Placer::try_requantized(double factor) {
  return try_plan(costs_.requantized(factor), rules_, request_for(machines_, true));
}

void Placer::conclude(bool is_loaded) {
  if (sharing_ == nullptr) return;
  const std::scoped_lock lock(sharing_->memory->mutex);
  if (is_loaded) {
    sharing_->memory->ledger.settle(sharing_->model);
  } else {
    sharing_->memory->ledger.withdraw(sharing_->model);
  }
}

void Placer::plan_less(const Layout& layout, const StageOutOfMemory& failure) {
  std::vector<Machine> beside_others = layout.machines;
  if (sharing_ != nullptr) {
    const std::scoped_lock lock(sharing_->memory->mutex);
    beside_others = sharing_->memory->ledger.rest_of(layout.machines, {sharing_->model});
  }
  const PlannedStage& stage = layout.plan.stages.at(failure.stage);
  ceilings_.lower(layout, stage, beside_others[stage.machine].capacity, failure.on_gpu);
  log::warning("{}; planning again with less", failure.what());
}

std::uint64_t Placer::room_changes() const {
  return sharing_ != nullptr ? sharing_->memory->changes.load() : 0;
}

/// With no workers the cuts are not looked for, and count as 0.
std::vector<int> Placer::cut_widths(int cells) {
  std::vector<int> widths(rules_.layers);
  for (int layer = 0; layer < (options_.may_have_workers() ? rules_.layers : 1); ++layer)
    widths[layer] = checker_.width_before(layer, cells);
  return widths;
}

Layout Placer::place(std::vector<Peer> workers, Eviction eviction) {
  if (runs_alone_) workers.clear();
  if (const std::size_t needed = options_.workers_laid_out();
      needed > 0 && workers.size() >= needed) {
    try {
      return lay_out({workers.data(), workers.data() + needed}, true, eviction);
    } catch (const WorkerLost&) {
      throw;
    } catch (const Error&) {
      if (fixed_context_ == 0) throw;
    }
  }
  workers.resize(std::min<std::size_t>(workers.size(), rules_.layers - 1));
  try {
    return lay_out(workers, false, eviction);
  } catch (const DivisionRefused& refusal) {
    // The checker now objects to every group.
    log::warning("{}", refusal.what());
    return lay_out(std::move(workers), false, eviction);
  }
}

void Placer::add_slices(Layout& layout) {
  for (const Group& group : layout.plan.groups) {
    const LayerRange layers = layout.plan.stages[layout.slices.size()].layers;
    if (group.shares.empty()) {
      layout.slices.push_back(checker_.slice(layers, limits_.predicts));
      continue;
    }
    for (const std::size_t member : group.machines) {
      if (member == layout.workers.size() || layout.machines[member].in_group) continue;
      fail(ErrorKind::kUnavailable, "the worker {} {}", layout.machines[member].name,
           kWhyInNoGroup);
    }
    if (const std::string parts = describe_parts(model_, group.shares.front()).repeated;
        !parts.empty()) {
      layout.plan.notes.push_back(fmt::format("in layers [{}, {}), every member repeats {}",
                                              layers.begin, layers.end, parts));
    }
    std::ranges::move(divider_.slices(layers, group.shares, limits_.predicts),
                      std::back_inserter(layout.slices));
  }
}

Layout Placer::lay_out(std::vector<Peer> workers, bool is_given, Eviction eviction) {
  Layout layout{limits_, {options_.link_delay, options_.link_megabits_per_second * 1e6 / 8}};
  layout.workers = std::move(workers);
  for (const Peer& worker : layout.workers)
    layout.machines.push_back({worker.name, worker.session->greeting().capacity});
  layout.machines.push_back({"head", own_});
  // Where cuts were given by hand nobody has been measured, and a recovery has no time for it.
  const bool has_no_cuts_to_find =
      !options_.split.empty() || (is_given && options_.groups.size() == 1);
  if (afresh_ || (!layout.workers.empty() && !has_no_cuts_to_find)) {
    meter_.measure(layout);
  } else {
    meter_.measure_links(layout, limits_.stage.stores && fixed_context_ == 0);
  }
  even_out_shared_memory(layout.machines);
  ceilings_.apply(layout);
  machines_ = layout.machines;

  const PlanRequest request = request_for(layout.machines, is_given);
  layout.plan = sharing_ != nullptr
                    ? plan_beside_others(costs_, rules_, request, *sharing_, eviction)
                    : make_plan(costs_, rules_, request);
  layout.limits.stage.context_tokens = layout.limits.kv_pool.cells = layout.plan.context;
  if (layout.plan.stages.size() == 1) layout.link = {};
  add_slices(layout);
  layout.limits.offload = layout.plan.stages.back().fit.offload;
  const int image_width = options_.images.projector.empty() ? 0 : model_.media_width();
  layout.limits.widest_row = std::ranges::max(cut_widths(layout.plan.context)) + image_width;
  return layout;
}

}  // namespace baton
