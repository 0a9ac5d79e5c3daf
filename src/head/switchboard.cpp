#include "head/switchboard.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/sha256.h"
#include "rpc/dialer.h"

namespace baton {
namespace {

constexpr std::size_t kMostMachines = 128;

}  // namespace

Switchboard::Switchboard(ClusterKey key, const std::filesystem::path& cache_dir)
    : key_(std::move(key)),
      path_(MachineList::path_for(cache_dir, key_)),
      lock_(File::append_to(path_.string() + ".lock")) {
  if (!lock_.try_lock()) {
    fail(ErrorKind::kUnavailable,
         "another head takes in machines with this key and this --cache-dir; stop it, or give this "
         "one a --cache-dir of its own");
  }
  list_ = MachineList::read(path_);
}

std::vector<MachineList::Machine> Switchboard::machines() const {
  const std::scoped_lock lock(mutex_);
  return list_.machines;
}

bool Switchboard::is_connected(std::uint64_t machine) const {
  const std::scoped_lock lock(mutex_);
  return lines_.contains(machine);
}

bool Switchboard::is_removed(std::uint64_t machine) const {
  const std::scoped_lock lock(mutex_);
  return list_.removed.contains(machine);
}

/// Nothing counts that is not on the disk.
void Switchboard::commit(MachineList list) {
  list.write(path_);
  list_ = std::move(list);
  changes_.notify();
}

void Switchboard::redeem(const JoinToken& token, std::uint64_t machine) {
  using namespace std::chrono;
  const auto refuse = [](std::string_view why) {
    fail(ErrorKind::kDenied, "the token {}; get a new one with `baton invite`", why);
  };
  if (!token.was_made_with(key_)) refuse("has been altered, or is another cluster's");
  const std::int64_t now = floor<seconds>(system_clock::now()).time_since_epoch().count();
  const std::int64_t expiry = token.expires_at.time_since_epoch().count();
  if (now >= expiry) refuse(fmt::format("expired {} s ago, by the head's clock", now - expiry));
  const std::scoped_lock lock(mutex_);
  MachineList list = list_;
  std::erase_if(list.used_tokens, [&](const auto& used) { return now >= used.second; });
  if (!list.used_tokens.emplace(sha256(token.id), expiry).second) refuse("has been used already");
  list.removed.erase(machine);
  commit(std::move(list));
}

std::string Switchboard::free_name(const std::string& host_name) const {
  std::string name = host_name.substr(0, std::min<std::size_t>(host_name.find('.'), 63));
  std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '_'; });
  const std::string stem = name.empty() ? name = "worker" : name;
  for (int number = 2;
       name == "head" || std::ranges::count(list_.machines, name, &MachineList::Machine::name) > 0;
       ++number) {
    name = fmt::format("{}-{}", stem, number);
  }
  return name;
}

std::shared_ptr<Switchboard::Line> Switchboard::open_line(const Caller& caller) {
  const std::scoped_lock lock(mutex_);
  if (list_.removed.contains(caller.machine)) return nullptr;
  if (const auto earlier = lines_.find(caller.machine); earlier != lines_.end()) {
    if (earlier->second->instance != caller.instance) {
      fail(ErrorKind::kUnavailable,
           "it still has a worker with this one's identity; if this --cache-dir is a copy, remove "
           "its folder `joined`, and join with a new token");
    }
    lines_.extract(earlier).mapped()->wanted.close();
  }
  // Machines behind one NAT differ only in the ports that they call from.
  Address address{caller.source.host, caller.port};
  if (std::ranges::any_of(list_.machines, [&](const MachineList::Machine& other) {
        return other.address == address && lines_.contains(other.id);
      })) {
    address = caller.source;
  }
  MachineList list = list_;
  const auto known = std::ranges::find(list.machines, caller.machine, &MachineList::Machine::id);
  if (known == list.machines.end()) {
    if (list.machines.size() == kMostMachines)
      fail(ErrorKind::kUnavailable, "it has {} machines, which is the most", kMostMachines);
    list.machines.push_back({caller.machine, free_name(caller.host_name), address});
    commit(std::move(list));
    log::info("{} has joined, from {}", list_.machines.back().name, address.host);
  } else if (std::exchange(known->address, address) != address) {
    commit(std::move(list));
  }
  return lines_[caller.machine] = std::make_shared<Line>(caller.machine, caller.instance);
}

void Switchboard::close_line(const std::shared_ptr<Line>& line) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(lines_, [&](const auto& one) { return one.second == line; });
  line->wanted.close();
  call_backs_.notify();
}

void Switchboard::remove(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  MachineList list = list_;
  const auto machine = std::ranges::find(list.machines, name, &MachineList::Machine::name);
  if (machine == list.machines.end())
    fail(ErrorKind::kNotFound, "no machine called {:.100} has joined", name);
  const std::uint64_t id = machine->id;
  list.removed.insert(id);
  list.machines.erase(machine);
  commit(std::move(list));
  if (auto line = lines_.extract(id)) line.mapped()->wanted.close();
  log::info("{} has been removed", name);
}

Socket Switchboard::call_back(const MachineList::Machine& machine, Clock::duration patience,
                              const std::stop_token& stop) {
  const Clock::time_point deadline = Clock::now() + patience;
  std::unique_lock lock(mutex_);
  const auto now = std::ranges::find(list_.machines, machine.id, &MachineList::Machine::id);
  if (!lines_.contains(machine.id) || now->address != machine.address) return {};
  const std::shared_ptr<Line> line = lines_.at(machine.id);
  const std::uint64_t number = draw_number();
  Socket& socket = awaited_[number];
  line->wanted.push(number);
  while (!socket && !line->wanted.closes_before({}) && !stop.stop_requested() &&
         Clock::now() < deadline) {
    const std::uint64_t count = call_backs_.count();
    lock.unlock();
    call_backs_.wait(count, stop, deadline);
    lock.lock();
  }
  return std::move(awaited_.extract(number).mapped());
}

void Switchboard::take_call_back(std::uint64_t number, Socket socket) {
  const std::scoped_lock lock(mutex_);
  if (const auto place = awaited_.find(number); place != awaited_.end() && !place->second)
    place->second = std::move(socket);
  call_backs_.notify();
}

}  // namespace baton
