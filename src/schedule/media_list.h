#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "schedule/step.h"

namespace baton {

/// Where a prompt has media, and which of them have their embeddings.
class MediaList {
 public:
  explicit MediaList(std::vector<MediaSpan> spans = {})
      : spans_(std::move(spans)), is_ready_(spans_.size()) {}

  const std::vector<MediaSpan>& spans() const { return spans_; }
  bool is_ready(std::size_t index) const { return is_ready_[index]; }
  void set_ready(std::size_t index) { is_ready_.at(index) = true; }

  /// The first that does not lie wholly before `place`; or their number.
  std::size_t next(int place) const {
    return std::ranges::upper_bound(spans_, place, {}, &MediaSpan::end) - spans_.begin();
  }
  /// Where the text from `place` on ends, if media follow. Within one, that is before `place`.
  std::optional<int> text_end(int place) const {
    const std::size_t index = next(place);
    return index < spans_.size() ? std::optional(spans_[index].start) : std::nullopt;
  }
  /// The longest length up to `length` at which the prompt can be cut, which is not within media.
  int round_down(int length) const { return std::min(length, text_end(length).value_or(length)); }

 private:
  std::vector<MediaSpan> spans_;
  std::vector<bool> is_ready_;
};

}  // namespace baton
