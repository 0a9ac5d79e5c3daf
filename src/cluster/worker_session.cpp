#include "cluster/worker_session.h"

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "cluster/fetched_slice.h"
#include "stage/device.h"
#include "stage/speed.h"

namespace baton {
namespace {

wire::Report ready() {
  wire::Report report;
  report.mutable_ready();
  return report;
}

}  // namespace

WorkerSession::WorkerSession(const WorkerOptions& options, std::uint64_t ring, Stream& stream)
    : options_(options), ring_(ring), reports_(&stream), orders_(stream) {}

void WorkerSession::serve() {
  try {
    wire::Report welcome;
    *welcome.mutable_welcome()->mutable_version() = this_version();
    encode(find_capacity(options_.compute), *welcome.mutable_welcome());
    report(welcome);
    for (wire::Order order; orders_.Read(&order);) {
      if (order.has_measure() && !stage_) {
        measure(order.measure());
      } else if (order.has_load() && !stage_) {
        load(decode(order.load()));
      } else if (order.has_link() && stage_ && !computer_.joinable()) {
        link(order.link());
      } else {
        fail(ErrorKind::kInvalidArgument, "the head's orders are out of sequence");
      }
    }
  } catch (const std::exception& error) {
    report_failure(error.what());
  }

  {
    const std::scoped_lock lock(stream_mutex_);
    reports_ = nullptr;
  }
  incoming_.close();
  outgoing_.close();
  if (next_) next_->cancel();
  computer_ = {};
  forwarder_ = {};
  link_watcher_ = {};
  stage_.reset();
  cache_.reset();
  return_freed_memory();
}

void WorkerSession::measure(const wire::Measure& order) {
  Capacity capacity = find_capacity(options_.compute);
  measure_speeds(capacity, options_.compute, options_.cache_dir, order.afresh());
  wire::Report answer;
  wire::Measured& measured = *answer.mutable_measured();
  measured.set_cpu_bytes_per_second(capacity.cpu.bytes_per_second);
  measured.set_cpu_products_per_second(capacity.cpu.products_per_second);
  measured.set_gpu_bytes_per_second(capacity.gpu.bytes_per_second);
  measured.set_gpu_products_per_second(capacity.gpu.products_per_second);
  if (!order.next_address().empty()) {
    const auto channel =
        open_channel(Address::parse(order.next_address()), std::chrono::seconds(10));
    if (const std::optional<LinkSpeed> link = time_link(channel)) {
      measured.set_link_seconds(link->seconds);
      measured.set_link_bytes_per_second(link->bytes_per_second);
    }
  }
  report(answer);
}

void WorkerSession::load(const LoadOrder& order) {
  const auto ask = [this](std::span<const std::uint32_t> pieces) {
    wire::Report request;
    request.mutable_fetch()->mutable_pieces()->Assign(pieces.begin(), pieces.end());
    report(request);
  };
  const auto take = [this] {
    wire::Order answer;
    if (!orders_.Read(&answer) || !answer.has_piece())
      fail(ErrorKind::kUnavailable, "the head stopped sending the layers");
    return std::move(*answer.mutable_piece());
  };
  LayerCache& cache =
      cache_.emplace(options_.cache_dir, options_.cache_bytes, order.manifest.pieces);
  {
    const FetchedSlice slice(order.manifest, cache, {ask, take});
    return_freed_memory();
    stage_.emplace(slice, order.seams, order.limits, order.offload.applied_to(options_.compute));
  }
  return_freed_memory();
  incoming_.slow_down(order.link);
  log::info("holding layers [{}, {}), {}", order.layers.begin, order.layers.end,
            format_bytes(order.manifest.size));
  report(ready());
}

void WorkerSession::link(const wire::Link& order) {
  if (const std::string& address = order.next_address(); !address.empty()) {
    StepSender& next = next_.emplace(
        open_channel(Address::parse(address), std::chrono::milliseconds(order.silence_ms())));
    if (!next.open(ring_))
      fail(ErrorKind::kUnavailable, "it cannot reach the next worker, {}", address);
    forwarder_ = std::jthread([this, &next] { forward_steps(next); });
    link_watcher_ = std::jthread([this, &next, address] {
      next.wait_until_broken();
      report_failure(fmt::format("the link to {} broke", address), true);
    });
  }
  computer_ = std::jthread([this] { compute_steps(); });
  report(ready());
}

bool WorkerSession::accept(const wire::Step& message) {
  try {
    return incoming_.push(decode(message));
  } catch (const std::exception& error) {
    report_failure(error.what());
    return false;
  }
}

void WorkerSession::compute_steps() {
  try {
    while (std::optional<Step> step = incoming_.pop()) {
      if (stage_) stage_->run(*step);
      outgoing_.push(std::move(*step));
    }
  } catch (const std::exception& error) {
    report_failure(error.what());
  }
}

void WorkerSession::forward_steps(StepSender& next) {
  while (const std::optional<Step> step = outgoing_.pop()) {
    if (!next.send(*step)) return;
  }
}

void WorkerSession::report(const wire::Report& report) {
  const std::scoped_lock lock(stream_mutex_);
  if (reports_ != nullptr) reports_->Write(report);
}

void WorkerSession::report_failure(const std::string& message, bool next_is_lost) {
  incoming_.close();
  const std::scoped_lock lock(stream_mutex_);
  if (reports_ == nullptr) return;
  // The next worker also goes when the whole ring is shut down.
  log::write(next_is_lost ? log::Level::kInfo : log::Level::kError, message);
  wire::Report report;
  report.mutable_failure()->set_message(valid_utf8(message));
  report.mutable_failure()->set_next_is_lost(next_is_lost);
  std::exchange(reports_, nullptr)->Write(report);
}

}  // namespace baton
