#include "head/placer.h"

#include <algorithm>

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
  // A bad split is refused before any worker is waited for. A name may stand for as many workers as
  // the split needs.
  const bool has_names =
      options.join_server || std::ranges::any_of(options.workers, [](const std::string& text) {
        return !Address::parse(text).is_numeric();
      });
  const std::size_t workers =
      std::max(options.workers.size(), has_names ? options.split.size() : 0);
  // Workers that are there for several models may well be too many for a small one.
  if (sharing == nullptr || !options.split.empty())
    CutSearch::check_counts(rules_.layers, static_cast<int>(workers), options.split);
  if (!options.split.empty()) CutSearch(rules_).follow(options.split);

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
  if (sharing != nullptr && options.split.empty()) {
    fixed_context_ =
        context_if_small(costs_, rules_, request_for({{"head", own_}}, {})).value_or(0);
    runs_alone_ = fixed_context_ > 0;
  }
}

PlanRequest Placer::request_for(std::vector<Machine> machines, std::vector<int> split) const {
  const int longest = longest_context(model_);
  return {std::move(machines),
          options_.placement,
          std::move(split),
          fixed_context_ > 0 ? fixed_context_ : options_.context_tokens,
          sharing_ != nullptr ? std::min(longest, kLongestSharedContext) : longest,
          options_.parallel};
}

std::optional<Plan> Placer::try_requantized(double factor) const {
  return try_plan(costs_.requantized(factor), rules_, request_for(machines_, options_.split));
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
  if (!options_.split.empty() && workers.size() >= options_.split.size()) {
    try {
      return place({workers.begin(), workers.begin() + std::ssize(options_.split)}, options_.split,
                   eviction);
    } catch (const WorkerLost&) {
      throw;
    } catch (const Error&) {
      if (fixed_context_ == 0) throw;
    }
  }
  workers.resize(std::min<std::size_t>(workers.size(), rules_.layers - 1));
  return place(std::move(workers), {}, eviction);
}

Layout Placer::place(std::vector<Peer> workers, const std::vector<int>& split, Eviction eviction) {
  Layout layout{limits_, {options_.link_delay, options_.link_megabits_per_second * 1e6 / 8}};
  layout.workers = std::move(workers);
  for (const Peer& worker : layout.workers)
    layout.machines.push_back({worker.name, worker.session->greeting().capacity});
  layout.machines.push_back({"head", own_});
  // Where cuts were given by hand nobody has been measured, and a recovery has no time for it.
  if (afresh_ || (!layout.workers.empty() && options_.split.empty())) {
    meter_.measure(layout);
  } else if (limits_.stage.stores) {
    meter_.measure_links(layout, fixed_context_ == 0);
  }
  even_out_shared_memory(layout.machines);
  ceilings_.apply(layout);
  machines_ = layout.machines;

  const PlanRequest request = request_for(layout.machines, split);
  layout.plan = sharing_ != nullptr
                    ? plan_beside_others(costs_, rules_, request, *sharing_, eviction)
                    : make_plan(costs_, rules_, request);
  layout.limits.stage.context_tokens = layout.limits.kv_pool.cells = layout.plan.context;
  if (layout.plan.stages.size() == 1) layout.link = {};
  for (const PlannedStage& stage : layout.plan.stages)
    layout.slices.push_back(checker_.slice(stage.layers, limits_.predicts));
  layout.limits.offload = layout.plan.stages.back().fit.offload;
  const int image_width = options_.images.projector.empty() ? 0 : model_.media_width();
  layout.limits.widest_row = std::ranges::max(cut_widths(layout.plan.context)) + image_width;
  return layout;
}

}  // namespace baton
