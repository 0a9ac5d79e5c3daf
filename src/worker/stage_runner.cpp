#include "worker/stage_runner.h"

#include <numeric>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"

namespace baton {

StageRunner::StageRunner(std::uint64_t ticket, Stage& stage, LinkLimits link, Alarm alarm)
    : ticket_(ticket), stage_(stage), alarm_(std::move(alarm)) {
  inbox_.slow_down(link);
  computer_ = std::jthread([this] { compute(); });
}

std::int64_t StageRunner::expected() {
  const std::scoped_lock lock(mutex_);
  return expected_;
}

std::string StageRunner::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

bool StageRunner::accept(const wire::Step& message) {
  try {
    Step step = decode(message);
    const std::scoped_lock lock(mutex_);
    if (!is_open_) return false;
    // A stream that has been replaced may have brought it after all.
    if (step.number < expected_) return true;
    if (step.number > expected_)
      fail(ErrorKind::kInvalidArgument, "step {} came before step {}", step.number, expected_);
    stage_.check(step);
    check_credit(step);
    ++expected_;
    return inbox_.push(std::move(step));
  } catch (const std::exception& error) {
    give_up(error.what());
    return false;
  }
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
  held_.push_back(std::max(kLeastStepBytes, std::span(step.values).size_bytes() +
                                                std::span(step.ops).size_bytes() +
                                                std::span(step.not_dropped).size_bytes()));
}

void StageRunner::compute() {
  try {
    while (std::optional<Step> step = inbox_.pop()) {
      stage_.run(*step);
      ++computed_;
      outbox_.push(std::move(*step));
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void StageRunner::give_up(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(is_open_, false)) return;
  inbox_.close();
  log::error("{}", reason);
  failure_ = valid_utf8(reason);
  wire::Report report;
  report.mutable_failure()->set_message(failure_);
  alarm_(report);
  outbox_.close();
}

bool StageRunner::forward(const wire::Link& order, const std::optional<ClusterKey>& key,
                          const std::stop_token& stop) {
  stop_forwarding();
  if (order.next_address().empty()) return false;
  const Dialer dialer{key, std::chrono::milliseconds(order.silence_ms())};
  next_ = std::make_unique<StepSender>(Address::parse(order.next_address()), dialer);
  const std::optional<std::int64_t> first = next_->open(
      order.next_ticket(), std::min<Clock::duration>(dialer.silence, kPatienceWithNext), stop);
  if (!first) {
    next_.reset();
    return false;
  }
  forwarder_ = std::jthread([this, first = *first](const std::stop_token& stopped) {
    outbox_.pour(first, stopped, [this](const Step& step) { return next_->send(step); });
    next_->cancel();
  });
  link_watcher_ = std::jthread([this](const std::stop_token& stopped) {
    wire::Report report;
    report.mutable_link_break()->set_was_silent(next_->wait_until_broken());
    if (!stopped.stop_requested()) alarm_(report);
  });
  return true;
}

void StageRunner::stop_forwarding() {
  link_watcher_.request_stop();
  if (next_) next_->cancel();
  forwarder_ = {};
  link_watcher_ = {};
  next_.reset();
}

void StageRunner::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_open_ = false;
  }
  inbox_.close();
  stop_forwarding();
  outbox_.close();
  computer_ = {};
}

}  // namespace baton
