#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/address.h"
#include "base/capacity.h"
#include "base/file.h"
#include "cluster/load_order.h"
#include "stage/step.h"

namespace baton {

/// The head's hold on one worker. The methods are called in the order given here; those before
/// `send` throw an `Error` that names the worker. Destruction releases the worker.
class RemoteStage {
 public:
  struct Loss {
    std::string reason;
    /// The worker is well, but cannot reach the one after it.
    bool next_is_lost = false;
  };

  RemoteStage(const Address& address, std::uint64_t ring, std::chrono::milliseconds silence);
  ~RemoteStage();

  const Address& address() const;

  /// True once connected. Call it again to wait longer.
  bool wait_until_reachable(std::chrono::milliseconds patience);
  /// Claims the worker.
  Capacity greet();
  /// Times the link from here.
  LinkSpeed measure_link();
  /// Has it fill in its speeds, and time its link to `next` if it can.
  std::optional<LinkSpeed> measure(Capacity& capacity, bool afresh,
                                   const std::optional<Address>& next);
  /// Sends the pieces of `slice` that it asks for, and waits until it has loaded them all.
  /// `on_transfer` gets the bytes that are newly asked for, and those that are newly sent.
  void load(const LoadOrder& order, const ByteSource& slice,
            const std::function<void(std::uint64_t, std::uint64_t)>& on_transfer);
  /// Tells it where its steps go: to the next worker, or with none, back to `receive`.
  void link(const std::optional<Address>& next);
  /// Makes it the first worker, which `send` feeds.
  void open_feed();

  /// False once the link is broken. Each of these three may have a thread of its own.
  bool send(const Step& step);
  /// Waits for a step from the last worker. Nothing once the link is broken.
  std::optional<Step> receive();
  /// Waits until the worker fails, dies or falls silent.
  Loss wait_for_loss();

  /// Ends every call that is waiting. For any thread.
  void cancel();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
