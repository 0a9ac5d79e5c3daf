#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/address.h"
#include "base/capacity.h"
#include "base/event_count.h"
#include "base/file.h"
#include "baton/error.h"
#include "rpc/dialer.h"
#include "rpc/load_order.h"

namespace baton {

/// Why the head has no session with a worker.
struct Disconnect {
  enum class Kind {
    /// The connection broke, or there never was one.
    kUnreachable,
    /// It is frozen or cut off.
    kSilent,
    /// It has another release, key or head, or is no worker.
    kRefused,
    /// The head has it under another address.
    kDuplicate,
    /// It could not load its slice or compute a step, or broke the protocol.
    kFailed,
  };

  Kind kind = Kind::kUnreachable;
  std::string reason;
};

/// An order was not carried out, because its session has ended.
struct WorkerLost : Error {
  WorkerLost(const std::string& message, Disconnect::Kind how)
      : Error(ErrorKind::kUnavailable, message), ending(how) {}
  Disconnect::Kind ending;
};

/// The head's end of one session with a worker. What the worker holds may outlive it.
class WorkerSession {
 public:
  struct Greeting {
    /// Differs once the worker has been started again.
    std::uint64_t instance = 0;
    std::string host_name;
    /// Of the stage that it still is for this head, or 0.
    std::uint64_t ticket = 0;
    Capacity capacity;
  };

  /// The address is numeric. `changes` rings whenever `ending`, `is_leaving` or `link_break`
  /// changes, and must outlive the session.
  WorkerSession(const Address& address, const Dialer& dialer, EventCount& changes);
  ~WorkerSession();

  /// Makes one attempt to connect and to claim the worker for that head. It comes before all else.
  /// `route` differs for each way in which the head knows a worker.
  bool greet(std::uint64_t head, const std::string& route, const std::stop_token& stop);

  // For any thread.
  const Address& address() const;
  const Greeting& greeting() const;
  /// Nothing while the session lasts.
  std::optional<Disconnect> ending() const;
  /// It has been told to stop, or has been released.
  bool is_leaving() const;
  /// If its link to the next worker has broken since `link`, whether that was by silence.
  std::optional<bool> link_break() const;
  /// The latest that was timed, which happens every few seconds.
  std::optional<Clock::duration> round_trip() const;
  /// Ends the session, and so every order that waits. The worker keeps what it holds for a while.
  void hang_up(Disconnect ending = {.reason = "the head hung up"});
  /// Has the worker free its slice. Neither of these waits for an answer.
  void unload();
  /// Has it free everything and end the session.
  void release();

  // Orders, for one thread at a time. They throw `WorkerLost`.
  /// Times the link from here. Nothing if it is broken or too slow.
  std::optional<LinkSpeed> measure_link();
  /// Has it fill in its speeds, and time its link to `next` if it can reach that.
  std::optional<LinkSpeed> measure(Capacity& capacity, bool afresh,
                                   const std::optional<Address>& next);
  /// Sends the pieces of `slice` that it asks for, and waits until it is the stage with that ticket
  /// or, with 0, has only stored them. `on_transfer` gets the bytes that are newly asked for, and
  /// those that are newly sent.
  void load(const LoadOrder& order, std::uint64_t ticket, const ByteSource& slice,
            const std::function<void(std::uint64_t, std::uint64_t)>& on_transfer);
  /// Tells it where its steps go. False, if there is no `next` or it cannot reach it, means that
  /// they wait for the head to fetch them.
  bool link(const std::optional<Address>& next, std::uint64_t next_ticket);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
