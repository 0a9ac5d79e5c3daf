#include <algorithm>
#include <utility>

#include "engine/generation_state.h"

namespace baton {
namespace {

/// Keeps the clock's arithmetic from overflowing.
std::chrono::milliseconds bounded(std::chrono::milliseconds patience) {
  return std::min<std::chrono::milliseconds>(patience, std::chrono::days(365));
}

void extend(Output& output, const Output& more) {
  output.text += more.text;
  output.tokens.insert(output.tokens.end(), more.tokens.begin(), more.tokens.end());
  output.logprobs.insert(output.logprobs.end(), more.logprobs.begin(), more.logprobs.end());
  if (!more.prompt_logprobs.empty()) output.prompt_logprobs = more.prompt_logprobs;
  if (!more.pooled.empty()) output.pooled = more.pooled;
  output.summary = more.summary;
}

}  // namespace

void Generation::State::start() {
  {
    const std::scoped_lock lock(mutex_);
    started_ = true;
  }
  changed_.notify_one();
}

bool Generation::State::wait_until_started(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, bounded(patience),
                    [this] { return started_ || unread_.summary || error_; });
  if (error_ && !started_) throw Error(*error_);
  return started_ || unread_.summary;
}

void Generation::State::deliver(const Output& output) {
  {
    const std::scoped_lock lock(mutex_);
    extend(unread_, output);
  }
  changed_.notify_one();
  if (output.summary) ended_.notify_one();
}

void Generation::State::fail(const Error& error) {
  {
    const std::scoped_lock lock(mutex_);
    error_ = error;
  }
  changed_.notify_one();
  ended_.notify_one();
}

bool Generation::State::wait_until_ended(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return ended_.wait_for(lock, bounded(patience), [this] { return unread_.summary || error_; });
}

Output Generation::State::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, bounded(patience),
                    [this] { return !unread_.tokens.empty() || unread_.summary || error_; });
  if (error_ && unread_.tokens.empty()) throw Error(*error_);
  return std::exchange(unread_, {.text = {}, .tokens = {}, .summary = unread_.summary});
}

void Generation::State::cancel() {
  const std::scoped_lock lock(mutex_);
  if (!unread_.summary && !error_) on_cancel_();
}

Generation::Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  if (this != &other) {
    cancel();
    state_ = std::move(other.state_);
  }
  return *this;
}

Generation::~Generation() { cancel(); }

bool Generation::wait_until_started(std::chrono::milliseconds patience) {
  return state_->wait_until_started(patience);
}

Output Generation::next(std::chrono::milliseconds patience) { return state_->take(patience); }

Output Generation::wait() {
  Output all;
  while (!all.summary) extend(all, next());
  return all;
}

bool Generation::wait_until_ended(std::chrono::milliseconds patience) {
  return state_->wait_until_ended(patience);
}

void Generation::cancel() {
  if (state_) state_->cancel();
}

}  // namespace baton
