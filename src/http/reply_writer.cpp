#include "http/reply_writer.h"

#include <fmt/format.h>

#include <array>
#include <random>

#include "http/errors.h"
#include "telemetry/record.h"

namespace baton::http {

void ReplyWriter::fail(const Error& error) { send(Json::parse(error_reply("", error).body)); }

void ReplyWriter::send(const Json& data, std::string_view name) {
  if (!streams_) return;
  if (std::string_view(stream_type_) == kJsonLines) {
    events_ += serialize(data) + '\n';
    return;
  }
  if (!name.empty()) events_ += fmt::format("event: {}\n", name);
  events_ += fmt::format("data: {}\n\n", serialize(data));
}

void ReplyWriter::send_typed(std::string_view type, const Json& fields) {
  if (!streams_) return;
  Json data = {{"type", type}};
  data.update(fields);
  send(data, type);
}

void ReplyWriter::send_done() { events_ += "data: [DONE]\n\n"; }

std::string random_id(std::string_view prefix) {
  std::random_device entropy;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, entropy(), entropy(), entropy());
}

Json timings(const Summary& summary) {
  Json fields = {
      {"cache_n", summary.cached_tokens},
      {"cache_hit", name_of(summary.cache_hit)},
      {"restore_ms", std::chrono::duration<double, std::milli>(summary.restore_time).count()},
      {"draft_n", summary.drafted_tokens},
      {"draft_n_accepted", summary.accepted_tokens}};
  const auto add = [&](const std::string& phase, int tokens, int timed,
                       std::chrono::nanoseconds time) {
    const double ms = std::chrono::duration<double, std::milli>(time).count();
    const bool has_rate = timed > 0 && ms > 0;
    fields[phase + "_n"] = tokens;
    fields[phase + "_ms"] = ms;
    fields[phase + "_per_token_ms"] = has_rate ? ms / timed : 0.0;
    fields[phase + "_per_second"] = has_rate ? 1000 * timed / ms : 0.0;
  };
  const int computed = summary.prompt_tokens - summary.cached_tokens;
  add("prompt", computed, computed, summary.prompt_time);
  // The first token's time is the prompt's.
  add("predicted", summary.generated_tokens, summary.generated_tokens - 1, summary.generation_time);
  return fields;
}

}  // namespace baton::http
