#include <algorithm>
#include <utility>

#include "engine/generation_state.h"

namespace baton {
namespace {

void extend(Output& output, const Output& more) {
  output.text += more.text;
  output.tokens.insert(output.tokens.end(), more.tokens.begin(), more.tokens.end());
  output.summary = more.summary;
}

}  // namespace

void Generation::State::deliver(const Output& output) {
  {
    const std::scoped_lock lock(mutex_);
    extend(unread_, output);
  }
  changed_.notify_one();
}

void Generation::State::fail(const Error& error) {
  {
    const std::scoped_lock lock(mutex_);
    error_ = error;
  }
  changed_.notify_one();
}

Output Generation::State::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  // The bound keeps the clock's arithmetic from overflowing.
  changed_.wait_for(lock, std::min<std::chrono::milliseconds>(patience, std::chrono::days(365)),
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

Output Generation::next(std::chrono::milliseconds patience) { return state_->take(patience); }

Output Generation::wait() {
  Output all;
  while (!all.summary) extend(all, next());
  return all;
}

void Generation::cancel() {
  if (state_) state_->cancel();
}

}  // namespace baton
