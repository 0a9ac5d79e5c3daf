#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "baton/chat.h"
#include "baton/error.h"
#include "baton/generation.h"

namespace baton {

enum class Outcome { kStop, kLength, kCancelled, kAborted };

/// What exactly a request got. Times count from its start.
struct Receipt {
  /// Unique in its engine. The choices or inputs of one HTTP request share `ids`.
  std::uint64_t number = 0;
  RequestIds ids;
  Outcome outcome = Outcome::kAborted;
  std::vector<Token> prompt_tokens;
  /// The SHA-256 of those as little-endian 32-bit integers, in hexadecimal.
  std::string prompt_digest;
  /// With the end token, and those of a stop text.
  std::vector<Token> generated_tokens;
  /// The place that a further token would have had in the model's sequence.
  int final_position = 0;

  CacheHit cache_hit = CacheHit::kNone;
  int cached_tokens = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;

  std::chrono::system_clock::time_point started_at;
  std::chrono::nanoseconds elapsed{};
  std::chrono::nanoseconds queue_time{};
  /// What all stages spent on the steps that it had rows in, which others may have shared.
  std::chrono::nanoseconds model_time{};
  /// One for each generated token, so the first is the time to first token.
  std::vector<std::chrono::nanoseconds> token_times;
};

/// Follows each request that the engine accepts: `on_start`, any number of `on_commit`, and then
/// exactly one of `on_receipt` and `on_abort`. Any of them may be empty.
///
/// The callbacks run one at a time, on a thread of their own. If they fall far behind, whole
/// requests are left out and counted in `EngineStatus::receipts_dropped`.
struct ReceiptSink {
  /// The receipt has only its number, ids, prompt and `started_at`.
  std::function<void(const Receipt&)> on_start;
  /// These tokens will never be taken back.
  std::function<void(std::uint64_t number, std::span<const Token>)> on_commit;
  /// The request stopped, reached its length or was cancelled.
  std::function<void(const Receipt&)> on_receipt;
  /// The request failed; or one of the first two threw, so that the sink's record of it is
  /// incomplete.
  std::function<void(const Receipt&, const Error&)> on_abort;
};

/// A request, just before a token is picked for it.
struct Moment {
  std::uint64_t number = 0;
  const RequestIds& ids;
  std::span<const Token> prompt;
  std::span<const Token> output;
  /// Of the model's own distribution, before any sampling setting. In nats.
  float entropy = 0;
  /// How far the likeliest token's logprob is ahead of the next.
  float margin = 0;
  /// The share of the last 32 tokens of output that repeat a run of three from the last 256.
  float repetition = 0;
};

/// A hook's answer. The default changes nothing.
struct Steering {
  /// The text becomes the next output, as if the model had written it, as far as a grammar allows.
  /// No hook is called for its tokens.
  std::string inject;
  /// Ends the request, after any such text, with `FinishReason::kStop`.
  bool stop = false;
};

/// Any of these may be empty, and then costs nothing. All but the first run on the generation
/// loop's thread: every request waits for them, and they must not wait for the engine. If one
/// throws, its request fails.
struct Hooks {
  /// May edit a chat before it is rendered. A text that it returns denies the chat with `kDenied`.
  /// This hook runs on the callers' threads, several at once.
  std::function<std::optional<std::string>(Chat&)> before_chat;
  std::function<Steering(const Moment&)> after_prefill;
  std::function<Steering(const Moment&)> before_token;
  /// Exactly once for each request that the engine accepts, however it ends.
  std::function<void(const Receipt&)> at_end;
};

enum class Telemetry {
  /// No histograms, list of recent requests, log line for each, or traces.
  kOff,
  /// Traces are sent only if the OTEL_* variables say where to.
  kOn,
  /// Traces also show each stage's part in each step.
  kDebug,
};

struct ObserverOptions {
  ReceiptSink sink;
  /// Gets a line of JSON for each receipt or abort. Empty: none.
  std::filesystem::path receipts_file;
  Hooks hooks;
  Telemetry telemetry = Telemetry::kOn;
};

}  // namespace baton
