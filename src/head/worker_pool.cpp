#include "head/worker_pool.h"

#include <algorithm>

#include "base/fail.h"
#include "rpc/transport.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr auto kLookUpEvery = 1s;
/// How long a worker whose connection has broken gets to answer again, at the least. A dead one
/// adds this to the pause.
constexpr auto kLeastPatience = 400ms;
constexpr auto kFailureRemembered = 10min;

Clock::duration pause_after(Disconnect::Kind ending, bool is_awaited, int failures) {
  if (ending == Disconnect::Kind::kFailed) return std::min(30s, 1s * (1 << std::min(failures, 5)));
  if (ending == Disconnect::Kind::kRefused || ending == Disconnect::Kind::kDuplicate) return 2s;
  return is_awaited ? 20ms : 200ms;
}

}  // namespace

WorkerPool::WorkerPool(const std::vector<std::string>& workers, Dialer dialer, EventCount& changes)
    : grpc_(workers.empty() ? nullptr : keep_grpc_running()),
      dialer_(std::move(dialer)),
      head_(draw_number()),
      changes_(changes) {
  for (const std::string& text : workers) {
    const Address address = Address::parse(text);
    if (std::ranges::count(entries_, address, &Entry::address) > 0)
      fail(ErrorKind::kInvalidArgument, "the worker {} is listed twice", text);
    entries_.push_back({address});
  }
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    resolvers_.emplace_back([this, i](const std::stop_token& stop) {
      do {
        look_up(i);
        sleep_for(entries_[i].address.is_numeric() ? 1h : kLookUpEvery, stop);
      } while (!stop.stop_requested());
    });
  }
}

WorkerPool::~WorkerPool() {
  resolvers_.clear();
  for (Member& member : members_) member.keeper.request_stop();
  for (Member& member : members_) member.keeper = {};
}

bool WorkerPool::may_grow() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(members_, [&](const Member& member) {
    const Entry& entry = entries_[member.entry];
    return entry.is_group || (!entry.address.is_numeric() && !member.address.is_loopback());
  });
}

void WorkerPool::look_up(std::size_t entry) {
  std::vector<Address> found;
  std::string problem;
  try {
    found = entries_[entry].address.resolve();
  } catch (const Error& error) {
    problem = error.what();
  }
  const auto is_v6 = [](const Address& one) { return one.host.find(':') != std::string::npos; };
  const auto v6 = std::ranges::count_if(found, is_v6);

  std::list<Member> retired;
  const std::scoped_lock lock(mutex_);
  Entry& own = entries_[entry];
  own.was_looked_up = true;
  own.problem = problem;
  // One machine may well have an address of each kind.
  own.is_group |= v6 > 1 || std::ssize(found) - v6 > 1;
  for (auto next = members_.begin(); next != members_.end();) {
    const auto member = next++;
    if (member->entry != entry) continue;
    if (member->is_retired) {
      retired.splice(retired.end(), members_, member);
    } else if (problem.empty()) {
      // A name server that is down takes nobody away.
      member->is_listed = std::erase(found, member->address) > 0;
    }
  }
  for (const Address& address : found) {
    Member& member = members_.emplace_back(entry, address);
    member.keeper =
        std::jthread([this, &member](const std::stop_token& stop) { keep(member, stop); });
  }
  changes_.notify();
}

void WorkerPool::keep(Member& member, const std::stop_token& stop) {
  Clock::time_point patience_ends;
  int failures = 0;
  const Address& given = entries_[member.entry].address;
  const std::string route =
      given.to_string() + (given.is_numeric() ? "" : " at " + member.address.host);
  while (!stop.stop_requested()) {
    const auto session = std::make_shared<WorkerSession>(member.address, dialer_, changes_);
    const bool has_met = session->greet(head_, route, stop);
    if (has_met) hold(member, session, stop);
    const Disconnect ending = session->ending().value_or(Disconnect{});
    const Clock::time_point now = Clock::now();

    std::unique_lock lock(mutex_);
    if (has_met) {
      const Clock::duration patience =
          std::min<Clock::duration>(kLeastPatience + extra_patience_.load(), dialer_.silence);
      const bool is_gone = ending.kind == Disconnect::Kind::kFailed || session->is_leaving();
      patience_ends = is_gone ? now : now + patience;
      // Unless it is turned away, an attempt may take as long as any other silence.
      const bool may_take_long = !is_gone && ending.kind != Disconnect::Kind::kSilent;
      member.awaited_until = may_take_long ? now + dialer_.silence : patience_ends;
    } else {
      member.awaited_until = std::min(member.awaited_until, patience_ends);
    }
    if (ending.kind == Disconnect::Kind::kFailed) {
      failures = now < member.failed_at + kFailureRemembered ? failures + 1 : 1;
      member.failed_instance = session->greeting().instance;
      member.failed_at = now;
    }
    member.session = nullptr;
    member.ending = ending;
    const bool is_awaited = now < member.awaited_until;
    const bool retires = member.is_retired = !member.is_listed && !is_awaited;
    lock.unlock();
    changes_.notify();
    if (retires) return;
    sleep_for(pause_after(ending.kind, is_awaited, failures), stop);
  }
}

/// Until the session ends.
void WorkerPool::hold(Member& member, const std::shared_ptr<WorkerSession>& session,
                      const std::stop_token& stop) {
  {
    const std::scoped_lock lock(mutex_);
    member.session = session;
  }
  changes_.notify();
  const auto wait = [&](const std::stop_token& until_stop, Clock::time_point deadline) {
    for (std::uint64_t count = changes_.count();
         !session->ending() && !until_stop.stop_requested() && Clock::now() < deadline;
         count = changes_.count()) {
      changes_.wait(count, until_stop, std::min(deadline, Clock::now() + 1h));
    }
  };
  wait(stop, Clock::time_point::max());
  if (session->ending()) return;
  session->release();
  wait({}, Clock::now() + 1s);
  session->hang_up();
}

void WorkerPool::call_roll(std::size_t entry, Membership& roll) const {
  const Entry& own = entries_[entry];
  std::vector<Peer> present;
  std::vector<MissingWorker> absent;
  roll.awaits_first_try |= !own.was_looked_up;
  const auto members =
      std::ranges::count_if(members_, [&](const Member& one) { return one.entry == entry; });
  for (const Member& member : members_) {
    if (member.entry != entry) continue;
    const bool has_moved = members > 1 && !member.is_listed;
    const std::string name = (own.is_group || has_moved ? member.address : own.address).to_string();
    const std::optional<Disconnect> ending =
        member.session ? member.session->ending() : member.ending;
    if (member.session && !ending) {
      const bool has_failed = member.session->greeting().instance == member.failed_instance &&
                              Clock::now() < member.failed_at + kFailureRemembered;
      present.push_back({name, member.session, !member.is_listed, has_failed});
      continue;
    }
    roll.awaits_first_try |= !ending;
    roll.awaits_return |= member.session || Clock::now() < member.awaited_until;
    if (member.is_listed)
      absent.push_back({name, ending.value_or(Disconnect{.reason = "it has not answered yet"})});
  }

  // A pod keeps its name when its address changes, and so keeps its place and its layers.
  std::ranges::sort(present, {}, [](const Peer& one) {
    return std::tie(one.session->greeting().host_name, one.session->address());
  });
  // Of one worker's addresses, one that answered says the most.
  std::ranges::stable_sort(absent, std::greater(),
                           [](const MissingWorker& one) { return one.why.kind; });
  if (!own.is_group) absent.resize(present.empty() ? std::min<std::size_t>(absent.size(), 1) : 0);
  if (present.empty() && absent.empty()) {
    absent.push_back({own.address.to_string(),
                      {.reason = own.problem.empty() ? "it has not answered yet" : own.problem}});
  }
  for (MissingWorker& one : absent) {
    one.leaves_gap = present.empty();
    one.is_one_of_several = own.is_group;
    if (one.leaves_gap || one.why.kind != Disconnect::Kind::kDuplicate) roll.absent.push_back(one);
  }
  roll.present.insert(roll.present.end(), present.begin(), present.end());
}

Membership WorkerPool::roll() const {
  const std::scoped_lock lock(mutex_);
  Membership roll;
  for (std::size_t i = 0; i < entries_.size(); ++i) call_roll(i, roll);
  return roll;
}

Membership WorkerPool::settled_roll(const std::stop_token& stop) const {
  while (true) {
    const std::uint64_t count = changes_.count();
    Membership now = roll();
    if (!now.awaits_return || stop.stop_requested()) return now;
    changes_.wait(count, stop, Clock::now() + 10ms);
  }
}

}  // namespace baton
