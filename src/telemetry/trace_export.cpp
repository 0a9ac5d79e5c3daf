#include "telemetry/trace_export.h"

#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_options.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/samplers/parent_factory.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h>
#include <opentelemetry/sdk/trace/tracer_provider_factory.h>

#include <atomic>
#include <cstdlib>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "base/types.h"
#include "telemetry/background_queue.h"

namespace baton {
namespace {

namespace otel_sdk = opentelemetry::sdk;
namespace otlp = opentelemetry::exporter::otlp;

/// The SDK would otherwise write to standard output.
class SdkLog final : public otel_sdk::common::internal_log::LogHandler {
 public:
  void Handle(otel_sdk::common::internal_log::LogLevel /*level*/, const char* /*file*/,
              int /*line*/, const char* message,
              const otel_sdk::common::AttributeMap& /*more*/) noexcept override {
    if (message != nullptr) log::warning("OpenTelemetry: {:.300}", message);
  }
};

/// Sends nothing after a deadline. At its shutdown the SDK tries every batch that waits, whatever
/// time it is given, and a collector that is silent costs a whole timeout for each.
class DeadlineExporter final : public otel_sdk::trace::SpanExporter {
 public:
  explicit DeadlineExporter(std::unique_ptr<SpanExporter> exporter)
      : exporter_(std::move(exporter)) {}

  /// For any thread.
  void give_up_at(Clock::time_point deadline) { deadline_ = deadline; }

  std::unique_ptr<otel_sdk::trace::Recordable> MakeRecordable() noexcept override {
    return exporter_->MakeRecordable();
  }

  otel_sdk::common::ExportResult Export(
      const opentelemetry::nostd::span<std::unique_ptr<otel_sdk::trace::Recordable>>&
          spans) noexcept override {
    if (Clock::now() < deadline_.load()) return exporter_->Export(spans);
    lost_ += spans.size();
    return otel_sdk::common::ExportResult::kFailure;
  }

  bool ForceFlush(std::chrono::microseconds timeout) noexcept override {
    return exporter_->ForceFlush(timeout);
  }

  bool Shutdown(std::chrono::microseconds timeout) noexcept override {
    if (lost_ > 0) log::warning("{} spans are lost, since the collector has not caught up", lost_);
    return exporter_->Shutdown(timeout);
  }

 private:
  std::unique_ptr<SpanExporter> exporter_;
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();
  std::size_t lost_ = 0;
};

std::string setting(const char* name, const std::string& fallback = "") {
  return lower_case(trim(environment_variable(name).value_or(fallback)));
}

[[noreturn]] void reject_setting(const char* name, std::string_view value, const char* choices) {
  fail(ErrorKind::kInvalidArgument, "{} is '{}', but must be {}", name, value, choices);
}

std::unique_ptr<otel_sdk::trace::SpanExporter> make_exporter() {
  const std::string protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
                                       setting("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"));
  if (protocol == "grpc") return otlp::OtlpGrpcExporterFactory::Create();
  if (protocol != "http/protobuf" && protocol != "http/json")
    reject_setting("OTEL_EXPORTER_OTLP_PROTOCOL", protocol, "grpc, http/protobuf or http/json");
  // The SDK adds its path to an endpoint that may end in a slash.
  otlp::OtlpHttpExporterOptions options;
  if (constexpr std::string_view kDoubled = "//v1/traces"; options.url.ends_with(kDoubled))
    options.url.erase(options.url.size() - kDoubled.size(), 1);
  return otlp::OtlpHttpExporterFactory::Create(options);
}

/// The C++ SDK leaves these two variables to the program.
std::unique_ptr<otel_sdk::trace::Sampler> make_sampler() {
  constexpr std::string_view kFollowing = "parentbased_";
  const std::string name = setting("OTEL_TRACES_SAMPLER", "parentbased_always_on");
  const bool follows_parent = name.starts_with(kFollowing);
  const std::string own = name.substr(follows_parent ? kFollowing.size() : 0);
  double share = own == "always_off" ? 0 : 1;
  if (own == "traceidratio") {
    const std::string text = setting("OTEL_TRACES_SAMPLER_ARG", "1");
    char* end = nullptr;
    share = std::strtod(text.c_str(), &end);
    if (*end != '\0' || !(share >= 0) || share > 1)
      reject_setting("OTEL_TRACES_SAMPLER_ARG", text, "a number from 0 to 1");
  } else if (own != "always_on" && own != "always_off") {
    reject_setting("OTEL_TRACES_SAMPLER", name,
                   "always_on, always_off or traceidratio, with or without parentbased_");
  }
  auto sampler = otel_sdk::trace::TraceIdRatioBasedSamplerFactory::Create(share);
  if (!follows_parent) return sampler;
  return otel_sdk::trace::ParentBasedSamplerFactory::Create(std::move(sampler));
}

otel_sdk::resource::Resource make_resource() {
  otel_sdk::resource::ResourceAttributes own = {{"service.version", BATON_VERSION}};
  if (setting("OTEL_SERVICE_NAME").empty() &&
      setting("OTEL_RESOURCE_ATTRIBUTES").find("service.name=") == std::string::npos) {
    own.SetAttribute("service.name", "baton");
  }
  return otel_sdk::resource::Resource::Create(own);
}

}  // namespace

std::shared_ptr<otel_sdk::trace::TracerProvider> make_trace_provider() {
  const bool has_endpoint = environment_variable("OTEL_EXPORTER_OTLP_ENDPOINT") ||
                            environment_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
  const std::string exporter = setting("OTEL_TRACES_EXPORTER", has_endpoint ? "otlp" : "none");
  if (exporter == "none" || setting("OTEL_SDK_DISABLED") == "true") return nullptr;
  if (exporter != "otlp") reject_setting("OTEL_TRACES_EXPORTER", exporter, "otlp or none");
  otel_sdk::common::internal_log::GlobalLogHandler::SetLogHandler(
      opentelemetry::nostd::shared_ptr<otel_sdk::common::internal_log::LogHandler>(new SdkLog));
  otel_sdk::trace::BatchSpanProcessorOptions batching;
  // One request's spans come all at once, and at debug level there may be thousands.
  if (!environment_variable("OTEL_BSP_MAX_QUEUE_SIZE")) batching.max_queue_size = 16384;
  auto sender = std::make_unique<DeadlineExporter>(make_exporter());
  const auto end = [sender = sender.get()](otel_sdk::trace::TracerProvider* provider) {
    sender->give_up_at(Clock::now() + kPatienceAtEnd);
    provider->Shutdown(kPatienceAtEnd);
    delete provider;
  };
  auto provider = otel_sdk::trace::TracerProviderFactory::Create(
      otel_sdk::trace::BatchSpanProcessorFactory::Create(std::move(sender), batching),
      make_resource(), make_sampler());
  return {provider.release(), end};
}

}  // namespace baton
