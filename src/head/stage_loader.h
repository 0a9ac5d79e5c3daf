#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "head/layout.h"
#include "head/ring.h"
#include "rpc/pieces.h"
#include "stage/device.h"
#include "stage/stage.h"

namespace baton {

/// The head's own stage between epochs, and what it was loaded as.
struct OwnSlice {
  LayerRange layers;
  Offload offload;
  std::unique_ptr<Stage> stage;
};

/// Gets a layout's layers to its stages, all at once. If one stage fails, the others are called
/// off and its error is thrown.
class StageLoader {
 public:
  struct Hooks {
    ProgressCallback on_progress;
    /// That many bytes have gone to the worker.
    std::function<void(const Peer&, std::uint64_t)> on_sent;
    /// It is asked every so often. True calls everything off, with a `WorkerLost`.
    std::function<bool()> is_needless;
  };

  /// The first three must outlive it.
  StageLoader(const ModelFile& model, const EngineOptions& options, const Layout& layout,
              Hooks hooks);

  /// A stage that already holds its slice, as `own` may, only empties its KV cache.
  std::vector<WorkerStage> load(OwnSlice& own);
  /// Only fills the workers' layer caches, which disturbs no ring.
  void prefetch();

 private:
  void tell(const Progress& progress) const;
  void check_needed() const;
  Offload offload_of(std::size_t stage) const;
  void load_own(OwnSlice& own) const;
  void load_all(const std::vector<WorkerStage>& seats, OwnSlice* own);

  const ModelFile& model_;
  const EngineOptions& options_;
  const Layout& layout_;
  const Hooks hooks_;
  /// Without tickets.
  std::vector<WorkerStage> seats_;
};

}  // namespace baton
