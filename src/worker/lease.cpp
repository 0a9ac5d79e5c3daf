#include "worker/lease.h"

#include "base/event_count.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/sha256.h"
#include "base/text.h"
#include "llama/versions.h"
#include "placement/footprint.h"
#include "rpc/grpc_link.h"
#include "rpc/socket_exchange.h"
#include "stage/cuts/anatomy.h"
#include "stage/device.h"
#include "stage/groups/member_stage.h"
#include "stage/speed.h"
#include "worker/fetched_slice.h"

namespace baton {
namespace {

/// How long a worker tries to reach the next, before the head relays instead.
constexpr std::chrono::seconds kPatienceWithNext{2};

/// From the header alone. Two builds of llama.cpp may compute a model differently.
void check_graph(const LoadOrder& order) {
  if (order.llama_build == llama_build()) return;
  std::string difference = "computes them differently";
  try {
    const Anatomy own(CompositeSource(order.manifest.header, {}, order.manifest.size),
                      order.main_layers);
    if (!order.fingerprint.empty() && own.fingerprint(order.layers) == order.fingerprint) return;
  } catch (const Error& error) {
    difference = fmt::format("cannot load them ({})", error.what());
  }
  fail(ErrorKind::kUnavailable,
       "it cannot take layers [{}, {}) from a head on llama.cpp {}, since its llama.cpp {} {}; "
       "build both on the same",
       order.layers.begin, order.layers.end, order.llama_build, llama_build(), difference);
}

wire::Report leaving_report() {
  wire::Report report;
  report.mutable_leaving();
  return report;
}

wire::Report failure_report(const std::string& reason) {
  wire::Report report;
  report.mutable_failure()->set_message(reason);
  return report;
}

PieceSupply supply_from(Call& call) {
  return {.ask =
              [&call](std::span<const std::uint32_t> pieces) {
                wire::Report request;
                request.mutable_fetch()->mutable_pieces()->Assign(pieces.begin(), pieces.end());
                call.send(request);
              },
          .take =
              [&call] {
                wire::Order answer;
                if (!call.read(answer)) call.cancel();
                if (!answer.has_piece())
                  fail(ErrorKind::kUnavailable, "the head stopped sending the layers");
                return std::move(*answer.mutable_piece());
              },
          .check =
              [&call] {
                if (call.is_cancelled()) fail(ErrorKind::kUnavailable, "the head has hung up");
              }};
}

/// Answers each of the head's messages with one byte, until it hangs up.
void answer_trial(Exchange& link) try {
  const std::jthread timer([&link](const std::stop_token& stop) {
    sleep_for(std::chrono::seconds(10), stop);
    if (!stop.stop_requested()) link.cancel();
  });
  while (!link.receive(1, {}).empty()) link.send(1, "a");
} catch (const GroupBroken&) {
  return;
}

}  // namespace

void Call::send(const wire::Report& report) {
  const std::scoped_lock lock(stream_mutex_);
  if (stream_ != nullptr) stream_->Write(report);
}

void Call::cancel() {
  stop_.request_stop();
  const std::scoped_lock lock(context_mutex_);
  if (context_ != nullptr) context_->TryCancel();
}

void Call::close() {
  {
    const std::scoped_lock lock(stream_mutex_);
    stream_ = nullptr;
  }
  const std::scoped_lock lock(context_mutex_);
  context_ = nullptr;
}

Lease::Lease(const WorkerOptions& options, const std::optional<ClusterKey>& key, Capacity capacity)
    : options_(options), key_(key), capacity_(std::move(capacity)) {}

bool Lease::serve(const std::shared_ptr<Call>& call, wire::Welcome welcome) {
  const auto is_sound = [](const std::shared_ptr<StageRunner>& held) {
    return !held || held->failure().empty();
  };
  encode(capacity_, *welcome.mutable_offer());
  if (const std::shared_ptr<StageRunner> held = runner(); held && is_sound(held))
    welcome.set_ticket(held->ticket());
  wire::Report report;
  *report.mutable_welcome() = std::move(welcome);
  call->send(report);
  std::unique_lock lock(mutex_);
  // Unless a later call has already taken its place.
  if (!call->stop_token().stop_requested()) call_ = call;
  const bool is_leaving = is_leaving_;
  lock.unlock();
  if (is_leaving) call->send(leaving_report());

  try {
    for (wire::Order order; call->read(order);) {
      if (order.has_release()) return false;
      follow(order, *call);
    }
  } catch (const std::exception& error) {
    if (call->stop_token().stop_requested() || call->is_cancelled()) return true;
    const std::string reason = valid_utf8(std::string_view(error.what()).substr(0, 1000));
    log::error("{}", reason);
    call->send(failure_report(reason));
    return false;
  }
  return is_sound(runner());
}

void Lease::follow(wire::Order& order, Call& call) {
  const std::scoped_lock lock(order_mutex_);
  if (has_ended_ || call.stop_token().stop_requested())
    fail(ErrorKind::kUnavailable, "the session is over");
  const std::shared_ptr<StageRunner> held = runner();
  Socket door = std::move(door_);
  wire::Report answer;
  if (order.has_open()) {
    answer.mutable_opened()->set_port(open_door());
  } else if (order.has_meet()) {
    answer.mutable_met()->set_is_connected(meet(order.meet(), door, call.stop_token()));
    // The head may next have another model's lease open the same port.
    door = {};
  } else if (order.has_measure()) {
    *answer.mutable_measured() = measure(order.measure(), call.stop_token());
  } else if (order.has_load()) {
    wire::Loaded& loaded = *answer.mutable_loaded();
    try {
      loaded.set_has_kept_cache(load(*order.mutable_load(), call));
    } catch (const OutOfMemory& lack) {
      log::warning("{}", lack.what());
      unload();
      loaded.mutable_lack()->set_message(valid_utf8(lack.what()));
      loaded.mutable_lack()->set_on_gpu(lack.on_gpu);
    }
  } else if (order.has_forward() && held) {
    if (const std::string failure = held->failure(); !failure.empty())
      throw Error(ErrorKind::kInternal, failure);
    answer.mutable_forwarding()->set_forwards(forward(order.forward(), *held, call.stop_token()));
  } else if (order.has_unload()) {
    unload();
    return;
  } else {
    fail(ErrorKind::kInvalidArgument, "the head's orders are out of sequence");
  }
  call.send(answer);
}

bool Lease::forward(const wire::Forward& order, StageRunner& runner,
                    const std::stop_token& stop) const {
  runner.forward({});
  if (order.next_address().empty()) return false;
  const Dialer dialer{key_, std::chrono::milliseconds(order.silence_ms())};
  OpenedLink next = open_grpc_link(
      Address::parse(order.next_address()), dialer, LinkRole::kFeed, order.next_ticket(), 0,
      std::min<Clock::duration>(dialer.silence, kPatienceWithNext), stop);
  if (!next.link) return false;
  runner.forward(std::move(next));
  return true;
}

/// Returns the port, or 0.
int Lease::open_door() try {
  Address address{Address::parse(options_.listen).host, options_.group_port};
  door_ = Socket::listen(address);
  return address.port;
} catch (const Error& error) {
  log::warning("for a group, {}", error.what());
  return 0;
}

bool Lease::meet(const wire::Meet& order, const Socket& door, const std::stop_token& stop) {
  Meeting meeting = decode(order);
  const std::shared_ptr<StageRunner> held = runner();
  if (!meeting.is_trial) {
    if (!held || !division_ || division_->members() != meeting.members ||
        division_->rank != meeting.rank()) {
      fail(ErrorKind::kInvalidArgument, "this worker is not that member of that group");
    }
    meeting.link = link_;
  }
  const std::shared_ptr<Exchange> exchange =
      meet_over_sockets(meeting, {key_, std::chrono::milliseconds(order.silence_ms())}, door, stop);
  if (exchange) meeting.is_trial ? answer_trial(*exchange) : held->join(exchange);
  return exchange != nullptr;
}

wire::Measured Lease::measure(const wire::Measure& order, const std::stop_token& stop) const {
  Capacity capacity = capacity_;
  measure_speeds(capacity, options_.compute, options_.cache_dir, order.afresh());
  wire::Measured measured;
  measured.set_cpu_bytes_per_second(capacity.cpu.bytes_per_second);
  measured.set_cpu_products_per_second(capacity.cpu.products_per_second);
  measured.set_gpu_bytes_per_second(capacity.gpu.bytes_per_second);
  measured.set_gpu_products_per_second(capacity.gpu.products_per_second);
  if (order.next_address().empty()) return measured;
  const auto channel = open_channel(Address::parse(order.next_address()), {key_});
  if (try_to_connect(*channel, kPatienceWithNext, stop) != Reach::kConnected) return measured;
  if (const std::optional<LinkSpeed> link = time_link(channel)) {
    measured.set_link_seconds(link->seconds);
    measured.set_link_bytes_per_second(link->bytes_per_second);
  }
  return measured;
}

/// From the header alone, before anything is fetched or allocated.
void Lease::check_memory(const LoadOrder& order) const {
  // Memory that it shares with other stages may have come free since it made its offer.
  const std::uint64_t ram =
      std::max(capacity_.ram_bytes, capacity_.ram_id.empty() ? 0 : free_memory().bytes);
  const std::uint64_t budget = ram + capacity_.separate_gpu_bytes();
  const auto require_room = [&](double bytes) {
    if (bytes <= static_cast<double>(budget)) return;
    fail(ErrorKind::kUnavailable, "its share needs at least {}, but it lends only {}; see --memory",
         format_bytes(static_cast<std::uint64_t>(std::min(bytes, 1e18))), format_bytes(budget));
  };
  const Manifest& manifest = order.manifest;
  require_room(static_cast<double>(manifest.size));
  require_room(least_stage_bytes(CompositeSource(manifest.header, {}, manifest.size), order.layers,
                                 order.limits));
}

/// True if the stage has kept its KV cache.
bool Lease::load(wire::Load& message, Call& call) {
  const LoadOrder order = decode(message);
  const std::uint64_t ticket = message.ticket();
  message.clear_ticket();
  message.clear_earlier_tickets();
  const std::string digest = sha256(message.SerializeAsString());
  if (ticket == 0) {
    if (digest == loaded_) return false;
    LayerCache cache(options_.cache_dir, options_.cache_bytes, order.manifest.pieces);
    const FetchedSlice stocked(order.manifest, cache, supply_from(call));
    return false;
  }

  const std::shared_ptr<StageRunner> earlier = runner();
  close_runner();
  const bool keeps_cache = earlier && digest == loaded_ &&
                           std::ranges::count(order.earlier_tickets, earlier->ticket()) > 0;
  if (stage_ && digest == loaded_) {
    if (!keeps_cache) stage_->clear();
  } else {
    unload();
    check_graph(order);
    check_memory(order);
    LayerCache& cache =
        cache_.emplace(options_.cache_dir, options_.cache_bytes, order.manifest.pieces);
    const FetchedSlice slice(order.manifest, cache, supply_from(call));
    return_freed_memory();
    stage_ = load_stage(slice, order.cuts, order.division, order.limits,
                        order.offload.applied_to(options_.compute));
    division_ = order.division;
    link_ = order.link;
    loaded_ = digest;
    log::info("holding {}layers [{}, {}), {}", order.division ? "a share of " : "",
              order.layers.begin, order.layers.end, format_bytes(order.manifest.size));
  }
  return_freed_memory();
  const auto on_failure = [this](const std::string& reason) { alert(failure_report(reason)); };
  const auto on_link_break = [this](bool was_silent) {
    wire::Report report;
    report.mutable_link_break()->set_was_silent(was_silent);
    alert(report);
  };
  auto opened = std::make_shared<StageRunner>(ticket, *stage_, order.link,
                                              StageRunner::Listener{on_failure, on_link_break});
  const std::scoped_lock lock(mutex_);
  runner_ = std::move(opened);
  return keeps_cache;
}

void Lease::close_runner() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<StageRunner> closing = std::exchange(runner_, nullptr);
  lock.unlock();
  if (!closing) return;
  closing->close();
  // A stage that has failed in a step is not used again.
  if (!closing->failure().empty()) loaded_.clear();
}

void Lease::unload() {
  close_runner();
  loaded_.clear();
  stage_.reset();
  cache_.reset();
  return_freed_memory();
}

void Lease::end() {
  const std::scoped_lock lock(order_mutex_);
  if (!std::exchange(has_ended_, true)) unload();
}

std::shared_ptr<StageRunner> Lease::runner() {
  const std::scoped_lock lock(mutex_);
  return runner_;
}

void Lease::alert(const wire::Report& report) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Call> call = call_;
  lock.unlock();
  if (call) call->send(report);
}

void Lease::announce_leaving() {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_leaving_, true)) return;
  }
  alert(leaving_report());
}

}  // namespace baton
