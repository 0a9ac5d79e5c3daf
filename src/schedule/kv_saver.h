#pragma once

#include <map>
#include <set>
#include <vector>

#include "schedule/kv_store.h"
#include "schedule/prefix_tree.h"

namespace baton {

/// Has the pool's sequences copied to the store, as fast as that takes them. A sequence is saved
/// from its start on, so a store that falls behind catches up for as long as the pool has it.
class KvSaver {
 public:
  /// `store` must outlive the saver.
  KvSaver(KvStore& store, bool can_truncate)
      : store_(&store), can_truncate_(can_truncate), losses_(store.losses()) {}

  /// A sequence with no tenant is never saved.
  void open(SequenceId sequence, const Tenant& tenant);
  void copy(SequenceId source, SequenceId sequence);
  void drop(SequenceId sequence) { cursors_.erase(sequence); }

  /// The sequence starts as a prefix that needs no tail.
  void start_at(SequenceId sequence, int length);
  /// Asks for a tail at `length`, if that is at least `gap` tokens after the last one. Unless the
  /// model can truncate, it is saved only while the sequence, or a copy, has just that length.
  void mark(SequenceId sequence, int length, int gap);

  /// Adds the saves that are due. The stages must have all of the tree's tokens before `ops`.
  void advance(SequenceId sequence, const PrefixTree& tree, std::vector<CacheOp>& ops);
  void advance_all(const PrefixTree& tree, std::vector<CacheOp>& ops);

  /// Whether all of the sequence has gone to the store.
  bool has_saved(SequenceId sequence, const PrefixTree& tree) const;

 private:
  struct Cursor {
    BlockName::Digest root{};
    /// The full blocks before `saved` are done, and `parent` is their digest.
    int saved = 0;
    BlockName::Digest parent{};
    /// The tails that are still to be saved, and the last that was asked for.
    std::set<int> tails;
    int last_tail = 0;
  };

  bool save(SequenceId sequence, Cursor& cursor, int end, const PrefixTree& tree,
            std::vector<CacheOp>& ops);

  KvStore* store_;
  bool can_truncate_;
  std::uint64_t losses_;
  std::map<SequenceId, Cursor> cursors_;
};

}  // namespace baton
