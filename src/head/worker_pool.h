#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "head/worker_session.h"

namespace baton {

/// A worker with which the head has a session.
struct Peer {
  /// The address as it was given or, if that stands for several workers, this one's.
  std::string name;
  std::shared_ptr<WorkerSession> session;
  /// Its name no longer stands for it.
  bool is_unlisted = false;
  /// This very process has failed lately.
  bool has_failed = false;
};

struct MissingWorker {
  std::string name;
  Disconnect why;
  /// Nobody is present under the address or name that it was given by.
  bool leaves_gap = false;
  /// That name stands for several workers.
  bool is_one_of_several = false;
};

/// Who is there at one moment.
struct Membership {
  /// In pipeline order.
  std::vector<Peer> present;
  std::vector<MissingWorker> absent;
  /// Some worker whose session broke may be back in a moment.
  bool awaits_return = false;
  /// Some address has not been tried yet.
  bool awaits_first_try = false;
};

/// Keeps a session with every worker that it can reach: it looks their names up again and again,
/// and dials those that are away. For any thread.
class WorkerPool {
 public:
  /// `changes` rings at every change, and must outlive the pool and its contacts.
  WorkerPool(const std::vector<std::string>& workers, Dialer dialer, EventCount& changes);
  /// Releases the workers.
  ~WorkerPool();

  const Dialer& dialer() const { return dialer_; }
  /// Whether some name may come to stand for more workers.
  bool may_grow() const;
  Membership roll() const;
  /// Waits until no return is awaited.
  Membership settled_roll(const std::stop_token& stop) const;
  /// How much longer than usual it is worth waiting for a worker whose connection has broken.
  void set_extra_patience(Clock::duration time) { extra_patience_ = time; }

 private:
  /// An address or a name, as it was given.
  struct Entry {
    Address address;
    bool is_group = false;
    bool was_looked_up = false;
    /// Why it stands for no address.
    std::string problem;
  };

  /// One numeric address of an entry.
  struct Member {
    std::size_t entry = 0;
    Address address;
    bool is_listed = true;
    /// Its keeper has ended.
    bool is_retired = false;
    std::shared_ptr<WorkerSession> session;
    /// Of the latest session or attempt. Nothing before the first.
    std::optional<Disconnect> ending;
    /// Until then it is expected back.
    Clock::time_point awaited_until;
    std::uint64_t failed_instance = 0;
    Clock::time_point failed_at;
    std::jthread keeper;
  };

  void look_up(std::size_t entry);
  void keep(Member& member, const std::stop_token& stop);
  void hold(Member& member, const std::shared_ptr<WorkerSession>& session,
            const std::stop_token& stop);
  void call_roll(std::size_t entry, Membership& roll) const;

  const std::shared_ptr<void> grpc_;
  const Dialer dialer_;
  const std::uint64_t head_;
  EventCount& changes_;
  std::atomic<Clock::duration> extra_patience_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::list<Member> members_;
  std::vector<std::jthread> resolvers_;
};

}  // namespace baton
