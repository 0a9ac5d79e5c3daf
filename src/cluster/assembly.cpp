#include "cluster/assembly.h"

#include <exception>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "cluster/layout.h"
#include "cluster/pieces.h"

namespace baton {
namespace {

std::string describe_offload(const PlannedStage& stage) {
  if (stage.fit.gpu_layers == 0) return "";
  return fmt::format("; {} on the GPU, with -ngl {} --n-cpu-moe {}",
                     format_bytes(static_cast<std::uint64_t>(stage.fit.gpu_bytes)),
                     stage.fit.gpu_layers, stage.fit.cpu_expert_layers);
}

class Assembler {
 public:
  Assembler(const ModelFile& model, const ModelFile* draft, const EngineOptions& options)
      : model_(model),
        options_(options),
        layout_(lay_out_ring(model, draft, options)),
        result_{layout_.limits, layout_.pool, layout_.link} {}

  Assembly run() {
    const bool uses_all = layout_.plan.stages.size() == layout_.machines.size();
    for (const std::string& note : layout_.plan.notes)
      log::write(uses_all ? log::Level::kInfo : log::Level::kWarning, note);
    for (const PlannedStage& stage : layout_.plan.stages) {
      const Machine& machine = layout_.machines[stage.machine];
      const LayerRange layers = layout_.slices[result_.statuses.size()].layers;
      result_.statuses.push_back(
          {machine.name, layers.begin, layers.end, "ready", machine.capacity.description});
      if (stage.machine < layout_.workers.size())
        result_.workers.push_back(std::move(layout_.workers[stage.machine]));
    }
    layout_.workers.clear();
    if (result_.workers.empty()) result_.link = {};

    load_all();
    std::optional<Address> next;
    for (std::size_t i = result_.workers.size(); i-- > 0;)
      result_.workers[i]->link(std::exchange(next, result_.workers[i]->address()));
    if (!result_.workers.empty()) result_.workers.front()->open_feed();

    for (std::size_t i = 0; i < result_.statuses.size(); ++i) {
      const StageStatus& stage = result_.statuses[i];
      log::info("{} has layers [{}, {}), {}, on {}{}", stage.address, stage.first_layer,
                stage.end_layer, format_bytes(layout_.slices[i].bytes.size()), stage.device,
                describe_offload(layout_.plan.stages[i]));
    }
    return std::move(result_);
  }

 private:
  void tell(const Progress& progress) const {
    if (options_.on_progress) options_.on_progress(progress);
  }

  /// libllama counts prediction layers too, which the plan keeps with the output layer.
  Offload offload_of(std::size_t stage) const {
    const PlannedStage& planned = layout_.plan.stages[stage];
    const int extra = layout_.slices[stage].layers.size() - planned.layers.size();
    return {planned.fit.gpu_layers + (planned.fit.gpu_layers > 0 ? extra : 0),
            planned.fit.cpu_expert_layers};
  }

  void load_head() {
    const CheckedSlice& slice = layout_.slices.back();
    result_.head = model_.naming([&] {
      return std::make_unique<Stage>(
          slice.bytes, slice.seams, result_.limits,
          offload_of(result_.workers.size()).applied_to(options_.compute),
          layout_.predicts ? &model_ : nullptr);
    });
  }

  std::vector<Manifest> list_pieces() const {
    DigestMemo memo(cache_dir_or_default(options_.model.cache_dir));
    std::vector<const Patchwork*> slices;
    slices.reserve(result_.workers.size());
    for (std::size_t i = 0; i < result_.workers.size(); ++i)
      slices.push_back(&layout_.slices[i].bytes);
    return memo.list(model_, slices, options_.on_progress);
  }

  void load_all() {
    const std::size_t workers = result_.workers.size();
    const std::vector<Manifest> manifests = workers == 0 ? std::vector<Manifest>() : list_pieces();
    tell({"Loading the model"});

    std::mutex mutex;
    std::exception_ptr first_error;
    Progress transfer{"Sending layers to the workers"};
    const auto load = [&](std::size_t i) {
      const auto on_transfer = [&](std::uint64_t wanted, std::uint64_t sent) {
        const std::scoped_lock lock(mutex);
        result_.statuses[i].bytes_received += sent;
        transfer.total_bytes += wanted;
        transfer.done_bytes += sent;
        tell(transfer);
      };
      try {
        const CheckedSlice& slice = layout_.slices[i];
        i == workers ? load_head()
                     : result_.workers[i]->load({slice.layers, manifests[i], slice.seams,
                                                 result_.limits, offload_of(i), result_.link},
                                                slice.bytes, on_transfer);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!first_error) first_error = std::current_exception();
        for (const auto& worker : result_.workers) worker->cancel();
      }
    };
    {
      std::vector<std::jthread> loaders;
      loaders.reserve(workers + 1);
      for (std::size_t i = 0; i <= workers; ++i) loaders.emplace_back(load, i);
    }
    if (first_error) std::rethrow_exception(first_error);
  }

  const ModelFile& model_;
  const EngineOptions& options_;
  Layout layout_;
  Assembly result_;
};

}  // namespace

Assembly assemble(const ModelFile& model, const ModelFile* draft, const EngineOptions& options) {
  return Assembler(model, draft, options).run();
}

}  // namespace baton
