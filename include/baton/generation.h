#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace baton {

using Token = std::int32_t;

/// The defaults and the order of the filters are llama-server's.
struct SamplingOptions {
  /// 0 always picks the likeliest token.
  float temperature = 0.8F;
  /// Keeps this many of the likeliest tokens. 0 or less keeps all.
  int top_k = 40;
  /// Keeps the likeliest tokens that together have this probability.
  float top_p = 0.95F;
  /// Drops tokens that are less likely than this share of the likeliest.
  float min_p = 0.05F;
  /// Penalties for tokens among the last `repeat_last_n` (-1: the whole context).
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int repeat_last_n = 64;
  /// Added to these tokens' logits. Negative infinity bans a token.
  std::map<Token, float> logit_bias;
  /// On the CPU kernels, the same seed gives the same tokens on any split. Absent: a random one.
  std::optional<std::uint64_t> seed;

  // llama.cpp's other samplers, under its names. Each is off by default.
  float typical_p = 1;
  float top_n_sigma = -1;
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;
  float dynatemp_range = 0;
  float dynatemp_exponent = 1;
  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int dry_allowed_length = 2;
  /// -1: the whole context.
  int dry_penalty_last_n = 64;
  std::vector<std::string> dry_sequence_breakers = {"\n", ":", "\"", "*"};
  /// Version 1 or 2 takes the place of every filter but the temperature.
  int mirostat = 0;
  float mirostat_tau = 5;
  float mirostat_eta = 0.1F;
  /// For "adaptive_p", if that is among the `samplers`.
  float adaptive_target = -1;
  float adaptive_decay = 0.9F;
  /// The fewest tokens that a filter leaves.
  int min_keep = 0;
  /// The samplers that are applied, in order. There are also "infill" and "adaptive_p".
  std::vector<std::string> samplers = {"penalties", "dry",   "top_n_sigma", "top_k",      "typ_p",
                                       "top_p",     "min_p", "xtc",         "temperature"};
};

/// What the application calls a request. Baton only passes these on.
struct RequestIds {
  /// Empty: the engine gives it a number.
  std::string request;
  std::string session;
  /// An agent's run, which may span several sessions.
  std::string agent_session;
  /// The W3C headers of these names, to make its trace a part of the caller's.
  std::string traceparent;
  std::string tracestate;
};

/// When a request's prompt was made, for its trace.
struct Preparation {
  using Time = std::chrono::steady_clock::time_point;

  Time began;
  /// Absent unless it is a chat.
  std::optional<Time> rendered;
  Time tokenized;
};

/// How a reply's reasoning is marked. It comes first, if at all.
struct Reasoning {
  /// The texts around it. `start` is empty if the prompt has begun it.
  std::string start;
  std::string end;
  /// Once it has this many tokens, `closing` is emitted, whatever the model would have said.
  std::optional<int> budget;
  std::vector<Token> closing;
};

/// A part of an image that the model reads at once. `Engine::chat_turn` makes these.
struct ImageTile;
class ReplyParser;

/// A request's place in a call that makes several, such as a batch. A call is admitted once:
/// neither a full queue nor `Engine::drain` cuts it short.
enum class CallPart {
  kFirst,
  /// The call's earlier parts have all ended.
  kNext,
  /// An earlier part has not ended. This one is refused as overloaded unless the queue is short,
  /// which leaves the queue to other calls.
  kAlongside,
};

struct Request {
  /// Negative numbers stand for the rows of `image_tiles`, and follow from the images' bytes.
  std::vector<Token> prompt;
  /// Clamped to the context that remains. 0 processes the prompt and emits nothing.
  std::optional<int> max_tokens;
  SamplingOptions sampling;
  /// Generation ends before the first of these texts, which is not emitted.
  std::vector<std::string> stop;
  /// Generation ends at any of these tokens, as it does at the model's own end tokens.
  std::vector<Token> stop_tokens;
  /// Bans every end token, so that only a length or a stop text ends the generation.
  bool ignore_eos = false;
  /// Counted from submission. When it passes, the generation fails with `kTimeout`.
  std::optional<std::chrono::milliseconds> timeout;
  /// False neither uses cached work nor leaves any.
  bool cache_prompt = true;
  /// Requests share cached work only if this is equal, so none can sense another tenant's prompts.
  std::string tenant;
  /// Lengths of the prompt at which a later request is likely to part from it, such as the ends
  /// of messages. A model that can reuse a prefix only from a checkpoint keeps one at each.
  std::vector<int> boundaries;
  RequestIds ids;
  /// The output must match this grammar, in llama.cpp's GBNF. Empty: any output.
  std::string grammar;
  /// Asks for `Output::logprobs`, each with this many alternatives; at most 20.
  std::optional<int> logprobs;
  /// Asks for `Output::prompt_logprobs`. The whole prompt is then computed, cached or not.
  bool score_prompt = false;
  /// The special tokens that are spelled out in the output's text. The others add nothing to it.
  std::vector<Token> spelled_tokens;
  std::optional<Reasoning> reasoning;
  std::vector<std::shared_ptr<const ImageTile>> image_tiles;
  std::optional<Preparation> preparation;
  CallPart call_part = CallPart::kFirst;
  /// Whose request it is. The running places are shared evenly between clients, and then between
  /// their calls. The requests of one call have the same `ids.request`.
  std::string client;
  /// A scale for each of the engine's adapters. Absent: the engine's own.
  std::optional<std::vector<float>> adapter_scales;
  /// Set by `ChatTurn::stop_answer_at`. Generation ends once a copy of it has found a stop text.
  std::shared_ptr<const ReplyParser> stopping_parser;
  /// The logprobs are those that the token was drawn with, after every sampling setting.
  bool logprobs_after_sampling = false;
  /// Every special token is spelled out.
  bool spells_special_tokens = false;
  /// For completing code. Generation ends, as at a length, before a later line that is indented by
  /// fewer characters; and at a line's end, once this long has passed since the first token.
  int least_indent = 0;
  std::optional<std::chrono::milliseconds> time_for_lines;
};

enum class FinishReason { kStop, kLength, kCancelled };

enum class CacheHit {
  kNone,
  /// The start of the prompt was in every stage's KV cache.
  kPrefix,
  /// The whole prompt was known, so the first token needed no trip round the ring.
  kFirstToken,
  /// The same deterministic request was made before, and its output was sent again.
  kReplay,
};

struct Summary {
  FinishReason reason = FinishReason::kStop;
  int prompt_tokens = 0;
  /// Counts the end token and those of a stop text too.
  int generated_tokens = 0;
  /// From the request's first step to its first token.
  std::chrono::nanoseconds prompt_time{};
  /// From its first token to its last.
  std::chrono::nanoseconds generation_time{};
  CacheHit cache_hit = CacheHit::kNone;
  /// The prompt's tokens that did not have to be computed.
  int cached_tokens = 0;
  /// What the stages spent on the cache operations of the step that restored them.
  std::chrono::nanoseconds restore_time{};
  /// The draft tokens that were sent round the ring, and how many of them were right.
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  /// How many of the generated tokens were `Request::reasoning`.
  int reasoning_tokens = 0;
  /// The one of `Request::stop` that ended it, if any did.
  std::string stop_text;
};

struct Logprob {
  Token token = 0;
  /// The bytes may be part of a character.
  std::string bytes;
  /// The natural logarithm of the model's own probability, before any sampling setting.
  float logprob = 0;
};

struct TokenLogprobs {
  Logprob chosen;
  /// The likeliest first.
  std::vector<Logprob> top;
};

/// What a generation has produced since it was last asked.
struct Output {
  /// Always valid UTF-8. It lags behind `tokens` while a character or a stop text is unfinished.
  std::string text;
  std::vector<Token> tokens;
  /// Present once the generation has ended.
  std::optional<Summary> summary;
  /// If they were asked for, one for each of `tokens` but an end token.
  std::vector<TokenLogprobs> logprobs;
  /// If they were asked for, one for each token of the prompt, all at once and no later than the
  /// first output. Special tokens are spelled out, and the first token's logprob is NaN.
  std::vector<TokenLogprobs> prompt_logprobs;
  /// What a model that embeds or reranks makes of the prompt, instead of tokens.
  std::vector<float> pooled;
};

/// A request in progress. Destroying it cancels the request. It may outlive its engine.
class Generation {
 public:
  /// Shared with the engine, which alone makes generations.
  class State;
  explicit Generation(std::shared_ptr<State> state);

  Generation(Generation&&) noexcept = default;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// Waits up to `patience` for the request to leave the queue. Throws if it failed there.
  bool wait_until_started(std::chrono::milliseconds patience);

  /// Waits up to `patience` for news; the output is empty if there was none. After handing over
  /// all that came before a failure, it throws that `Error`. For one thread at a time.
  Output next(std::chrono::milliseconds patience = std::chrono::hours(1));

  /// Waits for the end, and returns all that `next` has not.
  Output wait();
  /// Waits up to `patience` for the end, without being woken for each token. True if it has come.
  bool wait_until_ended(std::chrono::milliseconds patience);

  /// Stops the work after the steps in flight, with `kCancelled`. For any thread.
  void cancel();

 private:
  std::shared_ptr<State> state_;
};

}  // namespace baton
