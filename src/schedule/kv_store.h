#pragma once

// What the scheduler knows of the tier below the KV pool. store/ keeps it on disk.

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "schedule/step.h"

namespace baton {

inline constexpr int kBlockTokens = 64;

/// Names the KV of a run of tokens that starts at a multiple of `kBlockTokens`. A run of that many
/// is a *full* block. A shorter one, even of none, is a *tail*: nothing follows it, and it also
/// holds the recurrent states and sliding windows as they are at its end.
struct BlockName {
  /// 128 bits of SHA-256, in hexadecimal.
  using Digest = std::array<char, 32>;

  /// Of all that comes before the run: the model, the tenant and the earlier tokens.
  Digest parent{};
  int tokens = 0;
  /// Of that and the run.
  Digest digest{};

  static BlockName after(const Digest& parent, std::span<const Token> run);

  bool is_tail() const { return tokens < kBlockTokens; }
  auto operator<=>(const BlockName&) const = default;
};

/// The sizes of a model's KV, over all of its layers.
struct KvShape {
  /// What every token adds to a block.
  double token_bytes = 0;
  /// What a tail also holds: the recurrent states, and so much for each token of the window.
  double state_bytes = 0;
  double window_token_bytes = 0;
  int window = 0;
  /// A stage can apply `CacheOp::Kind::kKeep`.
  bool can_keep = false;

  /// Of the tokens [begin, end) and, with a tail, of the states at their end.
  double bytes(int begin, int end, bool with_tail) const {
    const double states = state_bytes + (window_token_bytes * std::min(end, window));
    return (token_bytes * (end - begin)) + (with_tail ? states : 0);
  }
};

/// A block to read, and where it goes. The load has no pieces yet.
struct WantedBlock {
  BlockName name;
  KvLoad load;
  /// The layers whose pieces are not needed.
  std::vector<LayerRange> skipped;
};

/// Reads blocks in the background, a few megabytes ahead.
class KvReader {
 public:
  enum class State { kWaiting, kReady, kDone, kFailed };

  virtual ~KvReader() = default;

  /// After a failure, the store no longer has the block that caused it. What was taken before is
  /// sound, but may be only a part of a block.
  virtual State state() const = 0;
  /// The next step's worth. Only if the state is `kReady`.
  virtual std::vector<KvLoad> take() = 0;
};

/// No call waits for the disk.
class KvStore {
 public:
  virtual ~KvStore() = default;

  virtual const KvShape& shape() const = 0;
  /// Tells this model from any whose KV could differ.
  virtual std::string_view model() const = 0;
  /// The most bytes that it could hold now, and how fast it reads them.
  virtual double capacity() const = 0;
  virtual double bytes_per_second() const = 0;

  // A block that is being saved counts for these two, and a reader waits for it.
  virtual bool has(const BlockName& name) const = 0;
  /// The lengths of the tails with that parent.
  virtual std::vector<int> tails_after(const BlockName::Digest& parent) const = 0;

  /// Has it, and not only under way.
  virtual bool has_written(const BlockName& name) const = 0;
  /// Of all the saves that are under way.
  virtual double owed_bytes() const = 0;

  /// The block counts as used now, as one does that is saved or read.
  virtual void touch(const BlockName& name) = 0;
  virtual std::unique_ptr<KvReader> read(std::vector<WantedBlock> blocks) = 0;

  /// The number under which every stage is to send its part. Nothing while the store is behind.
  virtual std::optional<std::int64_t> begin_save(const BlockName& name, double bytes) = 0;
  virtual bool is_saving() const = 0;
  /// Gives up the saves that still lack a stage's part.
  virtual void abandon_saves() = 0;
  /// Changes whenever saves have been lost that are worth trying again.
  virtual std::uint64_t losses() const = 0;
};

/// The parent of a tenant's first blocks.
BlockName::Digest root_digest(const KvStore& store, std::string_view tenant);

/// The start of a list of tokens, as the store has it.
struct StoredPrefix {
  int length = 0;
  /// In order, from the block that holds the first token that was asked for.
  std::vector<BlockName> blocks;
};

/// The longest that reaches beyond the first `held` tokens, which are not needed. With
/// `needs_tail`, it ends in one. Unless it `may_wait`, all of its blocks have been written.
StoredPrefix find_stored(const KvStore& store, std::string_view tenant,
                         std::span<const Token> tokens, int held, bool needs_tail, bool may_wait);

}  // namespace baton
