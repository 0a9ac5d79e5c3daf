#include "head/pipeline_status.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/text.h"

namespace baton {
namespace {

constexpr double kFadeSeconds = 4;

std::string describe_offload(const Fit& fit, std::span<const Gpu> gpus) {
  if (fit.gpu_bytes() == 0) return "";
  std::string text = "; ";
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    text +=
        fmt::format("{} on {}, ", format_bytes(std::llround(fit.bytes_by_gpu[i])), gpus[i].name);
  }
  return text + "with " + fit.offload.as_flags();
}

}  // namespace

double PipelineStatus::Totals::share_at(Clock::time_point now) const {
  return share * std::exp(-in_seconds(now - updated) / kFadeSeconds);
}

void PipelineStatus::begin_epoch(const Layout& layout, const std::vector<WorkerStage>& workers) {
  const bool uses_all = layout.plan.stages.size() == layout.machines.size();
  for (const std::string& note : layout.plan.notes)
    log::write(uses_all ? log::Level::kInfo : log::Level::kWarning, note);
  const std::scoped_lock lock(mutex_);
  added_delay_ = layout.link.delay;
  stages_.clear();
  addresses_.clear();
  places_.clear();
  for (std::size_t i = 0, place = 0; i < layout.plan.stages.size(); ++i) {
    const Machine& machine = layout.machines[layout.plan.stages[i].machine];
    const CheckedSlice& slice = layout.slices[i];
    stages_.push_back({machine.name, slice.layers.begin, slice.layers.end, "ready",
                       machine.capacity.description});
    const Fit& fit = layout.plan.stages[i].fit;
    const Capacity& offered = machine.capacity;
    stages_.back().memory_bytes =
        static_cast<std::uint64_t>(fit.ram_bytes + (offered.gpu_shares_ram ? 0 : fit.gpu_bytes()));
    stages_.back().memory_limit_bytes = offered.ram_bytes + offered.separate_gpu_bytes();
    addresses_.push_back(i < workers.size() ? workers[i].worker.session->address() : Address());
    places_.push_back(layout.plan.leads(i) ? place++ : place);
    log::info("{} has {}layers [{}, {}), {}, on {}{}", machine.name,
              slice.division ? "a share of " : "", slice.layers.begin, slice.layers.end,
              format_bytes(slice.bytes.size()), machine.capacity.description,
              describe_offload(fit, offered.gpus));
  }
  note_relays(workers);
  if (++epoch_ > 1) log::info("the ring of epoch {} is ready", epoch_);
}

void PipelineStatus::note_relays(const std::vector<WorkerStage>& workers) {
  for (std::size_t i = 0; i + 1 < workers.size(); ++i) {
    if (!std::exchange(stages_[i].is_relayed, workers[i].is_relayed) && workers[i].is_relayed) {
      log::warning("{} cannot reach {}, so the head relays", workers[i].worker.name,
                   std::ranges::find(std::span(workers).subspan(i + 1), true, &WorkerStage::leads)
                       ->worker.name);
    }
  }
}

void PipelineStatus::end_epoch(std::string_view lost) {
  const std::scoped_lock lock(mutex_);
  if (!lost.empty()) ++losses_;
  for (StageStatus& stage : stages_) stage.state = stage.address == lost ? "lost" : "stopped";
}

void PipelineStatus::count_mending(const std::vector<WorkerStage>& workers) {
  log::info("a link broke and is mended; the ring goes on where it was");
  const std::scoped_lock lock(mutex_);
  ++mendings_;
  note_relays(workers);
}

void PipelineStatus::count_bytes(const Peer& worker, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  totals_[worker.session->address()].bytes += bytes;
}

void PipelineStatus::count_step(const Step& step) {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (std::size_t i = 0; i < places_.size() && places_[i] < step.times.size(); ++i) {
    Totals& totals = totals_[addresses_[i]];
    const std::chrono::nanoseconds busy = step.times[places_[i]].ops + step.times[places_[i]].rows;
    totals.busy += busy;
    totals.share = totals.share_at(now) - std::expm1(-in_seconds(busy) / kFadeSeconds);
    totals.updated = now;
  }
}

void PipelineStatus::describe(const Membership& members, EngineStatus& status) const {
  const std::scoped_lock lock(mutex_);
  status.epoch = epoch_;
  status.links_mended = mendings_;
  status.stages_lost = losses_;
  status.stages = stages_;
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    const auto totals = totals_.find(addresses_[i]);
    if (totals == totals_.end()) continue;
    status.stages[i].bytes_received = totals->second.bytes;
    status.stages[i].busy_time = totals->second.busy;
    status.stages[i].busy_share = std::min(1.0, totals->second.share_at(Clock::now()));
  }
  const bool serves = stages_.back().state == "ready";
  for (const Peer& worker : members.present) {
    const bool is_leaving = worker.is_unlisted || worker.session->state().is_leaving;
    const auto place = std::ranges::find(addresses_, worker.session->address());
    const bool is_stage = serves && place != addresses_.end();
    if (const std::optional<Clock::duration> trip = worker.session->state().round_trip;
        trip && is_stage)
      status.stages[place - addresses_.begin()].link_time = (*trip / 2) + added_delay_;
    status.workers.push_back({worker.name, is_leaving ? "leaving"
                                           : is_stage ? "serving"
                                                      : "spare"});
    if (worker.is_unsteady && !is_stage)
      status.workers.back().problem = "it keeps coming and going, and must stay a while first";
  }
  for (const MissingWorker& worker : members.missing)
    status.workers.push_back({worker.name, "missing", worker.why.reason});
}

}  // namespace baton
