#pragma once

#include <functional>
#include <optional>
#include <string>

#include "head/digest_memo.h"
#include "llama/versions.h"
#include "rpc/transport.h"
#include "stage/cuts/cut_checker.h"
#include "support/engines.h"

namespace baton {

/// The first layers of a zoo model, as a head would order them.
struct OrderedSlice {
  static constexpr std::uint64_t kTicket = 77;

  OrderedSlice(const std::string& name, int layers)
      : model(zoo_model(name)), slice(CutChecker(model, 8).slice({0, layers})) {
    const CompositeSource* const bytes = &slice.bytes;
    const Manifest manifest =
        DigestMemo(kCacheDir).list(model, {&bytes, 1}, {}).value_or(std::vector<Manifest>()).at(0);
    encode(LoadOrder{slice.layers,
                     manifest,
                     slice.cuts,
                     {64, 4, 8},
                     {},
                     {},
                     model.main_layers(),
                     slice.fingerprint,
                     std::string(llama_build())},
           load);
    load.set_ticket(kTicket);
  }

  /// With rows of one sequence from `position` on, and all steps before it returned.
  wire::Step step(std::int64_t number, int position, int rows) const {
    Step made{.values = std::vector<float>(rows * static_cast<std::size_t>(model.width()), 0.5F),
              .number = number,
              .returned = number};
    for (int i = 0; i < rows; ++i) made.rows.push_back({SequenceId{1}, Position{position + i}});
    wire::Step message;
    encode(made, message);
    return message;
  }

  ModelFile model;
  CheckedSlice slice;
  wire::Load load;
};

/// Speaks the protocol to a worker message by message, so that a test can say what no head would.
class RawHead {
 public:
  explicit RawHead(const Worker& worker, const Dialer& dialer = {})
      : stub_(wire::Worker::NewStub(open_channel(Address::parse(worker.address()), dialer))) {
    session_.start(stub_->Session(session_.context()));
  }
  ~RawHead() {
    for (grpc::ClientContext* context : {session_.context(), feed_.context(), pull_.context()})
      context->TryCancel();
  }

  /// The worker's answer. The end of the session reads as a failure, with its reason.
  wire::Report ask(const wire::Order& order) {
    session_.write(order);
    return next_report();
  }

  wire::Report next_report() {
    wire::Report report;
    if (!session_.read(report))
      report.mutable_failure()->set_message(session_.finish().error_message());
    return report;
  }

  wire::Report greet(const wire::Version& version = this_version()) {
    wire::Order order;
    *order.mutable_hello()->mutable_version() = version;
    order.mutable_hello()->set_head(1);
    return ask(order);
  }

  /// The pieces that the worker asks for are always those of `source`.
  wire::Report load(const wire::Load& load, const OrderedSlice& source) {
    wire::Order order;
    *order.mutable_load() = load;
    wire::Report report = ask(order);
    for (; report.has_fetch(); report = next_report()) {
      for (const std::uint32_t number : report.fetch().pieces()) {
        const wire::Piece& piece =
            source.load.pieces(static_cast<int>(number) % source.load.pieces_size());
        order.mutable_piece()->resize(piece.bytes());
        source.slice.bytes.read(piece.offset(), *order.mutable_piece());
        session_.write(order);
      }
    }
    return report;
  }

  /// Opens both ways for steps. Returns the step that the worker needs, unless it refuses.
  std::optional<std::int64_t> connect(std::uint64_t ticket, std::int64_t first_result = 0) {
    feed_.start(stub_->Feed(feed_.context()));
    wire::LinkMessage opening;
    opening.mutable_place()->set_ticket(ticket);
    opening.mutable_place()->set_step(first_result);
    wire::LinkMessage needed;
    if (!feed_.write(opening) || !feed_.read(needed)) return std::nullopt;
    pull_.start(stub_->Pull(pull_.context()));
    EXPECT_TRUE(pull_.write(opening) && pull_.read(opening));
    return needed.place().step();
  }

  bool send(const wire::Step& step) {
    wire::LinkMessage message;
    *message.mutable_step() = step;
    return feed_.write(message);
  }

  /// Nothing if the worker has given up.
  std::optional<wire::Step> receive() {
    wire::LinkMessage message;
    return pull_.read(message) ? std::optional(message.step()) : std::nullopt;
  }

 private:
  std::unique_ptr<wire::Worker::Stub> stub_;
  TwoWayCall<wire::Order, wire::Report> session_;
  TwoWayCall<wire::LinkMessage, wire::LinkMessage> feed_;
  TwoWayCall<wire::LinkMessage, wire::LinkMessage> pull_;
};

inline WorkerOptions small_worker() {
  return {.listen = "127.0.0.1:0",
          .compute = {.threads = 1, .gpu_layers = 0, .memory_bytes = 256 << 20},
          .cache_dir = kCacheDir};
}

}  // namespace baton
