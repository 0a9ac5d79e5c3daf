#pragma once

#include <memory>
#include <span>

#include "schedule/step.h"
#include "telemetry/observers.h"

namespace baton {

/// Keeps one request's record, and tells the observers. It does nothing before `start` or after
/// `end`, or if nobody observes.
class RequestRecorder {
 public:
  /// `observers` must outlive it.
  void start(Observers& observers, RequestId id, const Request& request, Clock::time_point now);

  /// The time, if it is of use.
  Clock::time_point now() const { return record_ ? Clock::now() : Clock::time_point(); }

  void looked_up(Clock::time_point begin);
  void admitted(Interval time);
  void step_returned(const Step& step, Interval trip);
  /// A token has been picked at `picked`, and has just been turned into text.
  void committed(Token token, Clock::time_point picked);
  /// That text has just been handed to the reader.
  void emitted();
  /// Without an `error`, the summary has the reason.
  void end(const Summary& summary, int final_position, const Error* error);

 private:
  Observers* observers_ = nullptr;
  std::shared_ptr<Record> record_;
  std::shared_ptr<Observers::Delivery> delivery_;
  Clock::time_point spelled_;
};

}  // namespace baton
