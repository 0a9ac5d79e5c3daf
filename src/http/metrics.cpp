#include "http/metrics.h"

#include <fmt/format.h>

namespace baton::http {

std::string format_metrics(const EngineStatus& status) {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP baton_{0} {1}\n# TYPE baton_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    declare(name, help);
    text += fmt::format("baton_{} {}\n", name, value);
  };
  add("healthy", "1 while every stage can serve.", status.problem.empty() ? 1 : 0);
  add("epochs_total", "Rings that have been assembled.", status.epoch);
  add("links_mended_total", "Broken links that cost no KV cache.", status.links_mended);
  add("requests_running", "Requests in the ring.", status.running_requests);
  add("requests_queued", "Requests that wait for their turn.", status.queued_requests);
  add("requests_ended_total", "Requests that have ended, in any way.", status.requests_ended);
  add("preemptions_total", "Times that a request gave up its KV cells.", status.preemptions);
  add("kv_tokens", "The size of the KV pool.", status.kv_tokens);
  add("kv_tokens_used", "KV cells that running requests hold.", status.kv_tokens_used);
  add("kv_tokens_cached", "KV cells that hold only cached prefixes.", status.kv_tokens_idle);
  add("sequences_busy", "Sequences in use, being cleaned up or retired.", status.busy_sequences);
  add("tokens_computed_total", "Tokens that have entered the ring.", status.tokens_computed);
  add("tokens_cached_total", "Prompt tokens that came from a cache.", status.tokens_cached);
  add("tokens_generated_total", "Tokens of output.", status.tokens_generated);
  add("tokens_drafted_total", "Guesses that were sent round the ring.", status.tokens_drafted);
  add("tokens_accepted_total", "Those of them that were right.", status.tokens_accepted);
  declare("stage_busy_seconds_total", "Time that each stage has spent on steps.");
  for (std::size_t i = 0; i < status.stages.size(); ++i) {
    text += fmt::format("baton_stage_busy_seconds_total{{stage=\"{}\"}} {}\n", i,
                        std::chrono::duration<double>(status.stages[i].busy_time).count());
  }
  return text;
}

}  // namespace baton::http
