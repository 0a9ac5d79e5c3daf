#include "telemetry/observers.h"

#include "base/log.h"
#include "telemetry/receipt_file.h"
#include "telemetry/statistics.h"
#include "telemetry/tracing.h"

namespace baton {
namespace {

std::size_t bytes_of(const Receipt& receipt) {
  return std::span(receipt.prompt_tokens).size_bytes() +
         std::span(receipt.generated_tokens).size_bytes() +
         std::span(receipt.token_times).size_bytes();
}

/// In the words of OpenTelemetry's conventions for generative AI, where they have any.
const char* operation_of(ModelKind kind) {
  if (kind == ModelKind::kEmbedding) return "embeddings";
  return kind == ModelKind::kReranking ? "rerank" : "text_completion";
}

}  // namespace

Observers::Observers(const ObserverOptions& options, std::string_view model, ModelKind kind)
    : options_(options) {
  const ReceiptSink& sink = options.sink;
  if (sink.on_start || sink.on_commit || sink.on_receipt || sink.on_abort)
    sink_ = std::make_unique<BackgroundQueue>();
  if (!options.receipts_file.empty()) {
    const auto file = std::make_shared<ReceiptFile>(options.receipts_file, std::string(model));
    add_reader([file](const Record& record) { file->write(record); }, true);
  }
  if (options.telemetry == Telemetry::kOff) return;
  if (auto writer = make_trace_writer(model, operation_of(kind)))
    add_reader(std::move(writer), false);
  // One call may bring thousands of inputs.
  const bool pools = kind == ModelKind::kEmbedding || kind == ModelKind::kReranking;
  if (!pools) add_reader(log_request, false);
}

void Observers::add_reader(std::function<void(const Record&)> read, bool takes_receipts) {
  Reader& reader = readers_.emplace_back();
  reader.read = std::move(read);
  reader.takes_receipts = takes_receipts;
}

bool Observers::attempt(const char* who, const std::function<void()>& call) {
  std::string problem = "it threw something that is no std::exception";
  try {
    call();
    return true;
  } catch (const std::exception& error) {
    problem = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): `problem` covers it.
  }
  std::unique_lock lock(mutex_);
  if (last_complaint_ && Clock::now() < *last_complaint_ + std::chrono::minutes(1)) return false;
  last_complaint_ = Clock::now();
  lock.unlock();
  log::warning("{} failed: {}", who, problem);
  return false;
}

std::shared_ptr<Observers::Delivery> Observers::start(const Receipt& receipt) {
  if (!sink_) return nullptr;
  // Once it has heard of a request it gets all the rest, which the context's length bounds.
  if (!sink_->has_room()) {
    ++dropped_;
    return nullptr;
  }
  auto delivery = std::make_shared<Delivery>(Delivery{receipt.number});
  if (!options_.sink.on_start) return delivery;
  sink_->post(
      [this, delivery, receipt] {
        delivery->is_incomplete = !attempt("the sink", [&] { options_.sink.on_start(receipt); });
      },
      bytes_of(receipt));
  return delivery;
}

void Observers::commit(const std::shared_ptr<Delivery>& delivery, Token token) {
  if (!delivery || !options_.sink.on_commit) return;
  sink_->post([this, delivery, token] {
    delivery->is_incomplete |=
        !attempt("the sink", [&] { options_.sink.on_commit(delivery->number, {&token, 1}); });
  });
}

void Observers::end_in_sink(const Delivery& delivery, const Record& record) const {
  const ReceiptSink& sink = options_.sink;
  if (!record.error && !delivery.is_incomplete) {
    if (sink.on_receipt) sink.on_receipt(record.receipt);
    return;
  }
  Receipt receipt = record.receipt;
  receipt.outcome = Outcome::kAborted;
  const Error incomplete(ErrorKind::kInternal, "the sink failed to take a part of this request");
  if (sink.on_abort) sink.on_abort(receipt, record.error.value_or(incomplete));
}

void Observers::end(const std::shared_ptr<Delivery>& delivery,
                    const std::shared_ptr<const Record>& record) {
  if (options_.telemetry != Telemetry::kOff) {
    const std::scoped_lock lock(mutex_);
    count_request(*record, statistics_);
  }
  if (options_.hooks.at_end)
    attempt("the hook at the end", [&] { options_.hooks.at_end(record->receipt); });
  const std::size_t bytes = bytes_of(record->receipt) + (128 * record->steps.size());
  if (delivery) {
    sink_->post(
        [this, delivery, record] {
          if (!attempt("the sink", [&] { end_in_sink(*delivery, *record); })) ++dropped_;
        },
        bytes);
  }
  for (Reader& reader : readers_) {
    const auto read = [this, &reader, record] {
      const bool has_read = attempt("recording a request", [&] { reader.read(*record); });
      if (!has_read && reader.takes_receipts) ++dropped_;
    };
    if (reader.queue.has_room()) {
      reader.queue.post(read, bytes);
    } else if (reader.takes_receipts) {
      ++dropped_;
    }
  }
}

void Observers::describe(EngineStatus& status) const {
  status.receipts_dropped = dropped_;
  const std::scoped_lock lock(mutex_);
  status.requests = statistics_;
}

}  // namespace baton
