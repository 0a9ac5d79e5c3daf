#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "baton/options.h"
#include "head/steadiness.h"
#include "head/worker_session.h"
#include "rpc/dialer.h"

namespace baton {

class Switchboard;

/// A worker with which the head has a session.
struct Peer {
  /// The address as it was given or, if that stands for several workers, this one's. For
  /// a machine that has joined, its name.
  std::string name;
  std::shared_ptr<WorkerSession> session;
  /// DNS no longer lists the worker under the name that it was given by, or it has been removed.
  bool is_unlisted = false;
  /// This very process has failed lately.
  bool has_failed = false;
  /// It keeps coming and going, and has not stayed for long yet.
  bool is_unsteady = false;
};

struct MissingWorker {
  std::string name;
  Disconnect why;
  /// No worker is present under the address or name that this one was given by.
  bool leaves_gap = false;
  /// That name stands for several workers.
  bool is_one_of_several = false;
  bool has_joined = false;
};

/// The workers at one moment.
struct Membership {
  /// In pipeline order.
  std::vector<Peer> present;
  std::vector<MissingWorker> missing;
  /// Some worker whose session broke may be back in a moment.
  bool awaits_return = false;
  /// Some address has not been tried yet.
  bool awaits_first_try = false;
};

/// How long the head waits for its workers.
struct Timings {
  /// A connection counts as broken after this much silence.
  Clock::duration silence = std::chrono::seconds(10);
  /// The least time that a worker whose connection has broken gets to answer again. A dead worker
  /// adds this to the pause.
  Clock::duration least_patience = std::chrono::milliseconds(400);
  /// Between attempts to reach a worker: while it is expected back, and afterwards.
  Clock::duration redial_soon = std::chrono::milliseconds(20);
  Clock::duration redial = std::chrono::milliseconds(200);
  /// The same after a refusal. After failures it doubles, up to 15 times this.
  Clock::duration redial_after_refusal = std::chrono::seconds(2);
  /// Layers move to a new worker after this long without a request. The waits for a ring that is
  /// never idle, and for a worker that is unsteady, are multiples of it.
  Clock::duration idle = std::chrono::seconds(1);
};

/// The workers, as one pipeline sees them. Keeps a session with each that it can reach: it looks
/// their names up again and again, and dials those that are away. For any thread.
class WorkerPool {
 public:
  /// Over gRPC. Pools of the same `head` share their workers, each with its own `model`.
  explicit WorkerPool(const EngineOptions& options, std::uint64_t head = draw_number(),
                      std::uint64_t model = 0);
  WorkerPool(const std::vector<std::string>& workers, SessionFactory connect, Timings timings,
             std::uint64_t head = draw_number());
  /// Releases the workers. No `Peer` may outlive the pool.
  ~WorkerPool();

  const Timings& timings() const { return timings_; }
  /// Notified whenever the membership or a session changes.
  EventCount& changes() const { return changes_; }
  /// Whether some name may come to stand for more workers.
  bool may_grow() const;
  Membership membership() const;
  /// Waits until no return is awaited.
  Membership await_returns(const std::stop_token& stop) const;
  /// How much longer than usual it is worth waiting for a worker whose connection has broken.
  void set_extra_patience(Clock::duration time) { extra_patience_ = time; }

 private:
  /// An address or a name, as it was given; or a machine that has joined.
  struct Entry {
    std::string name;
    Address address;
    /// The switchboard's number for the machine, or 0.
    std::uint64_t machine = 0;
    bool is_removed = false;
    bool is_group = false;
    bool was_looked_up = false;
    /// Why the name stands for no address.
    std::string problem;
  };

  /// One numeric address of an entry.
  struct Member {
    const Entry* entry = nullptr;
    Address address;
    bool is_listed = true;
    /// `keeper` has ended.
    bool is_retired = false;
    std::shared_ptr<WorkerSession> session;
    /// Of the latest session or attempt. Nothing before the first.
    std::optional<Disconnect> disconnect;
    /// Until then the worker is expected back.
    Clock::time_point awaited_until;
    std::uint64_t failed_instance = 0;
    Clock::time_point failed_at;
    /// Of the latest session.
    std::uint64_t instance = 0;
    Steadiness steadiness;
    std::jthread keeper;
  };

  void look_up(Entry& entry);
  void follow_joins(const std::shared_ptr<Switchboard>& board, const Dialer& dialer,
                    std::uint64_t model);
  std::list<Member> list_as(const Entry& entry, std::optional<std::vector<Address>> found,
                            const SessionFactory& connect);
  void keep(Member& member, const SessionFactory& connect, const std::stop_token& stop);
  void hold(Member& member, const std::shared_ptr<WorkerSession>& session,
            const std::stop_token& stop);
  void list_entry(const Entry& entry, Membership& members) const;

  const SessionFactory connect_;
  const Timings timings_;
  const std::uint64_t head_;
  bool takes_joins_ = false;
  mutable EventCount changes_;
  std::atomic<Clock::duration> extra_patience_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
  std::list<Member> members_;
  std::vector<std::jthread> resolvers_;
};

}  // namespace baton
