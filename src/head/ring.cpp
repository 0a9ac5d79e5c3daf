#include "head/ring.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "head/group_meeting.h"

namespace baton {

namespace {

/// A worker is given up once the links have broken this often without bringing a step round.
constexpr int kMostStrikes = 5;

/// Takes the pieces of the layers from `first` on out of the step.
std::vector<KvLoad> take_loads_from(int first, Step& step) {
  std::vector<KvLoad> taken = step.loads;
  for (KvLoad& load : taken)
    std::erase_if(load.pieces, [&](const KvPiece& piece) { return piece.layer < first; });
  for (KvLoad& load : step.loads)
    std::erase_if(load.pieces, [&](const KvPiece& piece) { return piece.layer >= first; });
  return taken;
}

}  // namespace

/// A part of the way that passes through the head: to the first worker, from the last, or between
/// two that cannot reach each other.
struct Ring::Hop {
  ~Hop() {
    watcher.request_stop();
    carrier.request_stop();
    if (from) from->cancel();
    if (to) to->cancel();
  }

  /// Null stands for the outbox, and for the head's stage.
  std::unique_ptr<Link> from;
  std::unique_ptr<Link> to;
  std::int64_t first_step = 0;
  std::jthread carrier;
  std::jthread watcher;
};

Ring::Ring(const ModelFile& model, HeadStage& head, EventCount& changes, DiskStore* store,
           const Layout& layout, std::vector<WorkerStage> workers, EpochTraits traits)
    : input_(model),
      last_cut_(layout.slices.back().cuts.entry),
      head_(head),
      changes_(changes),
      store_(store),
      link_(layout.link),
      workers_(std::move(workers)),
      traits_(std::move(traits)) {
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    layers_.push_back(layout.slices[i].layers);
    if (workers_[i].leads) leaders_.push_back(i);
  }
}

Ring::~Ring() { close(); }

void Ring::submit(Step step, bool awaits_verdicts) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return;
  input_.follow(step);
  head_.expect(step, take_loads_from(last_cut_ ? last_cut_->layer : 0, step), awaits_verdicts);
  step.returned = returned_;
  step.number = submitted_++;
  last_cut_ ? outbox_.push(std::move(step)) : head_.push(std::move(step));
}

void Ring::conclude(std::span<const NeedlessRow> needless, std::int64_t steps) {
  const std::scoped_lock lock(mutex_);
  if (!is_closed_) head_.conclude(needless, steps);
}

bool Ring::connect_groups(UnreachablePairs& unreachable, const std::stop_token& stop) {
  const HeadInGroup as_leader = [this](std::shared_ptr<Exchange> own) {
    exchange_ = std::move(own);
  };
  std::vector<WorkerSession*> members;
  for (const WorkerStage& stage : workers_) {
    members.push_back(stage.worker.session.get());
    const bool has_head = !stage.leads && &stage == &workers_.back();
    if (!stage.leads && !has_head) continue;
    if ((members.size() > 1 || has_head) &&
        !hold_meeting(members, has_head ? as_leader : HeadInGroup(), {.link = link_}, stop)) {
      if (stop.stop_requested()) return false;
      // A worker that has just died is the likelier cause.
      call_roll();
      // If each can meet the head, it is two of them that cannot reach each other.
      const WorkerSession& culprit =
          **std::find_if(members.begin(), members.end() - 1,
                         [](WorkerSession* member) { return !time_group_link(*member); });
      unreachable.keep_out_of_groups(culprit.greeting().instance);
      throw WorkerLost(
          fmt::format("the worker {} cannot connect with its group", culprit.address().to_string()),
          Disconnect::Kind::kUnreachable);
    }
    members.clear();
  }
  return true;
}

void Ring::call_roll() {
  for (const WorkerStage& stage : workers_) stage.worker.session->forward(std::nullopt, 0);
}

bool Ring::connect(UnreachablePairs& unreachable, const std::stop_token& stop) {
  if (!connect_groups(unreachable, stop)) return false;
  // From the back, so that no worker waits for one that the head is about to find frozen.
  for (std::size_t i = leaders_.size(); i-- > 0;) {
    WorkerStage& stage = workers_[leaders_[i]];
    WorkerSession& worker = *stage.worker.session;
    if (i + 1 == leaders_.size()) {
      worker.forward(std::nullopt, 0);
      continue;
    }
    const WorkerStage& following = workers_[leaders_[i + 1]];
    const Address& next = following.worker.session->address();
    const bool tries = !unreachable.has(worker.address(), next);
    stage.is_relayed =
        !worker.forward(tries ? std::optional(next) : std::nullopt, following.ticket);
    if (tries && stage.is_relayed) unreachable.add(worker.address(), next);
  }
  for (const std::size_t leader : leaders_) {
    if (store_ != nullptr && !open_collector(leader, stop)) return false;
  }
  // Their parts may have been on the links that broke.
  if (store_ != nullptr) store_->abandon_saves();
  for (std::size_t to = 0; to <= leaders_.size() && last_cut_; ++to) {
    const bool passes_head =
        to == 0 || to == leaders_.size() || workers_[leaders_[to - 1]].is_relayed;
    if (passes_head && !open_hop(to, stop)) return false;
  }
  return true;
}

/// The link is null only at a stop.
OpenedLink Ring::open_link(std::size_t worker, LinkRole role, std::int64_t first_step,
                           const std::stop_token& stop) {
  const WorkerStage& stage = workers_[worker];
  OpenedLink opened = stage.worker.session->open_link(role, stage.ticket, first_step, stop);
  if (opened.link || stop.stop_requested()) return opened;
  note_break(worker);
  throw WorkerLost(fmt::format("the worker {} takes no steps", stage.worker.name),
                   Disconnect::Kind::kUnreachable);
}

bool Ring::open_collector(std::size_t worker, const std::stop_token& stop) {
  auto hop = std::make_unique<Hop>();
  hop->from = open_link(worker, LinkRole::kCollect, 0, stop).link;
  if (!hop->from) return false;
  hop->carrier = std::jthread([this, worker, &link = *hop->from](const std::stop_token& stopped) {
    collect(link, worker, stopped);
  });
  collectors_.push_back(std::move(hop));
  return true;
}

void Ring::collect(Link& link, std::size_t worker, const std::stop_token& stop) {
  try {
    for (SlowLink slowed(link_); std::optional<Step> step = link.receive();) {
      if (link_.bytes_per_second > 0)
        sleep_for(slowed.arrival(*step) - link_.delay - Clock::now(), stop);
      for (KvSaved& part : step->saved) {
        for (const KvPiece& piece : part.pieces) {
          if (!layers_[worker].contains(piece.layer))
            fail(ErrorKind::kUnavailable, "it saved the KV of a layer that it does not hold");
        }
        store_->take(std::move(part), traits_.stages);
      }
    }
  } catch (const std::exception& error) {
    workers_[worker].worker.session->hang_up({Disconnect::Kind::kFailed, error.what()});
  }
  if (!stop.stop_requested()) note_break(worker);
}

/// `to` is a place among the leaders. The head counts as the stage before the first, and as that
/// after the last.
bool Ring::open_hop(std::size_t to, const std::stop_token& stop) {
  auto hop = std::make_unique<Hop>();
  hop->first_step = returned_;
  const auto open = [&](std::size_t i, LinkRole role) {
    OpenedLink opened = open_link(leaders_[i], role, hop->first_step, stop);
    if (role == LinkRole::kFeed) hop->first_step = opened.first_step;
    return std::move(opened.link);
  };
  if (to < leaders_.size()) hop->to = open(to, LinkRole::kFeed);
  if (to > 0) hop->from = open(to - 1, LinkRole::kPull);
  if (stop.stop_requested()) return false;

  if (hop->to) {
    hop->watcher = std::jthread([this, to, &link = *hop->to](const std::stop_token& stopped) {
      link.wait_until_broken();
      if (!stopped.stop_requested()) note_break(leaders_[to]);
    });
  }
  hop->carrier = std::jthread([this, to, &own = *hop](const std::stop_token& stopped) {
    carry(own, leaders_.empty() ? 0 : leaders_[to == 0 ? 0 : to - 1], stopped);
  });
  hops_.push_back(std::move(hop));
  return true;
}

/// Until a link breaks, which is then put down to that worker.
void Ring::carry(const Hop& hop, std::size_t worker, const std::stop_token& stop) {
  const auto pass_on = [&](Step step) {
    if (hop.to) return hop.to->send(step);
    finish(std::move(step));
    return true;
  };
  try {
    if (hop.from) {
      for (std::optional<Step> step; (step = hop.from->receive()) && pass_on(std::move(*step));) {
      }
    } else {
      // Here, and not in `submit`, since the loop must not wait for the disk.
      outbox_.send_from(hop.first_step, stop, [&](Step step) {
        input_.look_up(step);
        return pass_on(std::move(step));
      });
    }
  } catch (const std::exception& error) {
    if (!hop.from) return head_.fail(error);
    workers_[worker].worker.session->hang_up({Disconnect::Kind::kFailed, error.what()});
  }
  if (!stop.stop_requested()) note_break(worker);
}

/// Of a step that comes back, the head trusts only what it cannot know itself.
void Ring::finish(Step step) {
  const std::shared_ptr<const Step> sent = outbox_.find(returned_);
  // Otherwise only the head's graph tells how many values there must be.
  const bool is_by_row =
      sent && !sent->media && !sent->is_blank && last_cut_ && !last_cut_->in_lockstep;
  if (!sent || step.number != sent->number || step.times.size() != leaders_.size() ||
      (is_by_row && step.values.size() != sent->rows.size() * last_cut_->width())) {
    fail(ErrorKind::kUnavailable, "it returned a step that it was not sent");
  }
  step.ops = sent->ops;
  step.rows = sent->rows;
  step.media = sent->media;
  step.is_blank = sent->is_blank;
  step.bystanders = sent->bystanders;
  step.saved.clear();
  ++returned_;
  head_.push(std::move(step));
}

void Ring::note_break(std::size_t worker) {
  std::size_t none = kNoWorker;
  broken_at_.compare_exchange_strong(none, worker);
  changes_.notify();
}

bool Ring::is_broken() const {
  return broken_at_ != kNoWorker || std::ranges::any_of(workers_, [](const WorkerStage& stage) {
           const WorkerSession::State state = stage.worker.session->state();
           return state.disconnect || state.link_break;
         });
}

void Ring::disconnect(UnreachablePairs& unreachable) {
  const bool was_connected = hops_.size() > 1 && !hops_.back()->to;
  if (exchange_) exchange_->cancel();
  hops_.clear();
  collectors_.clear();
  std::size_t culprit = broken_at_.exchange(kNoWorker);
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    const WorkerSession& worker = *workers_[i].worker.session;
    if (worker.state().disconnect) culprit = i;
    const std::optional<bool> by_silence = worker.state().link_break;
    const auto next = std::ranges::upper_bound(leaders_, i);
    if (!by_silence || next == leaders_.end()) continue;
    if (*by_silence || strikes_ > 1)
      unreachable.add(worker.address(), workers_[*next].worker.session->address());
  }
  const bool is_stuck = std::exchange(returned_at_break_, returned_) == returned_ &&
                        (!was_connected || submitted_ > returned_);
  strikes_ = is_stuck ? strikes_ + 1 : 0;
  if (strikes_ >= kMostStrikes && culprit != kNoWorker) {
    workers_[culprit].worker.session->hang_up(
        {Disconnect::Kind::kFailed, "its links keep breaking"});
  }
}

void Ring::close() {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_closed_, true)) return;
  }
  if (exchange_) exchange_->cancel();
  hops_.clear();
  collectors_.clear();
  outbox_.close();
  workers_.clear();
}

}  // namespace baton
