#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/findings.h"
#include "head/grpc_session.h"
#include "head/inspection.h"
#include "head/machine_list.h"
#include "worker/enrollment.h"

namespace baton::cli {
namespace {

struct KnownWorker {
  std::string name;
  Address address;
  /// So it works even if nobody can dial it.
  bool has_joined = false;
};

Finding describe_link(std::string subject, const LinkTimes& link) {
  const auto megabits = [](double bytes) { return bytes * 8 / 1e6; };
  const double slower = std::min(link.sent_bytes_per_second, link.received_bytes_per_second);
  const bool is_slow = link.seconds > 0.002 || megabits(slower) < 80;
  return {
      std::move(subject),
      fmt::format("{:.2f} ms; {:.0f} Mbit/s there, and {:.0f} back", 1000 * link.seconds,
                  megabits(link.sent_bytes_per_second), megabits(link.received_bytes_per_second)),
      is_slow ? Finding::Verdict::kNote : Finding::Verdict::kOk,
      is_slow ? "Every token crosses this link. A cable would be faster." : "",
      {{"seconds", link.seconds},
       {"sent_bytes_per_second", link.sent_bytes_per_second},
       {"received_bytes_per_second", link.received_bytes_per_second}}};
}

/// Adds the findings, unless that is a problem, which it returns.
std::optional<Finding> examine_worker(const KnownWorker& worker, const Dialer& dialer,
                                      Findings& findings) try {
  const auto [release, capacity, link] = inspect_worker(worker.address, dialer);
  findings.add(
      {.subject = worker.name,
       .summary =
           fmt::format("{}; {}; {} of RAM and {} on GPUs to lend", release, capacity.description,
                       format_bytes(capacity.ram_bytes), format_bytes(capacity.gpu_bytes())),
       .figures = {{"ram_bytes", capacity.ram_bytes}, {"gpu_bytes", capacity.gpu_bytes()}}});
  findings.add(describe_link("From here to " + worker.name, link));
  return std::nullopt;
} catch (const WorkerLost& lost) {
  if (lost.cause > Disconnect::Kind::kSilent) {
    return Finding{worker.name, lost.what(), Finding::Verdict::kProblem,
                   "Mend that, and start it again."};
  }
  if (worker.has_joined) {
    return Finding{
        worker.name,
        fmt::format("it has joined, but cannot be dialled at {}", worker.address.to_string()),
        Finding::Verdict::kNote,
        "Behind a firewall it works all the same. Run `baton doctor` there."};
  }
  const std::string key = dialer.key ? " --cluster-key FILE" : "";
  return Finding{
      worker.name, lost.what(), Finding::Verdict::kProblem,
      worker.address.is_loopback()
          ? fmt::format("Run `baton worker --listen {}{}`.", worker.address.to_string(), key)
          : fmt::format("Run `baton worker --listen 0.0.0.0:{} --cluster-key FILE` there, give the "
                        "same key here, and let that port through its firewall.",
                        worker.address.port)};
}

/// Returns those that answer. One address of a name is enough, since it may be one machine's IPv6.
std::vector<KnownWorker> examine_name(const std::string& text, const Dialer& dialer,
                                      Findings& findings) try {
  const std::vector<Address> addresses = Address::parse(text).resolve();
  std::vector<KnownWorker> reached;
  std::vector<Finding> problems;
  for (const Address& address : addresses) {
    const KnownWorker worker{addresses.size() > 1 ? text + " at " + address.host : text, address};
    if (std::optional<Finding> problem = examine_worker(worker, dialer, findings)) {
      problems.push_back(std::move(*problem));
    } else {
      reached.push_back(worker);
    }
  }
  for (Finding& problem : problems) {
    if (!reached.empty()) problem.verdict = Finding::Verdict::kNote;
    findings.add(problem);
  }
  return reached;
} catch (const Error& error) {
  findings.add({text, error.what(), Finding::Verdict::kProblem, "Give its address in numbers."});
  return {};
}

Finding examine_pair(const KnownWorker& from, const KnownWorker& to, const Dialer& dialer) {
  std::string subject = fmt::format("From {} to {}", from.name, to.name);
  if (to.address.is_loopback() && !from.address.is_loopback())
    return {std::move(subject), "the head relays, since that one is on its loopback"};
  if (const std::optional<LinkTimes> link = time_between(from.address, to.address, dialer))
    return describe_link(std::move(subject), *link);
  return {std::move(subject), "there is no way, so the head would relay, which costs speed",
          to.has_joined ? Finding::Verdict::kNote : Finding::Verdict::kProblem,
          fmt::format("Let port {} through the firewalls between them.", to.address.port)};
}

Finding examine_head(const Enrollment& enrollment) try {
  return describe_link("From here to the head at " + enrollment.head.to_string(),
                       enrollment.time_link_to_head());
} catch (const Error& error) {
  return {
      "The head", error.what(), Finding::Verdict::kProblem,
      "Start it with --cluster-listen. If its address or key has changed, join with a new token."};
}

}  // namespace

void examine_links(const EngineOptions& options, Findings& findings) {
  const Dialer dialer = dialer_of(options);
  const std::optional<Enrollment> enrollment = Enrollment::read(options.model.cache_dir);
  const MachineList joined =
      dialer.key ? MachineList::read(MachineList::path_for(options.model.cache_dir, *dialer.key))
                 : MachineList();
  if (options.workers.empty() && joined.machines.empty() && !enrollment) return;
  findings.begin_section("Links");
  if (enrollment) findings.add(examine_head(*enrollment));
  std::vector<KnownWorker> reached;
  for (const std::string& text : options.workers)
    std::ranges::move(examine_name(text, dialer, findings), std::back_inserter(reached));
  for (const MachineList::Machine& machine : joined.machines) {
    const KnownWorker worker{machine.name, machine.address, true};
    if (const std::optional<Finding> problem = examine_worker(worker, dialer, findings)) {
      findings.add(*problem);
    } else {
      reached.push_back(worker);
    }
  }
  for (const KnownWorker& from : reached) {
    for (const KnownWorker& to : reached) {
      if (&from != &to) findings.add(examine_pair(from, to, dialer));
    }
  }
}

}  // namespace baton::cli
