// GET /metrics

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

#include "base/log.h"
#include "base/text.h"
#include "http/apis.h"
#include "telemetry/record.h"

namespace baton::http {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class MetricList {
 public:
  /// A counter if its name ends in `_total`, else a gauge.
  template <typename Number>
  void add(const std::string& name, const char* help, Number value, Labels labels = {}) {
    const bool counts = name.ends_with("_total");
    prometheus::ClientMetric& metric = sample(
        name, help, counts ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge);
    std::ranges::move(labels, std::back_inserter(metric.label));
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void add_histogram(const std::string& name, const char* help, const LatencyHistogram& values) {
    constexpr auto& kBounds = LatencyHistogram::kBounds;
    auto& histogram = sample(name, help, prometheus::MetricType::Histogram).histogram;
    histogram.sample_sum = values.sum_seconds;
    for (std::size_t i = 0; i < values.counts.size(); ++i) {
      histogram.sample_count += values.counts[i];
      histogram.bucket.push_back(
          {histogram.sample_count,
           i < kBounds.size() ? kBounds[i] : std::numeric_limits<double>::infinity()});
    }
  }

  /// For every metric from now on.
  void set_labels(Labels labels) { labels_ = std::move(labels); }
  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& sample(const std::string& name, const char* help,
                                   prometheus::MetricType type) {
    auto family = std::ranges::find(families_, "baton_" + name, &prometheus::MetricFamily::name);
    if (family == families_.end())
      family = families_.insert(family, {"baton_" + name, help, type, {}});
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = labels_;
    return metric;
  }

  Labels labels_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_engine_metrics(const EngineStatus& status, MetricList& list) {
  list.add("healthy", "1 while every stage can serve.", status.problem.empty());
  list.add("epochs_total", "Rings that have been assembled.", status.epoch);
  list.add("stages_lost_total", "Lost stages, each of which needed a recovery.",
           status.stages_lost);
  list.add("links_mended_total", "Broken links that cost no KV cache.", status.links_mended);
  list.add("requests_running", "Requests in the ring.", status.running_requests);
  list.add("requests_queued", "Requests that wait for their turn.", status.queued_requests);
  list.add("requests_ended_total", "Requests that have ended, in any way.", status.requests_ended);
  list.add("preemptions_total", "Times that a request gave up its KV cells.", status.preemptions);
  list.add("kv_tokens", "The size of the KV pool.", status.kv_tokens);
  list.add("kv_tokens_used", "KV cells that running requests hold.", status.kv_tokens_used);
  list.add("kv_tokens_cached", "KV cells that hold only cached prefixes.", status.kv_tokens_idle);
  list.add("kv_store_bytes", "What the KV store takes on disk.", status.kv_store_bytes);
  list.add("tokens_restored_total", "Tokens that came from the KV store.", status.tokens_restored);
  list.add("sequences_busy", "Sequences in use, being cleaned up or retired.",
           status.busy_sequences);
  list.add("tokens_computed_total", "Tokens that have entered the ring.", status.tokens_computed);
  list.add("tokens_cached_total", "Prompt tokens that came from a cache.", status.tokens_cached);
  list.add("tokens_generated_total", "Tokens of output.", status.tokens_generated);
  list.add("tokens_drafted_total", "Draft tokens that were sent round the ring.",
           status.tokens_drafted);
  list.add("tokens_accepted_total", "Those of them that were right.", status.tokens_accepted);
  list.add("receipts_dropped_total", "Receipts lost to a slow or failing sink.",
           status.receipts_dropped);
}

void add_request_metrics(const RequestStatistics& requests, MetricList& list) {
  for (std::size_t i = 0; i < requests.outcomes.size(); ++i) {
    list.add("request_outcomes_total", "Requests that have ended, by how.", requests.outcomes[i],
             {{"outcome", name_of(static_cast<Outcome>(i))}});
  }
  for (std::size_t i = 0; i < requests.cache_hits.size(); ++i) {
    list.add("cache_hits_total", "Requests that have ended, by what they found in the caches.",
             requests.cache_hits[i], {{"kind", name_of(static_cast<CacheHit>(i))}});
  }
  list.add_histogram("queue_seconds", "A request's wait for its turn.", requests.queue_time);
  list.add_histogram("first_token_seconds", "From a request's start to its first token.",
                     requests.time_to_first_token);
  list.add_histogram("token_seconds", "A request's mean time for a later token.",
                     requests.time_per_token);
  list.add_histogram("request_seconds", "From a request's start to its end.", requests.elapsed);
}

void add_stage_metrics(const std::vector<StageStatus>& stages, MetricList& list) {
  const auto add = [&](const char* name, const char* help, const auto& value_of) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      if (const std::optional<double> value = value_of(stages[i])) {
        list.add(name, help, *value,
                 {{"stage", std::to_string(i)}, {"address", printable(stages[i].address)}});
      }
    }
  };
  add("stage_busy_seconds_total", "Time that a stage has spent on steps.",
      [](const StageStatus& stage) { return in_seconds(stage.busy_time); });
  add("stage_busy_share", "The same as a share of the last few seconds.",
      [](const StageStatus& stage) { return stage.busy_share; });
  add("stage_memory_bytes", "The memory that the plan gives a stage.",
      [](const StageStatus& stage) { return static_cast<double>(stage.memory_bytes); });
  add("stage_link_seconds", "Half of a round trip from the head.", [](const StageStatus& stage) {
    return stage.link_time ? std::optional(in_seconds(*stage.link_time)) : std::nullopt;
  });
}

}  // namespace

Reply metrics(const Site& site, const Incoming& /*incoming*/) {
  MetricList list;
  list.add("log_lines_dropped_total", "Lines lost to a log that nobody read.",
           log::lines_dropped());
  for (const ModelStatus& model : site.models.list()) {
    if (!site.models.is_single()) list.set_labels({{"model", printable(model.name)}});
    list.add("model_loaded", "1 while a model is loaded.", model.engine.has_value());
    if (!model.engine) continue;
    add_engine_metrics(*model.engine, list);
    add_request_metrics(model.engine->requests, list);
    add_stage_metrics(model.engine->stages, list);
  }
  return {200, list.text(), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace baton::http
