#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "baton/engine.h"
#include "head/layout.h"
#include "head/ring.h"

namespace baton {

/// What a pipeline tells the world about its stages and workers: in the status, and in the log.
/// For any thread.
class PipelineStatus {
 public:
  void begin_epoch(const Layout& layout, const std::vector<WorkerStage>& workers);
  /// `lost` is the name of the stage that was lost, if one did.
  void end_epoch(std::string_view lost);
  void count_mending(const std::vector<WorkerStage>& workers);
  void count_bytes(const Peer& worker, std::uint64_t bytes);
  void count_step(const Step& step);

  void describe(const Membership& members, EngineStatus& status) const;

 private:
  struct Totals {
    std::uint64_t bytes = 0;
    std::chrono::nanoseconds busy{};
    /// The busy share as it was at `updated`. It fades from then on.
    double share = 0;
    Clock::time_point updated;

    double share_at(Clock::time_point now) const;
  };

  void note_relays(const std::vector<WorkerStage>& workers);

  mutable std::mutex mutex_;
  int epoch_ = 0;
  std::uint64_t mendings_ = 0;
  std::uint64_t losses_ = 0;
  std::chrono::nanoseconds added_delay_{};
  std::vector<StageStatus> stages_;
  /// Of each stage. The head's is empty.
  std::vector<Address> addresses_;
  /// For each stage, its own or its group's place in the ring.
  std::vector<std::size_t> places_;
  /// Over all epochs.
  std::map<Address, Totals> totals_;
};

}  // namespace baton
