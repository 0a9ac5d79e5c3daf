#include "worker/head_line.h"

#include <algorithm>

#include "base/event_count.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "rpc/join_wire.h"
#include "rpc/transport.h"

namespace baton {

HeadLine::HeadLine(Enrollment enrollment, std::uint64_t instance, int port, Listener listener)
    : enrollment_(std::move(enrollment)),
      instance_(instance),
      port_(port),
      listener_(std::move(listener)),
      thread_([this](const std::stop_token& stop) { keep(stop); }) {}

void HeadLine::keep(const std::stop_token& stop) {
  using namespace std::chrono_literals;
  for (; !stop.stop_requested(); sleep_for(pause_, stop)) {
    try {
      if (attend(stop)) return listener_.on_removed();
    } catch (const Error& error) {
      if (std::exchange(problem_, error.what()) != error.what() && !stop.stop_requested())
        log::warning("{}; trying again", problem_);
    }
    // At first soon enough for the head to mend the ring.
    pause_ = std::clamp<std::chrono::milliseconds>(2 * pause_, 20ms, 1s);
  }
}

/// One call. True if the head has removed this machine.
bool HeadLine::attend(const std::stop_token& stop) {
  const std::string head = enrollment_.head.to_string();
  wire::Presence presence;
  presence.set_machine(enrollment_.machine);
  presence.set_instance(instance_);
  presence.set_host_name(host_name());
  presence.set_port(port_);
  presence.set_connection(draw_number());
  const auto stub = wire::Head::NewStub(channel_over(
      dial_head(enrollment_.head, {Preamble::Purpose::kCall, presence.connection()}, stop),
      {enrollment_.key}));
  grpc::ClientContext context;
  const std::stop_callback on_stop(stop, [&context] { context.TryCancel(); });
  const auto call = stub->Attend(&context, presence);
  bool is_removed = false;
  for (wire::Summons summons; call->Read(&summons);) {
    is_removed |= summons.has_removed();
    if (summons.has_welcome()) {
      log::info("connected to the head at {}", head);
      problem_.clear();
      pause_ = {};
    }
    if (!summons.has_call_back()) continue;
    try {
      listener_.on_connection(
          dial_head(enrollment_.head, {Preamble::Purpose::kCallBack, summons.call_back()}, stop));
    } catch (const Error&) {
      context.TryCancel();
    }
  }
  const grpc::Status status = call->Finish();
  if (is_removed) return true;
  if (status.error_code() == grpc::StatusCode::FAILED_PRECONDITION)
    fail(ErrorKind::kDenied, "the head at {} refuses: {:.500}", head, status.error_message());
  if (has_other_key(status)) {
    fail(ErrorKind::kDenied,
         "the head at {} has another cluster key now, so this machine needs a new token", head);
  }
  fail(ErrorKind::kUnavailable, "the head at {} has stopped, or cannot be reached", head);
}

}  // namespace baton
