#include "cluster/worker_session.h"

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "stage/device.h"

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
    const Device device = find_device(options_.compute);
    wire::Report welcome;
    *welcome.mutable_welcome()->mutable_version() = this_version();
    welcome.mutable_welcome()->set_device(device.description);
    welcome.mutable_welcome()->set_free_bytes(device.free_bytes);
    report(welcome);
    for (wire::Order order; orders_.Read(&order);) {
      if (order.has_load() && !stage_) {
        load(order.load());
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
  return_freed_memory();
}

void WorkerSession::load(const wire::Load& order) {
  // libllama reads a model out of order, so the slice waits on disk rather than in memory.
  const File slice = File::temporary(cache_dir_or_default(options_.cache_dir));
  wire::Order piece;
  while (slice.size() < order.slice_bytes()) {
    if (!orders_.Read(&piece) || !piece.has_chunk()) {
      fail(ErrorKind::kUnavailable, "the head stopped sending the layers");
    }
    slice.append(piece.chunk());
  }
  const StageLimits limits{order.context_tokens(), order.sequences(), order.step_rows(),
                           order.cache_type_k(), order.cache_type_v()};
  stage_.emplace(slice, StagePlace{.is_first = order.first_layer() == 0, .is_last = false}, limits,
                 options_.compute);
  incoming_.slow_down(
      {std::chrono::nanoseconds(order.link_delay_ns()), order.link_bytes_per_second()});
  log::info("holding layers [{}, {}), {}", order.first_layer(), order.end_layer(),
            format_bytes(slice.size()));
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
