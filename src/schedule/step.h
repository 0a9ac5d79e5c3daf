#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "baton/generation.h"

namespace baton {

/// A change to the KV cache.
struct CacheOp {
  enum class Kind {
    /// Forgets all of `sequence`.
    kDrop,
    /// Replaces `sequence` with the first `length` tokens of `source`, whose cells it shares. On a
    /// model that cannot truncate, that must be all of them.
    kFork,
    /// The same for all of `source`, whatever its length.
    kCopy,
    /// Keeps the first `length` tokens of `sequence`. On a model that cannot truncate, none.
    kTruncate,
    /// Changes nothing, but copies the tokens [begin, length) of `sequence` out for the KV store.
    kSave,
    /// At the start of an epoch: keeps the first `length` tokens' rows, if the stage has them, but
    /// no recurrent state and no window.
    kKeep,
  };

  Kind kind = Kind::kDrop;
  SequenceId sequence{};
  SequenceId source{};
  int length = 0;

  // Of a save.
  int begin = 0;
  /// Also the recurrent states and windows. `length` is then that of the whole sequence.
  bool with_state = false;
  std::int64_t save = 0;

  bool copies() const { return kind == Kind::kFork || kind == Kind::kCopy; }
};

/// What one of a layer's caches holds of some tokens, in their order.
struct KvPiece {
  int layer = 0;
  /// Which of the layer's caches, such as 0 for the keys and 1 for the values.
  int cache = 0;
  /// Never null. Shared, since a step is copied on its way.
  std::shared_ptr<const std::string> bytes;
};

inline std::size_t size_of(std::span<const KvPiece> pieces) {
  std::size_t bytes = 0;
  for (const KvPiece& piece : pieces) bytes += piece.bytes->size();
  return bytes;
}

/// Pieces that were saved of the tokens [begin, end), for cells that blank rows have taken.
struct KvLoad {
  SequenceId sequence{};
  int begin = 0;
  int end = 0;
  /// Only the tokens [from, to) of the sequence are being restored.
  int from = 0;
  int to = 0;
  std::vector<KvPiece> pieces;
};

/// A stage's answer to a save, or a part of that.
struct KvSaved {
  /// The head lets the stages owe it about this many bytes.
  static constexpr std::size_t kCreditBytes = 64 << 20;

  std::int64_t save = 0;
  std::vector<KvPiece> pieces;
  bool is_last = true;
  bool has_failed = false;
};

/// One token's place in a step.
struct Row {
  SequenceId sequence{};
  Position position{};
  /// Whether the last stage gives logits for it.
  bool sampled = false;
  /// The token is in the second text of a pair. This never leaves the head.
  bool is_second = false;
};

/// The places that a tile of an image takes in its sequence.
struct MediaSpan {
  int start = 0;
  int rows = 0;
  /// The width of the grid in which they lie, for a model whose positions have several axes. 0:
  /// they follow each other as tokens do.
  int columns = 0;
  /// False if they all see each other, and so must be in one step.
  bool is_causal = true;

  int end() const { return start + rows; }
};

/// A row in flight whose logits nobody wants, and whose cell will be freed.
struct NeedlessRow {
  /// Steps are numbered from 0.
  std::int64_t step = 0;
  int row = 0;
};

/// How long a step spent at one stage.
struct StageTime {
  std::chrono::nanoseconds waiting{};
  std::chrono::nanoseconds ops{};
  std::chrono::nanoseconds rows{};
};

/// The one message that does work. Every stage applies every step, in order: first the cache
/// operations, then the rows, of which there may be none, and then the loads.
struct Step {
  /// The most bytes of hidden states that are in flight, unless one step has more.
  static constexpr int kCreditBytes = 64 << 20;
  /// As one message. Rows times a wide model's hidden state is far above gRPC's default of 4 MiB.
  static constexpr int kMaxBytes = 512 << 20;

  std::vector<CacheOp> ops;
  std::vector<Row> rows;
  /// One for each row. They never leave the head.
  std::vector<Token> tokens;
  /// For a model with an n-gram table, the ids of each row's rows in it. They never leave the head.
  std::vector<std::int32_t> ngram_ids;
  /// For an encoder-decoder model: a prompt to encode first, for these rows and all later ones.
  std::vector<Token> source;
  /// If present, the rows are a run of that tile's, and start as its embeddings.
  std::optional<MediaSpan> media;
  /// Between stages, what crosses the `Cut`. After the last, each sampled row's logits or, if the
  /// model pools, its sequence's vector.
  std::vector<float> values;
  /// After the last stage of a model that predicts further tokens itself: each sampled row's last
  /// hidden state.
  std::vector<float> states;
  /// The last stage left out rows that were no longer needed, and marked them as not sampled.
  bool is_partial = false;
  /// The scale of each LoRA adapter for all the rows. Empty: none is applied.
  std::vector<float> adapter_scales;

  /// The rows only take cells. Nothing is computed, so they have no values.
  bool is_blank = false;
  /// The stages that hold these layers already have the blank rows.
  std::vector<LayerRange> bystanders;
  /// Each stage takes its own layers' pieces out.
  std::vector<KvLoad> loads;
  /// What a stage has copied out. It does not travel on with the step, but on a link of its own.
  std::vector<KvSaved> saved;

  /// One for each stage that the step has been through.
  std::vector<StageTime> times;
  /// The sequences that some stage could not drop.
  std::vector<SequenceId> not_dropped;
  /// When it reached the stage where it is now, by that machine's clock.
  Clock::time_point arrived;
  /// The step's place among the steps of its epoch, from 0.
  std::int64_t number = 0;
  /// How many of those had come back to the head when it left. No stage will need them again.
  std::int64_t returned = 0;

  std::size_t load_bytes() const {
    std::size_t bytes = 0;
    for (const KvLoad& load : loads) bytes += size_of(load.pieces);
    return bytes;
  }
  /// Of what takes time on a link.
  std::size_t bytes() const {
    std::size_t all = std::span(values).size_bytes() + load_bytes();
    for (const KvSaved& part : saved) all += size_of(part.pieces);
    return all;
  }
};

}  // namespace baton
