#pragma once

#include <memory>
#include <optional>

#include "schedule/step.h"

namespace baton {

/// One end of a stream that carries steps one way, in order. Destroying an end breaks the link.
class Link {
 public:
  virtual ~Link() = default;

  /// False once the link is broken.
  virtual bool send(const Step& step) = 0;
  /// For the sending end, beside `send`, which notices a break only with a step to send. True if
  /// the far end fell silent, rather than hanging up.
  virtual bool wait_until_broken() = 0;
  /// Nothing once the link is broken. Throws for a step that is malformed.
  virtual std::optional<Step> receive() = 0;
  /// Breaks the link, which may lose the steps on it. For any thread.
  virtual void cancel() = 0;
};

/// Whoever opens a link to a worker feeds it steps, pulls those that it has finished, or collects
/// what it saves for the KV store.
enum class LinkRole { kFeed, kPull, kCollect };

struct OpenedLink {
  /// Null if the worker cannot be reached, or does not have the ticket.
  std::unique_ptr<Link> link;
  /// The number of the step that the receiving end needs next.
  std::int64_t first_step = 0;
};

}  // namespace baton
