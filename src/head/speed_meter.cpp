#include "head/speed_meter.h"

#include "head/group_meeting.h"
#include "stage/speed.h"

namespace baton {

namespace {

LinkSpeed slowed(LinkSpeed link, const LinkLimits& limits) {
  link.seconds += in_seconds(limits.delay);
  if (limits.bytes_per_second > 0)
    link.bytes_per_second = std::min(link.bytes_per_second, limits.bytes_per_second);
  return link;
}

}  // namespace

void SpeedMeter::note_links(Layout& layout, std::size_t worker) {
  const WorkerSession& session = *layout.workers[worker].session;
  const Measured& known = measured_[session.address()];
  Machine& machine = layout.machines[worker];
  machine.from_previous = machine.from_head = slowed(known.from_head, layout.link);
  if (known.in_group && session.greeting().has_same_build &&
      !unreachable_.is_kept_out_of_groups(session.greeting().instance)) {
    machine.in_group = slowed(*known.in_group, layout.link);
  }
}

void SpeedMeter::measure_links(Layout& layout, bool may_wait) {
  for (std::size_t i = 0; i < layout.workers.size(); ++i) {
    WorkerSession& worker = *layout.workers[i].session;
    Measured& known = measured_[worker.address()];
    if (may_wait)
      known.in_group = known.from_head = worker.measure_link().value_or(known.from_head);
    note_links(layout, i);
  }
}

/// One machine after another, since workers may share a machine or a network.
void SpeedMeter::measure(Layout& layout) {
  constexpr LinkSpeed kTooSlowToTime{1, 5e4};
  const std::size_t count = layout.workers.size();
  const auto address_of = [&](std::size_t i) { return layout.workers[i].session->address(); };
  for (std::size_t i = 0; i < count; ++i) {
    WorkerSession& worker = *layout.workers[i].session;
    Machine& machine = layout.machines[i];
    Measured& known = measured_[worker.address()];
    if (known.instance != worker.greeting().instance) {
      const LinkSpeed from_head = worker.measure_link().value_or(kTooSlowToTime);
      const bool has_next = i + 1 < count && !unreachable_.has(worker.address(), address_of(i + 1));
      const std::optional<LinkSpeed> onward = worker.measure(
          machine.capacity, afresh_, has_next ? std::optional(address_of(i + 1)) : std::nullopt);
      if (onward && has_next) links_[{worker.address(), address_of(i + 1)}] = *onward;
      // Only to point groups out, no port is opened.
      const bool may_group = afresh_ || options_.placement == Placement::kLatency;
      known = {worker.greeting().instance, machine.capacity.cpu, machine.capacity.gpu, from_head,
               may_group ? time_group_link(worker) : from_head};
    }
    machine.capacity.cpu = known.cpu;
    machine.capacity.gpu = known.gpu;
    note_links(layout, i);
    if (const auto link = i > 0 ? links_.find({address_of(i - 1), address_of(i)}) : links_.end();
        link != links_.end()) {
      machine.from_previous = slowed(link->second, layout.link);
    }
  }
  Capacity& head = layout.machines.back().capacity;
  if (!own_)
    measure_speeds(own_.emplace(head), options_.compute, options_.model.cache_dir, afresh_);
  head = own_.value_or(head);
  if (count > 0) layout.machines.back().from_previous = layout.machines[count - 1].from_head;
}

}  // namespace baton
