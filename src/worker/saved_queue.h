#pragma once

#include <atomic>
#include <thread>

#include "base/channel.h"
#include "rpc/link.h"

namespace baton {

/// What a stage has saved for the KV store, on its way to one link. For any thread.
class SavedQueue {
 public:
  /// One step's. A head that keeps within its credit never has much waiting; if it has, they fail.
  void push(std::vector<KvSaved> parts) {
    const bool has_room = bytes_ <= 4 * KvSaved::kCreditBytes;
    for (KvSaved& part : parts) {
      if (!has_room) part = {.save = part.save, .has_failed = true};
      bytes_ += size_of(part.pieces);
      parts_.push(std::move(part));
    }
  }

  /// Until the link breaks or the queue is closed, which this then does to the other.
  void send_to(Link& link) {
    const std::jthread sender([&] {
      while (std::optional<KvSaved> part = parts_.pop()) {
        bytes_ -= size_of(part->pieces);
        Step step;
        step.saved.push_back(std::move(*part));
        if (!link.send(step)) break;
      }
      link.cancel();
    });
    link.wait_until_broken();
    link.cancel();
    close();
  }

  void close() { parts_.close(); }

 private:
  Channel<KvSaved> parts_;
  std::atomic<std::size_t> bytes_ = 0;
};

}  // namespace baton
