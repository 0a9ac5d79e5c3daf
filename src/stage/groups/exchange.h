#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "baton/error.h"
#include "schedule/step.h"

namespace baton {

/// A member of the group can no longer be reached. The stage has not failed, but its KV cache is of
/// no more use.
struct GroupBroken : Error {
  explicit GroupBroken(const std::string& message) : Error(ErrorKind::kUnavailable, message) {}
};

/// One member's links to the others of its group, which it names by rank. All compute in lockstep,
/// so a receiver knows what must come next. For one thread at a time, but for `cancel`. Once a link
/// has broken, every call throws `GroupBroken`.
class Exchange {
 public:
  /// Does a few microseconds of work while a message is awaited. False if it has no more.
  using IdleWork = std::function<bool()>;

  virtual ~Exchange() = default;

  /// Does not wait for the network. The message has left by the end of any other call.
  virtual void send(int to, std::string_view message) = 0;
  virtual std::string receive(int from, const IdleWork& meanwhile) = 0;
  virtual void send_step(int to, const Step& step) = 0;
  virtual Step receive_step(int from, const IdleWork& meanwhile) = 0;
  /// Breaks the links. For any thread.
  virtual void cancel() = 0;
};

}  // namespace baton
