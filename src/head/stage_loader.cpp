#include "head/stage_loader.h"

#include <exception>
#include <mutex>
#include <ranges>
#include <thread>

#include "base/machine.h"
#include "base/memory.h"
#include "head/digest_memo.h"
#include "head/memory_ceilings.h"
#include "llama/versions.h"
#include "rpc/dialer.h"
#include "stage/groups/member_stage.h"

namespace baton {

std::unique_ptr<Stage> load_llama_stage(const ModelFile& model, const Layout& layout,
                                        const ComputeOptions& compute) {
  const CheckedSlice& slice = layout.slices.back();
  return_freed_memory();
  return model.naming([&] {
    return load_stage(slice.bytes, slice.cuts, slice.division, layout.limits.stage, compute, &model,
                      layout.limits.predicts);
  });
}

std::optional<std::vector<WorkerStage>> StageLoader::load(
    OwnSlice& own, const StageFactory& make_stage,
    const std::vector<std::uint64_t>& earlier_tickets) {
  std::vector<WorkerStage> workers;
  for (const Peer& worker : layout_.planned_workers()) {
    workers.push_back(
        {.worker = worker, .ticket = draw_number(), .leads = layout_.plan.leads(workers.size())});
  }
  const auto load_own = [&] {
    const LayerRange layers = layout_.slices.back().layers;
    const Offload offload = offload_of(workers.size());
    const std::vector<Share>& shares = layout_.plan.groups.back().shares;
    if (own.stage && own.layers == layers && own.offload == offload && own.shares == shares) {
      if (!own.has_kept_cache) own.stage->clear();
      return;
    }
    own = {layers, offload, shares};
    own.stage = make_stage(model_, layout_, offload.applied_to(options_.compute));
  };
  return load_all(workers, earlier_tickets, load_own) ? std::optional(workers) : std::nullopt;
}

bool StageLoader::prefetch() {
  std::vector<WorkerStage> workers;
  for (const Peer& worker : layout_.planned_workers()) workers.push_back({worker});
  return load_all(workers, {}, [] {});
}

void StageLoader::tell(const Progress& progress) const {
  if (options_.on_progress) options_.on_progress(progress);
}

/// False if the loading is cancelled. Throws `WorkerLost`.
bool StageLoader::may_go_on(const std::vector<WorkerStage>& workers) const {
  if (hooks_.is_cancelled()) return false;
  for (const WorkerStage& stage : workers) stage.worker.session->check_connected();
  return true;
}

/// libllama counts prediction layers too, which the plan keeps with the output layer.
Offload StageLoader::offload_of(std::size_t stage) const {
  const PlannedStage& planned = layout_.plan.stages[stage];
  const int extra = layout_.slices[stage].layers.size() - planned.layers.size();
  Offload offload = planned.fit.offload;
  const auto counts = std::views::reverse(offload.layers_by_gpu);
  const auto last = std::ranges::find_if(counts, [](int count) { return count > 0; });
  if (last != counts.end()) *last += extra;
  return offload;
}

bool StageLoader::load_all(std::vector<WorkerStage>& workers,
                           const std::vector<std::uint64_t>& earlier_tickets,
                           const std::function<void()>& load_own) {
  std::vector<const CompositeSource*> slices(workers.size());
  for (std::size_t i = 0; i < workers.size(); ++i) slices[i] = &layout_.slices[i].bytes;
  const auto on_hashed = [&](const Progress& progress) {
    tell(progress);
    return may_go_on(workers);
  };
  const std::optional<std::vector<Manifest>> manifests =
      workers.empty() ? std::vector<Manifest>()
                      : DigestMemo(cache_dir_or_default(options_.model.cache_dir))
                            .list(model_, slices, on_hashed);
  if (!manifests) return false;
  tell({"Loading the model"});

  std::mutex mutex;
  std::condition_variable finished;
  std::exception_ptr first_error;
  std::vector<bool> is_busy(workers.size() + 1, true);
  Progress transfer{"Sending layers to the workers"};
  const auto load_worker = [&](std::size_t i) {
    const CheckedSlice& slice = layout_.slices[i];
    workers[i].has_kept_cache = workers[i].worker.session->load(
        {slice.layers, (*manifests)[i], slice.cuts, layout_.limits.stage, offload_of(i),
         layout_.link, model_.main_layers(), slice.fingerprint, std::string(llama_build()),
         slice.division ? std::vector<std::uint64_t>() : earlier_tickets, slice.division},
        workers[i].ticket, slice.bytes, [&](std::uint64_t wanted, std::uint64_t sent) {
          const std::scoped_lock lock(mutex);
          hooks_.on_sent(workers[i].worker, sent);
          transfer.total_bytes += wanted;
          transfer.done_bytes += sent;
          tell(transfer);
        });
  };
  const auto load_one = [&](std::size_t i) {
    std::exception_ptr error;
    try {
      i < workers.size() ? load_worker(i) : load_own();
    } catch (const OutOfMemory& lack) {
      const std::string who =
          i < workers.size() ? "the worker " + workers[i].worker.name : "the head";
      error = std::make_exception_ptr(StageOutOfMemory(
          {fmt::format("{} cannot hold its share: {}", who, lack.what()), lack.on_gpu}, i));
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    if (!first_error) first_error = error;
    // The worker may be waiting for a piece that the head could not read.
    is_busy[i] = error != nullptr;
    finished.notify_one();
  };
  std::vector<std::jthread> loaders;
  for (std::size_t i = 0; i <= workers.size(); ++i) loaders.emplace_back(load_one, i);

  std::unique_lock lock(mutex);
  bool is_cancelled = false;
  while (!first_error && !is_cancelled && std::ranges::count(is_busy, true) > 0) {
    finished.wait_for(lock, std::chrono::milliseconds(20));
    try {
      is_cancelled = !may_go_on(workers);
    } catch (const WorkerLost&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  for (std::size_t i = 0; i < workers.size(); ++i) {
    if (is_busy[i]) workers[i].worker.session->hang_up();
  }
  lock.unlock();
  loaders.clear();
  if (first_error && !is_cancelled) std::rethrow_exception(first_error);
  return !is_cancelled;
}

}  // namespace baton
