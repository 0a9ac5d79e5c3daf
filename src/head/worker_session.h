#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "base/address.h"
#include "base/capacity.h"
#include "base/event_count.h"
#include "base/file.h"
#include "baton/error.h"
#include "rpc/link.h"
#include "rpc/load_order.h"
#include "rpc/meeting.h"
#include "stage/groups/exchange.h"

namespace baton {

/// Why the head has no session with a worker.
struct Disconnect {
  enum class Kind {
    /// The connection broke, or there never was one.
    kUnreachable,
    /// It is frozen or cut off.
    kSilent,
    /// It has another head.
    kInUse,
    /// It has another release or key, or is no worker.
    kRefused,
    /// The head has it under another address.
    kDuplicate,
    /// It could not load its slice or compute a step, or broke the protocol.
    kFailed,
  };

  Kind kind = Kind::kUnreachable;
  std::string reason;

  static Disconnect silence() { return {Kind::kSilent, "it does not answer"}; }
};

/// An order was not carried out, because its session has ended.
struct WorkerLost : Error {
  WorkerLost(const std::string& message, Disconnect::Kind how)
      : Error(ErrorKind::kUnavailable, message), cause(how) {}
  Disconnect::Kind cause;
};

/// The head's end of one session with a worker. What the worker holds may outlive it.
class WorkerSession {
 public:
  struct Greeting {
    /// Differs once the worker has been started again.
    std::uint64_t instance = 0;
    std::string host_name;
    /// Of the stage that the worker still is for this head, or 0.
    std::uint64_t ticket = 0;
    Capacity capacity;
    /// It has the head's build of llama.cpp.
    bool has_same_build = true;
  };

  struct State {
    /// Nothing while the session lasts.
    std::optional<Disconnect> disconnect;
    /// The worker has been told to stop, or has been released.
    bool is_leaving = false;
    /// If the worker's link to the next, or to its group, has broken since `forward` or
    /// `open_for_group`: whether that was by silence.
    std::optional<bool> link_break;
    /// The latest that was timed, which happens every few seconds.
    std::optional<Clock::duration> round_trip;
  };

  /// The address is numeric. `changes` is notified when the state changes, and must outlive the
  /// session.
  WorkerSession(Address address, EventCount& changes)
      : address_(std::move(address)), changes_(changes) {}
  virtual ~WorkerSession() = default;

  /// Makes one attempt to connect and to claim the worker for that head. It comes before all else.
  /// `route` differs for each way in which the head knows a worker.
  virtual bool greet(std::uint64_t head, const std::string& route, const std::stop_token& stop) = 0;

  // For any thread.
  const Address& address() const { return address_; }
  const Greeting& greeting() const { return greeting_; }
  State state() const;
  /// Throws `WorkerLost` if the session has ended.
  void check_connected() const;
  /// Ends the session, and so every order that waits. The worker keeps what it holds for a while.
  /// The first reason stands.
  void hang_up(Disconnect why = {.reason = "the head hung up"});
  /// Has the worker free its slice. Neither this nor `release` waits for an answer.
  virtual void unload() = 0;
  /// Has the worker free everything and end the session.
  virtual void release() = 0;
  /// A link to the stage with that ticket, which may outlive the session. `first_step` counts only
  /// for pulling.
  virtual OpenedLink open_link(LinkRole role, std::uint64_t ticket, std::int64_t first_step,
                               const std::stop_token& stop) = 0;

  // Orders, for one thread at a time. They throw `WorkerLost`.
  /// Times the link from the head. Nothing if it is broken or too slow.
  virtual std::optional<LinkSpeed> measure_link() = 0;
  /// Has the worker fill in its speeds, and time its link to `next` if it can reach that.
  virtual std::optional<LinkSpeed> measure(Capacity& capacity, bool afresh,
                                           const std::optional<Address>& next) = 0;
  /// Sends the pieces of `slice` that the worker asks for, and waits until it is the stage with
  /// that ticket or, with 0, has only stored them. `on_transfer` gets the bytes that are newly
  /// asked for, and those that are newly sent. True if the worker has kept its KV cache. Throws
  /// `OutOfMemory` if it could not allocate its share.
  virtual bool load(const LoadOrder& order, std::uint64_t ticket, const ByteSource& slice,
                    const std::function<void(std::uint64_t, std::uint64_t)>& on_transfer) = 0;
  /// Tells the worker where its steps go. False, if there is no `next` or it is out of reach, means
  /// that they wait for the head to pull them.
  virtual bool forward(const std::optional<Address>& next, std::uint64_t next_ticket) = 0;
  /// Has the worker open a port for the next meeting. Nothing if it cannot.
  virtual std::optional<Address> open_for_group() = 0;
  /// Has its stage join a group. False if it could not connect with every other member.
  virtual bool meet(const Meeting& meeting) = 0;

  /// The head's own part in a meeting with this worker, beside that order. Null if it fails.
  virtual std::shared_ptr<Exchange> meet_here(const Meeting& meeting,
                                              const std::stop_token& stop) = 0;

 protected:
  void update(const std::function<void(State&)>& change);
  /// Wakes every order that waits.
  virtual void cancel() = 0;

  /// Set by `greet`.
  Greeting greeting_;

 private:
  const Address address_;
  EventCount& changes_;
  mutable std::mutex mutex_;
  State state_;
};

/// Makes a session that has not been greeted yet, from the arguments of its constructor.
using SessionFactory = std::function<std::shared_ptr<WorkerSession>(const Address&, EventCount&)>;

}  // namespace baton
