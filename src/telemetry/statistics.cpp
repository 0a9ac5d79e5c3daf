#include "telemetry/statistics.h"

#include <algorithm>

#include "base/log.h"

namespace baton {
namespace {

constexpr std::size_t kRecentRequests = 50;

void observe(LatencyHistogram& histogram, std::chrono::nanoseconds time) {
  constexpr auto& kBounds = LatencyHistogram::kBounds;
  ++histogram.counts.at(std::ranges::lower_bound(kBounds, in_seconds(time)) - kBounds.begin());
  histogram.sum_seconds += in_seconds(time);
}

}  // namespace

void count_request(const Record& record, RequestStatistics& statistics) {
  const Receipt& receipt = record.receipt;
  const std::vector<std::chrono::nanoseconds>& times = receipt.token_times;
  ++statistics.outcomes.at(raw(receipt.outcome));
  ++statistics.cache_hits.at(raw(receipt.cache_hit));
  observe(statistics.queue_time, receipt.queue_time);
  observe(statistics.elapsed, receipt.elapsed);
  if (!times.empty()) observe(statistics.time_to_first_token, times.front());
  if (times.size() > 1)
    observe(statistics.time_per_token, (times.back() - times.front()) / (std::ssize(times) - 1));
  statistics.recent.push_front(
      {receipt.number, receipt.ids.request, receipt.outcome, receipt.started_at, receipt.elapsed,
       times.empty() ? std::nullopt : std::optional(times.front()), record.prompt_length,
       receipt.cached_tokens, static_cast<int>(times.size())});
  if (statistics.recent.size() > kRecentRequests) statistics.recent.pop_back();
}

void log_request(const Record& record) {
  const Receipt& receipt = record.receipt;
  std::vector<log::Field> fields = {
      {"id", receipt.ids.request},
      {"outcome", name_of(receipt.outcome)},
      {"prompt_tokens", std::int64_t{record.prompt_length}},
      {"cached_tokens", std::int64_t{receipt.cached_tokens}},
      {"generated_tokens", std::int64_t{std::ssize(receipt.token_times)}},
      {"seconds", in_seconds(receipt.elapsed)}};
  if (!receipt.token_times.empty())
    fields.push_back({"first_token_seconds", in_seconds(receipt.token_times.front())});
  if (record.error) fields.push_back({"error", name_of(record.error->kind())});
  log::write(log::Level::kInfo, "request ended", fields);
}

}  // namespace baton
