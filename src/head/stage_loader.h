#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "head/layout.h"
#include "head/ring.h"
#include "stage/device.h"

namespace baton {

/// The head's own stage between epochs, and what it was loaded as.
struct OwnSlice {
  LayerRange layers;
  Offload offload;
  /// Those of its group. Empty if it is in none.
  std::vector<Share> shares;
  std::unique_ptr<Stage> stage;
  /// The stage's KV cache is as the last epoch left it.
  bool has_kept_cache = false;
};

/// Loads the last of the layout's slices.
using StageFactory =
    std::function<std::unique_ptr<Stage>(const ModelFile&, const Layout&, const ComputeOptions&)>;
std::unique_ptr<Stage> load_llama_stage(const ModelFile& model, const Layout& layout,
                                        const ComputeOptions& compute);

/// Gets a layout's layers to its stages, all at once. If one stage fails or a worker is lost, the
/// others are called off and that error is thrown.
class StageLoader {
 public:
  struct Hooks {
    /// That many bytes have gone to the worker.
    std::function<void(const Peer&, std::uint64_t)> on_sent;
    /// Asked every so often.
    std::function<bool()> is_cancelled;
  };

  /// What is passed by reference must outlive the loader.
  StageLoader(const ModelFile& model, const EngineOptions& options, const Layout& layout,
              Hooks hooks)
      : model_(model), options_(options), layout_(layout), hooks_(std::move(hooks)) {}

  /// A stage that already holds its slice, as `own` may, does not load it again. It empties its KV
  /// cache, unless `own` says otherwise or it is a worker with one of the `earlier_tickets`
  /// and in no group.
  /// Nothing if the loading was cancelled.
  std::optional<std::vector<WorkerStage>> load(OwnSlice& own, const StageFactory& make_stage,
                                               const std::vector<std::uint64_t>& earlier_tickets);
  /// Only fills the workers' layer caches, which disturbs no ring. False if cancelled.
  bool prefetch();

 private:
  void tell(const Progress& progress) const;
  bool may_go_on(const std::vector<WorkerStage>& workers) const;
  Offload offload_of(std::size_t stage) const;
  bool load_all(std::vector<WorkerStage>& workers,
                const std::vector<std::uint64_t>& earlier_tickets,
                const std::function<void()>& load_own);

  const ModelFile& model_;
  const EngineOptions& options_;
  const Layout& layout_;
  const Hooks hooks_;
};

}  // namespace baton
