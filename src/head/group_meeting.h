#pragma once

#include <span>

#include "head/worker_session.h"

namespace baton {

/// Gets the head's links, once it has met the workers.
using HeadInGroup = std::function<void(std::shared_ptr<Exchange>)>;

/// Connects the workers with each other and, unless `head` is empty, with the head as their leader.
/// False if some could not connect, or at a stop. Throws `WorkerLost`.
bool hold_meeting(std::span<WorkerSession* const> workers, const HeadInGroup& head, Meeting meeting,
                  const std::stop_token& stop);

/// Times the link that a group would have between the head and the worker. Nothing if they cannot
/// connect. Throws `WorkerLost`.
std::optional<LinkSpeed> time_group_link(WorkerSession& worker);

}  // namespace baton
