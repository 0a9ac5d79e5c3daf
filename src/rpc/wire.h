#pragma once

// The protocol's messages, and what they stand for.

#include <cstdint>
#include <string>

#include "base/capacity.h"
#include "rpc/load_order.h"
#include "rpc/meeting.h"
#include "schedule/step.h"
#include "worker.pb.h"

namespace baton {

wire::Version this_version();
/// Such as "protocol 1, llama.cpp b9222". Stages must have the same protocol.
std::string describe(const wire::Version& version);

/// Leaves the tokens out.
void encode(const Step& step, wire::Step& message);
/// Throws `kInvalidArgument` if the message's parts do not agree, or are too many.
Step decode(wire::Step message);

void encode(const Capacity& capacity, wire::Offer& message);
Capacity decode(const wire::Offer& message);

void encode(const LoadOrder& order, wire::Load& message);
/// Throws `kInvalidArgument` if it is malformed.
LoadOrder decode(const wire::Load& message);

/// Leaves the slow network out.
void encode(const Meeting& meeting, wire::Meet& message);
/// Throws `kInvalidArgument` if it is malformed.
Meeting decode(const wire::Meet& message);

}  // namespace baton
