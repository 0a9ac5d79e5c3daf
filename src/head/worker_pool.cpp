#include "head/worker_pool.h"

#include <algorithm>

#include "base/fail.h"
#include "baton/join.h"
#include "head/grpc_session.h"
#include "head/switchboard.h"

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
  if (kind > kSilent) return timings.redial_after_refusal;
  return is_awaited ? timings.redial_soon : timings.redial;
}

}  // namespace

WorkerPool::WorkerPool(const EngineOptions& options, std::uint64_t head, std::uint64_t model)
    : WorkerPool(options.workers,
                 options.workers.empty() ? nullptr : grpc_sessions(dialer_of(options), model),
                 {.silence = options.stage_timeout}, head) {
  if (!options.join_server) return;
  takes_joins_ = true;
  const std::shared_ptr<Switchboard> board = options.join_server->switchboard();
  const Dialer dialer{board->key(), options.stage_timeout};
  follow_joins(board, dialer, model);
  resolvers_.emplace_back([=, this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::uint64_t count = board->changes().count();
      follow_joins(board, dialer, model);
      board->changes().wait(count, stop, Clock::now() + kLookUpEvery);
    }
  });
}

WorkerPool::WorkerPool(const std::vector<std::string>& workers, SessionFactory connect,
                       Timings timings, std::uint64_t head)
    : connect_(std::move(connect)), timings_(timings), head_(head) {
  for (const std::string& text : workers) {
    const Address address = Address::parse(text);
    if (std::ranges::count(entries_, address, &Entry::address) > 0)
      fail(ErrorKind::kInvalidArgument, "the worker {} is listed twice", text);
    entries_.push_back({address.to_string(), address});
  }
  for (Entry& entry : entries_) {
    resolvers_.emplace_back([this, &entry](const std::stop_token& stop) {
      do {
        look_up(entry);
        sleep_for(entry.address.is_numeric() ? 1h : kLookUpEvery, stop);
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
  return takes_joins_ || std::ranges::any_of(members_, [&](const Member& member) {
           const Entry& entry = *member.entry;
           return entry.is_group || (!entry.address.is_numeric() && !member.address.is_loopback());
         });
}

void WorkerPool::look_up(Entry& entry) {
  std::vector<Address> found;
  std::string problem;
  try {
    found = entry.address.resolve();
  } catch (const Error& error) {
    problem = error.what();
  }
  const auto is_v6 = [](const Address& one) { return one.host.find(':') != std::string::npos; };
  const auto v6 = std::ranges::count_if(found, is_v6);

  std::list<Member> retired;
  const std::scoped_lock lock(mutex_);
  entry.was_looked_up = true;
  entry.problem = problem;
  // One machine may well have an address of each kind.
  entry.is_group |= v6 > 1 || std::ssize(found) - v6 > 1;
  // A name server that is down removes no worker.
  retired = list_as(entry, problem.empty() ? std::optional(found) : std::nullopt, connect_);
}

void WorkerPool::follow_joins(const std::shared_ptr<Switchboard>& board, const Dialer& dialer,
                              std::uint64_t model) {
  const std::vector<MachineList::Machine> machines = board->machines();
  std::list<Member> retired;
  const std::scoped_lock lock(mutex_);
  for (const MachineList::Machine& machine : machines) {
    auto entry = std::ranges::find(entries_, machine.id, &Entry::machine);
    if (entry == entries_.end()) {
      entry = entries_.insert(entry,
                              {.name = machine.name, .machine = machine.id, .was_looked_up = true});
    }
    Dialer own = dialer;
    own.call_back = [board, machine, patience = timings_.silence](const std::stop_token& stop) {
      return board->call_back(machine, patience, stop);
    };
    retired.splice(retired.end(),
                   list_as(*entry, std::vector{machine.address}, grpc_sessions(own, model)));
  }
  for (Entry& entry : entries_) {
    entry.is_removed = entry.machine != 0 &&
                       std::ranges::count(machines, entry.machine, &MachineList::Machine::id) == 0;
    if (entry.is_removed) retired.splice(retired.end(), list_as(entry, std::vector<Address>(), {}));
  }
}

/// Makes `found` the entry's addresses, if there is an answer. Returns the members whose keepers
/// have ended, which must be destroyed without the lock.
std::list<WorkerPool::Member> WorkerPool::list_as(const Entry& entry,
                                                  std::optional<std::vector<Address>> found,
                                                  const SessionFactory& connect) {
  std::list<Member> retired;
  for (auto next = members_.begin(); next != members_.end();) {
    const auto member = next++;
    if (member->entry != &entry) continue;
    if (member->is_retired) {
      retired.splice(retired.end(), members_, member);
    } else if (found) {
      member->is_listed = std::erase(*found, member->address) > 0;
    }
  }
  for (const Address& address : found.value_or(std::vector<Address>())) {
    Member& member = members_.emplace_back(&entry, address);
    member.keeper = std::jthread(
        [this, &member, connect](const std::stop_token& stop) { keep(member, connect, stop); });
  }
  changes_.notify();
  return retired;
}

void WorkerPool::keep(Member& member, const SessionFactory& connect, const std::stop_token& stop) {
  Clock::time_point patience_ends;
  int failures = 0;
  const Entry& given = *member.entry;
  const bool is_by_name = given.machine == 0 && !given.address.is_numeric();
  const std::string route = given.name + (is_by_name ? " at " + member.address.host : "");
  while (!stop.stop_requested()) {
    const std::shared_ptr<WorkerSession> session = connect(member.address, changes_);
    const bool has_met = session->greet(head_, route, stop);
    if (has_met) hold(member, session, stop);
    const Disconnect disconnect = session->state().disconnect.value_or(Disconnect{});
    const Clock::time_point now = Clock::now();

    std::unique_lock lock(mutex_);
    if (has_met) {
      member.steadiness.note_departure();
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
    const std::uint64_t instance = session->greeting().instance;
    member.steadiness.note_arrival(
        std::exchange(member.instance, instance) == instance && Clock::now() < member.awaited_until,
        timings_.idle);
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

void WorkerPool::list_entry(const Entry& entry, Membership& members) const {
  std::vector<Peer> present;
  std::vector<MissingWorker> absent;
  members.awaits_first_try |= !entry.was_looked_up;
  const auto addresses =
      std::ranges::count_if(members_, [&](const Member& one) { return one.entry == &entry; });
  for (const Member& member : members_) {
    if (member.entry != &entry) continue;
    const bool has_moved = addresses > 1 && !member.is_listed && entry.machine == 0;
    const std::string name = entry.is_group || has_moved ? member.address.to_string() : entry.name;
    const std::optional<Disconnect> disconnect =
        member.session ? member.session->state().disconnect : member.disconnect;
    if (member.session && !disconnect) {
      const bool has_failed = member.session->greeting().instance == member.failed_instance &&
                              Clock::now() < member.failed_at + kFailureRemembered;
      present.push_back(
          {name, member.session, !member.is_listed, has_failed, !member.steadiness.is_steady()});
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
  if (!entry.is_group) absent.resize(present.empty() ? std::min<std::size_t>(absent.size(), 1) : 0);
  if (present.empty() && absent.empty() && !entry.is_removed) {
    absent.push_back(
        {entry.name,
         {.reason = entry.problem.empty() ? "it has not answered yet" : entry.problem}});
  }
  for (MissingWorker& one : absent) {
    one.leaves_gap = present.empty();
    one.is_one_of_several = entry.is_group;
    one.has_joined = entry.machine != 0;
    if (one.leaves_gap || one.why.kind != Disconnect::Kind::kDuplicate)
      members.missing.push_back(one);
  }
  members.present.insert(members.present.end(), present.begin(), present.end());
}

Membership WorkerPool::membership() const {
  const std::scoped_lock lock(mutex_);
  Membership members;
  for (const Entry& entry : entries_) list_entry(entry, members);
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
