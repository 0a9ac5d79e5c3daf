#include "schedule/kv_pool.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace baton {

KvPool::KvPool(KvPoolLimits limits, KvStore* store) : limits_(limits), tree_(limits.can_truncate) {
  if (store != nullptr) saver_.emplace(*store, limits.can_truncate);
  for (int id = limits.sequences - 1; id >= 0; --id) free_.push_back(SequenceId{id});
}

bool KvPool::can_open() {
  if (free_.empty() && being_dropped_ == 0) evict_by_worth();
  return !free_.empty();
}

SequenceId KvPool::take_id() {
  const SequenceId sequence = free_.back();
  free_.pop_back();
  return sequence;
}

SequenceId KvPool::open(const Tenant& tenant, const PrefixTree::Match& match) {
  const SequenceId sequence = take_id();
  tree_.open(sequence, tenant, match);
  if (saver_) {
    saver_->open(sequence, tenant);
    saver_->start_at(sequence, match.length);
  }
  if (match.length == 0) return sequence;
  ops_.push_back({CacheOp::Kind::kFork, sequence, match.source, match.length});
  if (tree_.is_idle(match.source) && !tree_.is_worth_keeping(match.source)) drop(match.source);
  return sequence;
}

void KvPool::take_cells(int count) {
  unsettled_ += count;
  while (tree_.cells() + unsettled_ > limits_.cells) evict_for_cells();
}

void KvPool::settle(SequenceId sequence, std::span<const Token> tokens) {
  unsettled_ -= static_cast<int>(tokens.size());
  tree_.extend(sequence, tokens);
  tree_.set_whole(sequence, true);
}

void KvPool::truncate(SequenceId sequence) {
  ops_.push_back({CacheOp::Kind::kTruncate, sequence, {}, tree_.length(sequence)});
}

SequenceId KvPool::lend_copy(SequenceId source) {
  const SequenceId copy = take_id();
  ++lent_;
  ops_.push_back({CacheOp::Kind::kCopy, copy, source});
  return copy;
}

void KvPool::replace(SequenceId sequence, SequenceId copy, int length) {
  ops_.push_back({CacheOp::Kind::kFork, sequence, copy, length});
}

void KvPool::take_back(SequenceId copy) {
  ops_.push_back({CacheOp::Kind::kTruncate, copy});
  free_.push_back(copy);
  --lent_;
}

void KvPool::checkpoint(SequenceId sequence) {
  if (free_.empty() || !tree_.is_worth_keeping(sequence)) return;
  const SequenceId copy = take_id();
  tree_.copy(sequence, copy);
  if (saver_) saver_->copy(sequence, copy);
  ops_.push_back({CacheOp::Kind::kFork, copy, sequence, tree_.length(sequence)});
  trim();
}

void KvPool::close(SequenceId sequence) {
  save_tail(sequence, tree_.length(sequence), 1);
  tree_.release(sequence);
  if (!tree_.is_worth_keeping(sequence)) drop(sequence);
  trim();
}

void KvPool::drop(SequenceId sequence) {
  tree_.drop(sequence);
  if (saver_) saver_->drop(sequence);
  ops_.push_back({CacheOp::Kind::kDrop, sequence});
  ++being_dropped_;
}

/// Only a conversation's end has cells of its own to give.
void KvPool::evict_for_cells() {
  const std::vector<PrefixTree::Idle> idle = tree_.idle();
  const auto oldest = std::ranges::find_if(
      idle, [](const PrefixTree::Idle& one) { return one.branches == 0 && !one.is_shared; });
  if (oldest == idle.end())
    fail(ErrorKind::kInternal, "more KV cells were promised than there are");
  drop(oldest->sequence);
}

/// Checkpoints within a conversation go before any conversation's end, or any point where several
/// part. But a quarter of the places is theirs, since a template may rewrite the latest reply.
bool KvPool::evict_by_worth() {
  const std::vector<PrefixTree::Idle> idle = tree_.idle();
  if (idle.empty()) return false;
  const auto interior = std::ranges::count(idle, 1, &PrefixTree::Idle::branches);
  const bool are_too_many = interior > divide_up(std::ssize(idle), 4);
  drop((are_too_many ? std::ranges::find(idle, 1, &PrefixTree::Idle::branches) : idle.begin())
           ->sequence);
  return true;
}

void KvPool::trim() {
  while (tree_.idle_sequences() > limits_.idle_sequences) evict_by_worth();
}

void KvPool::save_tail(SequenceId sequence, int length, int gap) {
  if (!saver_) return;
  saver_->mark(sequence, length, gap);
  saver_->advance(sequence, tree_, ops_);
}

void KvPool::save_all() {
  if (saver_) saver_->advance_all(tree_, ops_);
}

void KvPool::shed(const std::function<bool(int)>& is_quick_to_restore) {
  const std::uint64_t before = std::exchange(shed_at_, tree_.uses());
  for (const PrefixTree::Idle& one : tree_.idle()) {
    if (saver_ && one.last_used <= before && !one.is_shared &&
        saver_->has_saved(one.sequence, tree_) && is_quick_to_restore(tree_.length(one.sequence)))
      drop(one.sequence);
  }
}

void KvPool::begin_restore(SequenceId sequence, int length) {
  take_cells(length - tree_.length(sequence));
  tree_.set_whole(sequence, limits_.can_truncate);
  present(saver_).start_at(sequence, length);
}

void KvPool::keep(SequenceId sequence, int length) {
  std::erase(free_, sequence);
  free_.push_back(sequence);
  ops_.push_back({CacheOp::Kind::kKeep, sequence, {}, length});
}

void KvPool::clear_free_sequences() {
  for (const SequenceId sequence : free_) ops_.push_back({CacheOp::Kind::kTruncate, sequence});
}

std::vector<CacheOp> KvPool::take_ops() {
  std::vector<SequenceId>& dropped = dropping_.emplace_back();
  for (const CacheOp& op : ops_) {
    if (op.kind == CacheOp::Kind::kDrop) dropped.push_back(op.sequence);
  }
  return std::exchange(ops_, {});
}

void KvPool::step_done(std::span<const SequenceId> not_dropped) {
  for (const SequenceId sequence : dropping_.front()) {
    --being_dropped_;
    if (std::ranges::count(not_dropped, sequence) == 0) free_.push_back(sequence);
  }
  dropping_.pop_front();
}

int KvPool::busy_sequences() const {
  return limits_.sequences - static_cast<int>(free_.size()) - tree_.idle_sequences();
}

}  // namespace baton
