#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "baton/observers.h"

namespace baton {

struct StageStatus {
  /// A worker's `host:port`, the name of a machine that has joined, or "head".
  std::string address;
  /// The stage holds layers [first_layer, end_layer).
  int first_layer = 0;
  int end_layer = 0;
  /// "ready", "lost", or "stopped" once another stage is lost.
  std::string state;
  /// What computes the layers, such as "CPU (AVX2 kernels, 8 threads)".
  std::string device;
  /// The bytes of the model that the head has sent it.
  std::uint64_t bytes_received = 0;
  /// The worker cannot reach the next worker, so the head passes its steps on.
  bool is_relayed = false;
  /// How long it has spent on steps.
  std::chrono::nanoseconds busy_time{};
  /// The same as a share of the last few seconds.
  double busy_share = 0;
  /// The RAM and GPU memory that the plan gives it, and what its machine offers.
  std::uint64_t memory_bytes = 0;
  std::uint64_t memory_limit_bytes = 0;
  /// Half of a recent round trip from the head. Absent for the head, and until it is measured.
  std::optional<std::chrono::nanoseconds> link_time;
};

struct WorkerStatus {
  std::string address;
  /// "serving", "spare", "leaving" or "missing".
  std::string state;
  /// Why it is missing, or is held back.
  std::string problem;
};

struct LatencyHistogram {
  /// In seconds.
  static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                         1.0,   2.5,    5.0,   10.0, 25.0,  60.0, 150.0, 600.0};

  /// Of the values up to each bound and above the one before; and of those above all.
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  double sum_seconds = 0;
};

/// A request that has ended. It has no text.
struct EndedRequest {
  std::uint64_t number = 0;
  std::string request_id;
  Outcome outcome = Outcome::kStop;
  std::chrono::system_clock::time_point started_at;
  std::chrono::nanoseconds elapsed{};
  std::optional<std::chrono::nanoseconds> time_to_first_token;
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int generated_tokens = 0;
};

/// Of the requests that have ended. Empty with `Telemetry::kOff`.
struct RequestStatistics {
  /// By `Outcome`, and by `CacheHit`.
  std::array<std::uint64_t, 4> outcomes{};
  std::array<std::uint64_t, 4> cache_hits{};
  LatencyHistogram queue_time;
  LatencyHistogram time_to_first_token;
  /// A request's mean, after its first token.
  LatencyHistogram time_per_token;
  LatencyHistogram elapsed;
  /// The latest first.
  std::deque<EndedRequest> recent;
};

struct EngineStatus {
  /// Why requests cannot be served. Empty while they can.
  std::string problem;
  /// In pipeline order, the head last. Those with the same layers are a group, which divides them.
  std::vector<StageStatus> stages;
  /// Every worker that is known, whether it is a stage or not.
  std::vector<WorkerStatus> workers;
  /// Counts the rings that there have been.
  int epoch = 0;
  int running_requests = 0;
  int queued_requests = 0;
  /// The KV pool's size, and how much of it requests hold.
  int kv_tokens = 0;
  int kv_tokens_used = 0;
  /// What else is in the pool: cached prefixes, which make way when room is needed.
  int kv_tokens_idle = 0;
  /// Sequences that are in use, being cleaned up, or retired because that failed.
  int busy_sequences = 0;

  // Totals since the start.
  /// Tokens that have entered the ring.
  std::uint64_t tokens_computed = 0;
  std::uint64_t tokens_generated = 0;
  /// Of the requests that have ended.
  std::uint64_t requests_ended = 0;
  std::uint64_t tokens_cached = 0;
  std::uint64_t tokens_drafted = 0;
  std::uint64_t tokens_accepted = 0;
  std::uint64_t preemptions = 0;
  /// Times that the ring went on after a broken link, with its KV caches.
  std::uint64_t links_mended = 0;
  /// Times that a stage was lost.
  std::uint64_t stages_lost = 0;
  /// Requests whose end did not reach the sink or the file, since that was slow or failed.
  std::uint64_t receipts_dropped = 0;
  RequestStatistics requests;

  /// What the KV store's folder holds, and the most that it may. Both are 0 without a store.
  std::uint64_t kv_store_bytes = 0;
  std::uint64_t kv_store_limit_bytes = 0;
  /// The store has blocks to write.
  bool kv_store_is_saving = false;
  /// Tokens that have come from it since the start.
  std::uint64_t tokens_restored = 0;
};

}  // namespace baton
