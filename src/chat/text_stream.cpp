#include "chat/text_stream.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"

namespace baton {

TextStream::TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
  for (std::string& stop : stops_) stop = valid_utf8(stop);
}

std::string TextStream::push(std::string_view bytes) {
  std::string& pending = unfinished_character_;
  pending += bytes;
  const std::size_t whole = pending.size() - unfinished_utf8_tail(pending);
  held_ += valid_utf8(std::string_view(pending).substr(0, whole));
  pending.erase(0, whole);

  // The stop that ends first wins, as it would if the text came a byte at a time.
  std::pair<std::size_t, std::size_t> end_and_start{std::string::npos, 0};
  for (const std::string& stop : stops_) {
    const std::size_t start = held_.find(stop);
    if (start != std::string::npos)
      end_and_start = std::min(end_and_start, {start + stop.size(), start});
  }
  if (const auto [end, start] = end_and_start; end != std::string::npos) {
    stop_text_ = held_.substr(start, end - start);
    return std::exchange(held_, {}).substr(0, start);
  }

  std::size_t safe = 0;
  const auto could_start_here = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(safe));
  };
  while (safe < held_.size() && std::ranges::none_of(stops_, could_start_here)) ++safe;
  std::string released = held_.substr(0, safe);
  held_.erase(0, safe);
  return released;
}

std::string TextStream::finish() { return std::exchange(held_, {}); }

void check_stops(const std::vector<std::string>& stops) {
  constexpr std::size_t kMaxStops = 256;
  constexpr std::size_t kMaxStopBytes = 1024;
  const auto too_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
  if (stops.size() > kMaxStops || std::ranges::any_of(stops, too_long)) {
    fail(ErrorKind::kInvalidArgument, "stop may have at most {} texts of {} bytes each", kMaxStops,
         kMaxStopBytes);
  }
}

}  // namespace baton
