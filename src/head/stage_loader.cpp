#include "head/stage_loader.h"

#include <exception>
#include <mutex>
#include <thread>

#include "base/machine.h"
#include "base/memory.h"
#include "llama/versions.h"

namespace baton {

StageLoader::StageLoader(const ModelFile& model, const EngineOptions& options, const Layout& layout,
                         Hooks hooks)
    : model_(model), options_(options), layout_(layout), hooks_(std::move(hooks)) {
  for (const PlannedStage& stage : layout.plan.stages) {
    if (stage.machine < layout.workers.size()) seats_.push_back({layout.workers[stage.machine]});
  }
}

std::vector<WorkerStage> StageLoader::load(OwnSlice& own) {
  std::vector<WorkerStage> seats = seats_;
  for (WorkerStage& seat : seats) seat.ticket = draw_number();
  load_all(seats, &own);
  return seats;
}

void StageLoader::prefetch() { load_all(seats_, nullptr); }

void StageLoader::tell(const Progress& progress) const {
  if (hooks_.on_progress) hooks_.on_progress(progress);
}

void StageLoader::check_needed() const {
  if (hooks_.is_needless()) throw WorkerLost("the loading was called off", {});
}

/// libllama counts prediction layers too, which the plan keeps with the output layer.
Offload StageLoader::offload_of(std::size_t stage) const {
  const PlannedStage& planned = layout_.plan.stages[stage];
  const int extra = layout_.slices[stage].layers.size() - planned.layers.size();
  return {planned.fit.gpu_layers + (planned.fit.gpu_layers > 0 ? extra : 0),
          planned.fit.cpu_expert_layers};
}

void StageLoader::load_own(OwnSlice& own) const {
  const CheckedSlice& slice = layout_.slices.back();
  const Offload offload = offload_of(seats_.size());
  if (own.stage && own.layers == slice.layers && own.offload == offload) return own.stage->clear();
  own = {slice.layers, offload};
  return_freed_memory();
  own.stage = model_.naming([&] {
    return std::make_unique<Stage>(slice.bytes, slice.cuts, layout_.limits,
                                   offload.applied_to(options_.compute), &model_, layout_.predicts);
  });
}

void StageLoader::load_all(const std::vector<WorkerStage>& seats, OwnSlice* own) {
  std::vector<const CompositeSource*> slices(seats.size());
  for (std::size_t i = 0; i < seats.size(); ++i) slices[i] = &layout_.slices[i].bytes;
  const auto on_hashed = [&](const Progress& progress) {
    check_needed();
    tell(progress);
  };
  const std::vector<Manifest> manifests =
      seats.empty() ? std::vector<Manifest>()
                    : DigestMemo(cache_dir_or_default(options_.model.cache_dir))
                          .list(model_, slices, on_hashed);
  tell({"Loading the model"});

  std::mutex mutex;
  std::condition_variable finished;
  std::exception_ptr first_error;
  std::vector<bool> is_busy(seats.size() + 1, true);
  Progress transfer{"Sending layers to the workers"};
  const auto load_worker = [&](std::size_t i) {
    const CheckedSlice& slice = layout_.slices[i];
    seats[i].worker.session->load(
        {slice.layers, manifests[i], slice.cuts, layout_.limits, offload_of(i), layout_.link,
         model_.main_layers(), slice.fingerprint, std::string(llama_build())},
        seats[i].ticket, slice.bytes, [&](std::uint64_t wanted, std::uint64_t sent) {
          const std::scoped_lock lock(mutex);
          hooks_.on_sent(seats[i].worker, sent);
          transfer.total_bytes += wanted;
          transfer.done_bytes += sent;
          tell(transfer);
        });
  };
  const auto load_stage = [&](std::size_t i) {
    std::exception_ptr error;
    try {
      if (i < seats.size()) load_worker(i);
      if (i == seats.size() && own != nullptr) load_own(*own);
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    if (!first_error) first_error = error;
    // It may be waiting for a piece that the head could not read.
    is_busy[i] = error != nullptr;
    finished.notify_one();
  };
  std::vector<std::jthread> loaders;
  for (std::size_t i = 0; i <= seats.size(); ++i) loaders.emplace_back(load_stage, i);

  std::unique_lock lock(mutex);
  while (!first_error && std::ranges::count(is_busy, true) > 0) {
    finished.wait_for(lock, std::chrono::milliseconds(20));
    try {
      check_needed();
    } catch (const WorkerLost&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  for (std::size_t i = 0; i < seats.size(); ++i) {
    if (is_busy[i]) seats[i].worker.session->hang_up();
  }
  lock.unlock();
  loaders.clear();
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace baton
