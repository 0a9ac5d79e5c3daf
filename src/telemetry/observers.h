#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "baton/engine.h"
#include "telemetry/background_queue.h"
#include "telemetry/record.h"

namespace baton {

/// Everyone who is told about requests: the sink, the receipts' file, the traces, the log and the
/// statistics. Each but the last has a thread, so none can hold up another or the caller. For any
/// thread.
class Observers {
 public:
  /// What the sink has had of one request.
  struct Delivery {
    std::uint64_t number = 0;
    /// For the sink's thread.
    bool is_incomplete = false;
  };

  /// `options` must outlive it.
  Observers(const ObserverOptions& options, std::string_view model, ModelKind kind);

  const ObserverOptions& options() const { return options_; }
  /// Whether anybody wants a request's record; the tokens of its prompt; its steps.
  bool wants_records() const { return wants_prompts() || options_.telemetry != Telemetry::kOff; }
  bool wants_prompts() const {
    return sink_ || !options_.receipts_file.empty() || options_.hooks.at_end;
  }
  bool wants_steps() const { return options_.telemetry == Telemetry::kDebug; }

  /// Null if the sink is not to hear of this request.
  std::shared_ptr<Delivery> start(const Receipt& receipt);
  void commit(const std::shared_ptr<Delivery>& delivery, Token token);
  /// Also calls `Hooks::at_end`.
  void end(const std::shared_ptr<Delivery>& delivery, const std::shared_ptr<const Record>& record);

  void describe(EngineStatus& status) const;

 private:
  struct Reader {
    std::function<void(const Record&)> read;
    /// Receipts that this observer misses are counted.
    bool takes_receipts = false;
    BackgroundQueue queue;
  };

  void add_reader(std::function<void(const Record&)> read, bool takes_receipts);
  /// False if `call` threw, which is logged now and then.
  bool attempt(const char* who, const std::function<void()>& call);
  void end_in_sink(const Delivery& delivery, const Record& record) const;

  const ObserverOptions& options_;
  std::atomic<std::uint64_t> dropped_ = 0;
  mutable std::mutex mutex_;
  RequestStatistics statistics_;
  std::optional<Clock::time_point> last_complaint_;
  std::unique_ptr<BackgroundQueue> sink_;
  std::list<Reader> readers_;
};

}  // namespace baton
