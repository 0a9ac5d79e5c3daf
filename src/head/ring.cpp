#include "head/ring.h"

#include <utility>

#include "base/fail.h"
#include "rpc/transport.h"

namespace baton {
namespace {

/// A worker is given up once the links have broken this often without bringing a step round.
constexpr int kMostStrikes = 5;

}  // namespace

/// A link that the head has a hand in: to the first worker, from the last, or between two.
class Ring::Hop {
 public:
  ~Hop() {
    watcher.request_stop();
    carrier.request_stop();
    if (from) from->cancel();
    if (to) to->cancel();
  }

  /// Null stands for the head.
  std::unique_ptr<StepReceiver> from;
  std::unique_ptr<StepSender> to;
  std::jthread carrier;
  std::jthread watcher;
};

Ring::Ring(const ModelFile& model, HeadStage& head, const Dialer& dialer, EventCount& changes,
           std::vector<WorkerStage> seats, Cut last_cut)
    : input_(model),
      last_cut_(std::move(last_cut)),
      head_(head),
      dialer_(dialer),
      changes_(changes),
      seats_(std::move(seats)),
      stages_(static_cast<int>(seats_.size()) + 1) {}

Ring::~Ring() { close(); }

void Ring::submit(Step step, bool awaits_verdicts) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return;
  input_.follow(step);
  head_.expect(step, awaits_verdicts);
  step.returned = returned_;
  step.number = submitted_++;
  stages_ == 1 ? head_.push(std::move(step)) : outbox_.push(std::move(step));
}

void Ring::conclude(std::span<const NeedlessRow> needless, std::int64_t steps) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return;
  head_.skip(needless);
  head_.acknowledge(steps);
}

void Ring::connect(UnreachablePairs& unreachable, const std::stop_token& stop) {
  // From the back, so that no worker waits for one that the head is about to find frozen.
  for (std::size_t i = seats_.size(); i-- > 0;) {
    WorkerSession& worker = *seats_[i].worker.session;
    if (i + 1 == seats_.size()) {
      worker.link(std::nullopt, 0);
      continue;
    }
    const Address& next = seats_[i + 1].worker.session->address();
    const bool tries = !unreachable.has(worker.address(), next);
    seats_[i].is_relayed =
        !worker.link(tries ? std::optional(next) : std::nullopt, seats_[i + 1].ticket);
    if (tries && seats_[i].is_relayed) unreachable.add(worker.address(), next);
  }
  for (std::size_t to = 0; to <= seats_.size() && !seats_.empty(); ++to) {
    if (to == 0 || to == seats_.size() || seats_[to - 1].is_relayed)
      hops_.push_back(open_hop(to, stop));
  }
}

/// The head counts as the seat before the first, and as that after the last.
std::unique_ptr<Ring::Hop> Ring::open_hop(std::size_t to, const std::stop_token& stop) {
  const auto give_up = [&](std::size_t seat) {
    note_break(seat);
    throw WorkerLost(fmt::format("the worker {} takes no steps", seats_[seat].worker.name),
                     Disconnect::Kind::kUnreachable);
  };
  const auto patience = std::max<Clock::duration>(dialer_.silence, std::chrono::seconds(2));
  auto hop = std::make_unique<Hop>();
  std::int64_t first = returned_;
  if (to < seats_.size()) {
    hop->to = std::make_unique<StepSender>(seats_[to].worker.session->address(), dialer_);
    first = hop->to->open(seats_[to].ticket, patience, stop).value_or(-1);
    if (first < 0) give_up(to);
    hop->watcher = std::jthread([this, to, &sender = *hop->to](const std::stop_token& stopped) {
      sender.wait_until_broken();
      if (!stopped.stop_requested()) note_break(to);
    });
  }
  if (to > 0) {
    hop->from = std::make_unique<StepReceiver>(seats_[to - 1].worker.session->address(), dialer_);
    if (!hop->from->open(seats_[to - 1].ticket, first, patience, stop)) give_up(to - 1);
  }

  const std::size_t seat = to == 0 ? 0 : to - 1;
  const auto carry = [this, first, source = hop->from.get(),
                      sink = hop->to.get()](const std::stop_token& stopped) {
    if (source == nullptr) {
      outbox_.pour(first, stopped, [&](Step step) {
        input_.look_up(step);
        return sink->send(step);
      });
      return;
    }
    while (std::optional<Step> step = source->receive()) {
      if (sink == nullptr) finish(std::move(*step));
      if (sink != nullptr && !sink->send(*step)) return;
    }
  };
  hop->carrier = std::jthread(
      [this, seat, carry, session = seats_[seat].worker.session](const std::stop_token& stopped) {
        try {
          carry(stopped);
        } catch (const std::exception& error) {
          session->hang_up({Disconnect::Kind::kFailed, error.what()});
        }
        if (!stopped.stop_requested()) note_break(seat);
      });
  return hop;
}

/// Of what comes back, the head trusts only what it cannot know itself.
void Ring::finish(Step step) {
  const std::shared_ptr<const Step> sent = outbox_.await(returned_, {}, {});
  // Otherwise only the head's graph tells how many values there must be.
  const bool is_by_row = sent && !sent->media && !last_cut_.in_lockstep;
  if (!sent || step.number != sent->number || step.times.size() != seats_.size() ||
      (is_by_row && step.values.size() != sent->rows.size() * last_cut_.width())) {
    fail(ErrorKind::kUnavailable, "it returned a step that it was not sent");
  }
  step.ops = sent->ops;
  step.rows = sent->rows;
  step.media = sent->media;
  ++returned_;
  head_.push(std::move(step));
}

void Ring::note_break(std::size_t seat) {
  std::size_t none = kNoSeat;
  broken_at_.compare_exchange_strong(none, seat);
  changes_.notify();
}

bool Ring::is_broken() const {
  return broken_at_ != kNoSeat || std::ranges::any_of(seats_, [](const WorkerStage& seat) {
           return seat.worker.session->ending() || seat.worker.session->link_break();
         });
}

void Ring::disconnect(UnreachablePairs& unreachable) {
  const bool was_connected = hops_.size() > 1 && !hops_.back()->to;
  hops_.clear();
  std::size_t culprit = broken_at_.exchange(kNoSeat);
  for (std::size_t i = 0; i < seats_.size(); ++i) {
    const WorkerSession& worker = *seats_[i].worker.session;
    if (worker.ending()) culprit = i;
    const std::optional<bool> by_silence = worker.link_break();
    if (!by_silence || i + 1 == seats_.size()) continue;
    if (*by_silence || strikes_ > 1)
      unreachable.add(worker.address(), seats_[i + 1].worker.session->address());
  }
  const bool is_stuck = std::exchange(returned_at_break_, returned_) == returned_ &&
                        (!was_connected || submitted_ > returned_);
  strikes_ = is_stuck ? strikes_ + 1 : 0;
  if (strikes_ >= kMostStrikes && culprit != kNoSeat) blame(culprit);
}

void Ring::blame(std::size_t seat) {
  seats_[seat].worker.session->hang_up({Disconnect::Kind::kFailed, "its links keep breaking"});
}

void Ring::close() {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_closed_, true)) return;
  }
  hops_.clear();
  outbox_.close();
  seats_.clear();
}

}  // namespace baton
