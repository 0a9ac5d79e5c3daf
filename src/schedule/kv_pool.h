#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "schedule/kv_saver.h"
#include "schedule/prefix_tree.h"
#include "schedule/step.h"

namespace baton {

struct KvPoolLimits {
  /// Cells in each stage's KV cache.
  int cells = 0;
  /// Sequence ids that the stages know.
  int sequences = 0;
  /// How many of those may be idle, holding prefixes and checkpoints.
  int idle_sequences = 0;
  /// False for sliding-window, recurrent and hybrid models.
  bool can_truncate = true;
  /// How many ids such a model may have lent out, for undoing draft tokens.
  int copies = 0;
  /// If not 0, the windowed layers keep only a sequence's last `window` tokens, in a cache with
  /// room for `window_cells` of those and one step's rows.
  int window = 0;
  int window_cells = 0;
};

/// Hands out sequence ids and cells, evicts idle sequences to make room, and writes the cache
/// operations that keep the stages in line with its tree.
///
/// A checkpoint is an idle sequence: a fork that stays as it is while its source goes on.
class KvPool {
 public:
  /// Sequences are saved to `store`, unless that is null. It must outlive the pool.
  explicit KvPool(KvPoolLimits limits, KvStore* store = nullptr);

  const KvPoolLimits& limits() const { return limits_; }
  const PrefixTree& tree() const { return tree_; }
  bool can_truncate() const { return limits_.can_truncate; }
  bool needs_checkpoints() const {
    return !limits_.can_truncate && (limits_.idle_sequences > 0 || saver_);
  }
  int cells_in_use() const { return tree_.cells_in_use() + unsettled_; }
  /// The cells that are free, or that eviction could free.
  int room() const { return limits_.cells - cells_in_use(); }

  /// Whether `open` can be called. If not, an id is on its way back.
  bool can_open();
  SequenceId open(const Tenant& tenant, const PrefixTree::Match& match);
  /// For rows of the step that takes the next operations. They must fit in `room`.
  void take_cells(int count);
  /// Enters tokens whose cells have been taken into the tree.
  void settle(SequenceId sequence, std::span<const Token> tokens);
  /// For cells that will never be settled, and that the next operations free.
  void give_back_cells(int count) { unsettled_ -= count; }
  /// Keeps the sequence's present state, if an id is to be had.
  void checkpoint(SequenceId sequence);
  /// Keeps the sequence as a prefix for later requests, if it could be of use to any.
  void close(SequenceId sequence);
  /// Drops the idle sequence that is worth least. False if there is none.
  bool evict_by_worth();

  // For the store. Without one, the first three do nothing.
  /// See `KvSaver::mark`.
  void save_tail(SequenceId sequence, int length, int gap);
  void save_all();
  /// Drops the sequences that have been idle since the last call, if they have been saved and their
  /// length `is_quick_to_restore`.
  void shed(const std::function<bool(int)>& is_quick_to_restore);
  /// From then until `settle`, the sequence is being restored up to `length`.
  void begin_restore(SequenceId sequence, int length);

  // For the start of an epoch in which some stages have kept their caches.
  /// The next `open` gets this id, of which those stages keep `length` tokens.
  void keep(SequenceId sequence, int length);
  void clear_free_sequences();

  // For undoing draft tokens.
  /// Cuts a sequence back to what the tree has of it.
  void truncate(SequenceId sequence);
  bool can_lend() const { return lent_ < limits_.copies && !free_.empty(); }
  /// A copy of `source` that stands outside the tree.
  SequenceId lend_copy(SequenceId source);
  void replace(SequenceId sequence, SequenceId copy, int length);
  void take_back(SequenceId copy);

  bool has_ops() const { return !ops_.empty(); }
  /// Call once for each step.
  std::vector<CacheOp> take_ops();
  /// Call once for each step that comes back, in order. The ids that it dropped are free again,
  /// but for those that a stage could not clean, which are never used again.
  void step_done(std::span<const SequenceId> not_dropped);

  /// The ids that are neither free nor idle.
  int busy_sequences() const;

 private:
  SequenceId take_id();
  void drop(SequenceId sequence);
  void evict_for_cells();
  void trim();

  KvPoolLimits limits_;
  PrefixTree tree_;
  std::optional<KvSaver> saver_;
  /// The tree's count of uses at the last `shed`.
  std::uint64_t shed_at_ = 0;
  std::vector<SequenceId> free_;
  std::vector<CacheOp> ops_;
  /// For each step in flight, the sequences that it drops.
  std::deque<std::vector<SequenceId>> dropping_;
  int being_dropped_ = 0;
  int lent_ = 0;
  int unsettled_ = 0;
};

}  // namespace baton
