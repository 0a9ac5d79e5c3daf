#include "telemetry/tracing.h"

#include <fmt/format.h>
#include <opentelemetry/trace/context.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <algorithm>

#include "base/text.h"
#include "telemetry/trace_export.h"

namespace baton {
namespace {

namespace otel = opentelemetry;
using Attributes = std::vector<std::pair<otel::nostd::string_view, otel::common::AttributeValue>>;

class TraceHeaders final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit TraceHeaders(const RequestIds& ids) : ids_(ids) {}

  otel::nostd::string_view Get(otel::nostd::string_view name) const noexcept override {
    return name == "traceparent" ? ids_.traceparent : ids_.tracestate;
  }
  void Set(otel::nostd::string_view /*name*/,
           otel::nostd::string_view /*value*/) noexcept override {}

 private:
  const RequestIds& ids_;
};

/// Makes one request's spans after the event, so that tracing takes none of the loop's time.
class TraceBuilder {
 public:
  TraceBuilder(otel::trace::Tracer& tracer, const Record& record)
      : tracer_(tracer), record_(record), receipt_(record.receipt) {}

  void build(const std::string& model, const std::string& operation) {
    const Clock::time_point end = record_.start + receipt_.elapsed;
    const Made root = add_root(model, operation, end);
    if (!root.context.IsSampled()) return;
    if (const std::optional<Preparation>& made = record_.preparation) {
      if (made->rendered) add("template", root, {made->began, *made->rendered});
      add("tokenize", root, {made->rendered.value_or(made->began), made->tokenized});
    }
    const Made queue = add("queue", root, {record_.start, record_.start + receipt_.queue_time});
    const Attributes cache = {{"baton.cache.hit", name_of(receipt_.cache_hit)},
                              {"baton.cache.tokens", receipt_.cached_tokens}};
    if (record_.lookup) add("cache_lookup", queue, *record_.lookup, cache);

    const Clock::time_point first =
        receipt_.token_times.empty() ? end : record_.start + receipt_.token_times.front();
    std::optional<Made> prefill;
    std::optional<Made> decode;
    if (const std::optional<Interval>& admission = record_.admission) {
      add("admit", root, *admission, cache);
      if (admission->end <= first) prefill = add("prefill", root, {admission->end, first});
    }
    if (!receipt_.token_times.empty()) decode = add("decode", root, {first, end});
    for (const StepRecord& step : record_.steps) {
      if (const auto& phase = step.trip.end <= first ? prefill : decode) add_stages(step, *phase);
    }
    add_summary(root, cache);
  }

 private:
  struct Made {
    otel::trace::SpanContext context;
    Interval time;
  };

  otel::nostd::shared_ptr<otel::trace::Span> start(const std::string& name, Clock::time_point begin,
                                                   const Attributes& attributes,
                                                   otel::trace::StartSpanOptions options) {
    options.start_steady_time = begin;
    options.start_system_time = otel::common::SystemTimestamp(
        receipt_.started_at.time_since_epoch() + (begin - record_.start));
    return tracer_.StartSpan(name, attributes, options);
  }

  Made add(const std::string& name, const Made& parent, Interval time,
           const Attributes& attributes = {}) {
    time.begin = std::clamp(time.begin, parent.time.begin, parent.time.end);
    time.end = std::clamp(time.end, time.begin, parent.time.end);
    const auto span = start(name, time.begin, attributes, {.parent = parent.context});
    span->End({time.end});
    return {span->GetContext(), time};
  }

  Made add_root(const std::string& model, const std::string& other_operation,
                Clock::time_point end) {
    const std::optional<Preparation>& made = record_.preparation;
    const std::string operation = made && made->rendered ? "chat" : other_operation;
    const Interval time{made ? std::min(made->began, record_.start) : record_.start, end};
    otel::context::Context none;
    const otel::context::Context caller =
        otel::trace::propagation::HttpTraceContext().Extract(TraceHeaders(receipt_.ids), none);
    const auto span = start(operation + " " + model, time.begin,
                            {{"gen_ai.operation.name", operation},
                             {"gen_ai.provider.name", "baton"},
                             {"gen_ai.request.model", model}},
                            {.parent = caller, .kind = otel::trace::SpanKind::kServer});
    describe(*span);
    span->End({end});
    return {span->GetContext(), time};
  }

  void describe(otel::trace::Span& span) const {
    const std::array<otel::nostd::string_view, 1> reasons = {name_of(receipt_.outcome)};
    span.SetAttribute("gen_ai.response.finish_reasons",
                      otel::nostd::span<const otel::nostd::string_view>(reasons.data(), 1));
    span.SetAttribute("gen_ai.request.temperature", record_.temperature);
    span.SetAttribute("gen_ai.request.top_p", record_.top_p);
    if (record_.max_tokens) span.SetAttribute("gen_ai.request.max_tokens", *record_.max_tokens);
    span.SetAttribute("gen_ai.usage.input_tokens", record_.prompt_length);
    span.SetAttribute("gen_ai.usage.output_tokens", output_length());
    span.SetAttribute("gen_ai.usage.cache_read.input_tokens", receipt_.cached_tokens);
    for (const auto& [name, id] : {std::pair("baton.request.id", &receipt_.ids.request),
                                   {"gen_ai.conversation.id", &receipt_.ids.session},
                                   {"baton.agent_session.id", &receipt_.ids.agent_session}}) {
      if (!id->empty()) span.SetAttribute(name, valid_utf8(*id));
    }
    if (!record_.error) return;
    // Not its message, which a hook may have put anything in.
    span.SetAttribute("error.type", name_of(record_.error->kind()));
    span.SetStatus(otel::trace::StatusCode::kError);
  }

  /// The stages' clocks differ, so the time on the links is spread evenly between them.
  void add_stages(const StepRecord& step, const Made& phase) {
    Clock::duration transit = step.trip.end - step.trip.begin;
    for (const auto& [waiting, computing] : step.stages) transit -= waiting + computing;
    const Clock::duration link = std::max(transit, {}) / std::ssize(step.stages);
    Clock::time_point at = step.trip.begin;
    for (int stage = 0; const auto& [waiting, computing] : step.stages) {
      at += link;
      for (const auto& [what, time] : {std::pair("wait", waiting), {"compute", computing}}) {
        add(fmt::format("stage {} {}", stage, what), phase, {at, at + time},
            {{"baton.stage", stage}});
        at += time;
      }
      ++stage;
    }
  }

  void add_summary(const Made& root, Attributes attributes) {
    attributes.insert(attributes.end(),
                      {{"baton.tokens.prompt", record_.prompt_length},
                       {"baton.tokens.generated", output_length()},
                       {"baton.tokens.drafted", receipt_.drafted_tokens},
                       {"baton.tokens.accepted", receipt_.accepted_tokens},
                       {"baton.model.seconds", in_seconds(receipt_.model_time)},
                       {"baton.detokenize.seconds", in_seconds(record_.detokenize_time)},
                       {"baton.emit.seconds", in_seconds(record_.emit_time)}});
    add("summary", root, {root.time.end, root.time.end}, attributes);
  }

  int output_length() const { return static_cast<int>(receipt_.generated_tokens.size()); }

  otel::trace::Tracer& tracer_;
  const Record& record_;
  const Receipt& receipt_;
};

}  // namespace

std::function<void(const Record&)> make_trace_writer(std::string_view model,
                                                     std::string operation) {
  const auto provider = make_trace_provider();
  if (!provider) return {};
  return [provider, model = valid_utf8(model),
          operation = std::move(operation)](const Record& record) {
    TraceBuilder(*provider->GetTracer("baton", BATON_VERSION), record).build(model, operation);
  };
}

}  // namespace baton
