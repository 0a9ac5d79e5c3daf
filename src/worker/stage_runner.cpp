#include "worker/stage_runner.h"

#include <numeric>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"

namespace baton {

StageRunner::StageRunner(std::uint64_t ticket, Stage& stage, LinkLimits link, Listener listener)
    : ticket_(ticket), stage_(stage), listener_(std::move(listener)) {
  inbox_.slow_down(link);
  computer_ = std::jthread([this] { watch([this] { compute(); }); });
}

std::int64_t StageRunner::expected() {
  const std::scoped_lock lock(mutex_);
  return expected_;
}

std::string StageRunner::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void StageRunner::receive_from(Link& link) {
  try {
    while (std::optional<Step> step = link.receive()) {
      if (!accept(std::move(*step))) return;
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

bool StageRunner::accept(Step step) {
  const std::scoped_lock lock(mutex_);
  if (!is_open_) return false;
  // A link that has been replaced may have brought the step after all.
  if (step.number < expected_) return true;
  if (step.number > expected_)
    fail(ErrorKind::kInvalidArgument, "step {} came before step {}", step.number, expected_);
  stage_.check(step);
  check_credit(step);
  ++expected_;
  return inbox_.push(std::move(step));
}

/// A head keeps within its credit, which so bounds the inbox and the outbox together.
void StageRunner::check_credit(const Step& step) {
  constexpr std::size_t kLeastStepBytes = 64 << 10;
  if (step.returned > computed_)
    fail(ErrorKind::kInvalidArgument, "a step counts as returned before it was computed");
  while (std::ssize(held_) > step.number - step.returned) held_.pop_front();
  if (std::reduce(held_.begin(), held_.end()) > std::size_t{2} * Step::kCreditBytes &&
      held_.size() > 1) {
    fail(ErrorKind::kInvalidArgument, "more steps were sent than may be in flight");
  }
  held_.push_back(std::max(kLeastStepBytes, step.bytes() + std::span(step.ops).size_bytes() +
                                                std::span(step.not_dropped).size_bytes()));
}

void StageRunner::compute() {
  while (std::optional<Step> step = inbox_.pop()) {
    step->saved.clear();
    stage_.run(*step);
    std::unique_lock lock(mutex_);
    if (saved_) saved_->push(std::move(step->saved));
    lock.unlock();
    step->saved.clear();
    ++computed_;
    outbox_.push(std::move(*step));
  }
}

void StageRunner::watch(const std::function<void()>& work) {
  try {
    work();
  } catch (const GroupBroken&) {
    if (const std::scoped_lock lock(mutex_); is_open_) listener_.on_link_break(false);
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void StageRunner::join(std::shared_ptr<Exchange> exchange) {
  if (exchange_) fail(ErrorKind::kInvalidArgument, "the stage is in a group already");
  stage_.join(exchange_ = std::move(exchange));
  follower_ = std::jthread([this] { watch([this] { stage_.follow(); }); });
}

void StageRunner::give_up(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(is_open_, false)) return;
  inbox_.close();
  log::error("{}", reason);
  failure_ = valid_utf8(reason);
  listener_.on_failure(failure_);
  if (saved_) saved_->close();
  outbox_.close();
}

bool StageRunner::send_to(Link& link, std::int64_t first) {
  const std::jthread sender([&](const std::stop_token& stop) {
    outbox_.send_from(first, stop, [&](const Step& step) { return link.send(step); });
    link.cancel();
  });
  const bool was_silent = link.wait_until_broken();
  link.cancel();
  return was_silent;
}

std::shared_ptr<SavedQueue> StageRunner::collect() {
  const std::scoped_lock lock(mutex_);
  if (saved_) saved_->close();
  saved_ = std::make_shared<SavedQueue>();
  if (!is_open_) saved_->close();
  return saved_;
}

void StageRunner::forward(OpenedLink next) {
  forwarder_ = {};
  if (!next.link) return;
  forwarder_ = std::jthread([this, next = std::move(next)](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&] { next.link->cancel(); });
    const bool was_silent = send_to(*next.link, next.first_step);
    if (!stop.stop_requested()) listener_.on_link_break(was_silent);
  });
}

void StageRunner::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_open_ = false;
    if (saved_) saved_->close();
  }
  inbox_.close();
  if (exchange_) exchange_->cancel();
  forward({});
  outbox_.close();
  follower_ = {};
  computer_ = {};
}

}  // namespace baton
