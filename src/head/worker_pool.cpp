#include "head/worker_pool.h"

#include <algorithm>

#include "base/fail.h"
#include "head/grpc_session.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr auto kLookUpEvery = 1s;
constexpr auto kFailureRemembered = 10min;

Clock::duration pause_after(Disconnect::Kind kind, bool is_awaited, int failures,
                            const Timings& timings) {
  using enum Disconnect::Kind;
  if (kind == kFailed)
    return timings.redial_after_refusal * std::min(15, 1 << std::min(failures - 1, 4));
  if (kind == kRefused || kind == kDuplicate) return timings.redial_after_refusal;
  return is_awaited ? timings.redial_soon : timings.redial;
}

}  // namespace

WorkerPool::WorkerPool(const EngineOptions& options, std::uint64_t head, std::uint64_t model)
    : WorkerPool(options.workers, grpc_sessions(options, model), {.silence = options.stage_timeout},
                 head) {}

WorkerPool::WorkerPool(const std::vector<std::string>& workers, SessionFactory connect,
                       Timings timings, std::uint64_t head)
    : connect_(std::move(connect)), timings_(timings), head_(head) {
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
      // A name server that is down removes no worker.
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
    const std::shared_ptr<WorkerSession> session = connect_(member.address, changes_);
    const bool has_met = session->greet(head_, route, stop);
    if (has_met) hold(member, session, stop);
    const Disconnect disconnect = session->state().disconnect.value_or(Disconnect{});
    const Clock::time_point now = Clock::now();

    std::unique_lock lock(mutex_);
    if (has_met) {
      const Clock::duration patience = std::min<Clock::duration>(
          timings_.least_patience + extra_patience_.load(), timings_.silence);
      const bool is_gone =
          disconnect.kind == Disconnect::Kind::kFailed || session->state().is_leaving;
      patience_ends = is_gone ? now : now + patience;
      // Unless the head is turned away, an attempt may take as long as any other silence.
      const bool may_take_long = !is_gone && disconnect.kind != Disconnect::Kind::kSilent;
      member.awaited_until = may_take_long ? now + timings_.silence : patience_ends;
    } else {
      member.awaited_until = std::min(member.awaited_until, patience_ends);
    }
    if (disconnect.kind == Disconnect::Kind::kFailed) {
      failures = now < member.failed_at + kFailureRemembered ? failures + 1 : 1;
      member.failed_instance = session->greeting().instance;
      member.failed_at = now;
    }
    member.session = nullptr;
    member.disconnect = disconnect;
    const bool is_awaited = now < member.awaited_until;
    const bool retires = member.is_retired = !member.is_listed && !is_awaited;
    lock.unlock();
    changes_.notify();
    if (retires) return;
    sleep_for(pause_after(disconnect.kind, is_awaited, failures, timings_), stop);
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
         !session->state().disconnect && !until_stop.stop_requested() && Clock::now() < deadline;
         count = changes_.count()) {
      changes_.wait(count, until_stop, std::min(deadline, Clock::now() + 1h));
    }
  };
  wait(stop, Clock::time_point::max());
  if (session->state().disconnect) return;
  session->release();
  wait({}, Clock::now() + 1s);
  session->hang_up();
}

void WorkerPool::list_entry(std::size_t entry, Membership& members) const {
  const Entry& own = entries_[entry];
  std::vector<Peer> present;
  std::vector<MissingWorker> absent;
  members.awaits_first_try |= !own.was_looked_up;
  const auto addresses =
      std::ranges::count_if(members_, [&](const Member& one) { return one.entry == entry; });
  for (const Member& member : members_) {
    if (member.entry != entry) continue;
    const bool has_moved = addresses > 1 && !member.is_listed;
    const std::string name = (own.is_group || has_moved ? member.address : own.address).to_string();
    const std::optional<Disconnect> disconnect =
        member.session ? member.session->state().disconnect : member.disconnect;
    if (member.session && !disconnect) {
      const bool has_failed = member.session->greeting().instance == member.failed_instance &&
                              Clock::now() < member.failed_at + kFailureRemembered;
      present.push_back({name, member.session, !member.is_listed, has_failed});
      continue;
    }
    members.awaits_first_try |= !disconnect;
    members.awaits_return |= member.session || Clock::now() < member.awaited_until;
    if (member.is_listed) {
      absent.push_back(
          {name, disconnect.value_or(Disconnect{.reason = "it has not answered yet"})});
    }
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
    if (one.leaves_gap || one.why.kind != Disconnect::Kind::kDuplicate)
      members.missing.push_back(one);
  }
  members.present.insert(members.present.end(), present.begin(), present.end());
}

Membership WorkerPool::membership() const {
  const std::scoped_lock lock(mutex_);
  Membership members;
  for (std::size_t i = 0; i < entries_.size(); ++i) list_entry(i, members);
  return members;
}

Membership WorkerPool::await_returns(const std::stop_token& stop) const {
  while (true) {
    const std::uint64_t count = changes_.count();
    Membership now = membership();
    if (!now.awaits_return || stop.stop_requested()) return now;
    changes_.wait(count, stop, Clock::now() + timings_.redial_soon / 2);
  }
}

}  // namespace baton
