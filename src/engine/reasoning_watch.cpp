#include "engine/reasoning_watch.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace baton {

ReasoningWatch::ReasoningWatch(Reasoning reasoning)
    : reasoning_(std::move(reasoning)),
      phase_(reasoning_.start.empty() ? Phase::kInside : Phase::kBefore) {}

std::optional<Token> ReasoningWatch::forced() const {
  const bool is_spent = phase_ == Phase::kInside && reasoning_.budget &&
                        tokens_ >= *reasoning_.budget && unfinished_utf8_tail(tail_) == 0;
  if ((!is_spent && closed_ == 0) || closed_ == reasoning_.closing.size()) return std::nullopt;
  return reasoning_.closing[closed_];
}

void ReasoningWatch::accept(Token token, std::string_view bytes) {
  if (const std::optional<Token> wanted = forced()) closed_ = token == wanted ? closed_ + 1 : 0;
  if (phase_ == Phase::kAfter) return;
  tail_ += bytes;
  if (phase_ == Phase::kBefore) {
    tail_.erase(0, tail_.find_first_not_of(" \t\r\n"));
    if (tail_.starts_with(reasoning_.start)) {
      phase_ = Phase::kInside;
    } else if (!reasoning_.start.starts_with(tail_)) {
      phase_ = Phase::kAfter;
    }
    return;
  }
  if (closed_ == 0) ++tokens_;
  if (tail_.find(reasoning_.end) != std::string::npos) phase_ = Phase::kAfter;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), reasoning_.end.size() + 4));
}

}  // namespace baton
