#include "schedule/kv_saver.h"

#include <utility>

namespace baton {

void KvSaver::open(SequenceId sequence, const Tenant& tenant) {
  if (!tenant) return;
  const BlockName::Digest root = root_digest(*store_, *tenant);
  cursors_[sequence] = {.root = root, .parent = root};
}

void KvSaver::copy(SequenceId source, SequenceId sequence) {
  if (cursors_.contains(source)) cursors_[sequence] = cursors_.at(source);
}

void KvSaver::start_at(SequenceId sequence, int length) {
  if (cursors_.contains(sequence)) cursors_.at(sequence).last_tail = length;
}

void KvSaver::mark(SequenceId sequence, int length, int gap) {
  const auto found = cursors_.find(sequence);
  // A state may be many megabytes, which a few tokens are not worth.
  if (found == cursors_.end() || length < kBlockTokens) return;
  Cursor& cursor = found->second;
  if (length >= cursor.last_tail + gap) cursor.tails.insert(cursor.last_tail = length);
}

/// Saves the block from the cursor to `end`. False if that must wait.
bool KvSaver::save(SequenceId sequence, Cursor& cursor, int end, const PrefixTree& tree,
                   std::vector<CacheOp>& ops) {
  // The later blocks of a sequence that is larger than the store would only evict each other.
  if (store_->shape().bytes(0, end, true) > store_->capacity()) return false;
  const BlockName name = BlockName::after(cursor.parent, tree.tokens(sequence, cursor.saved, end));
  if (!store_->has(name)) {
    const std::optional<std::int64_t> number =
        store_->begin_save(name, store_->shape().bytes(cursor.saved, end, name.is_tail()));
    if (!number) return false;
    ops.push_back({CacheOp::Kind::kSave, sequence, {}, end, cursor.saved, name.is_tail(), *number});
  } else if (name.is_tail()) {
    store_->touch(name);
  }
  if (name.is_tail()) return true;
  cursor.saved = end;
  cursor.parent = name.digest;
  return true;
}

void KvSaver::advance(SequenceId sequence, const PrefixTree& tree, std::vector<CacheOp>& ops) {
  const auto found = cursors_.find(sequence);
  if (found == cursors_.end()) return;
  Cursor& cursor = found->second;
  const int length = tree.length(sequence);
  for (std::set<int>& tails = cursor.tails;;) {
    const int block_end = cursor.saved + kBlockTokens;
    if (tails.empty() || *tails.begin() >= block_end) {
      if (block_end > length || !save(sequence, cursor, block_end, tree, ops)) return;
      continue;
    }
    const int end = *tails.begin();
    const bool is_due = can_truncate_ ? end > cursor.saved && end <= length
                                      : end == length && tree.is_whole(sequence);
    if (is_due && !save(sequence, cursor, end, tree, ops)) return;
    tails.erase(end);
  }
}

void KvSaver::advance_all(const PrefixTree& tree, std::vector<CacheOp>& ops) {
  const std::uint64_t losses = store_->losses();
  const bool starts_again = std::exchange(losses_, losses) != losses;
  for (auto& [sequence, cursor] : cursors_) {
    if (starts_again) {
      cursor.saved = 0;
      cursor.parent = cursor.root;
      mark(sequence, cursor.last_tail, 0);
    }
    advance(sequence, tree, ops);
  }
}

bool KvSaver::has_saved(SequenceId sequence, const PrefixTree& tree) const {
  const auto found = cursors_.find(sequence);
  return found != cursors_.end() && found->second.tails.empty() && found->second.saved > 0 &&
         found->second.saved + kBlockTokens > tree.length(sequence);
}

}  // namespace baton
