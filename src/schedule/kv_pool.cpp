#include "schedule/kv_pool.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace baton {

KvPool::KvPool(KvPoolLimits limits) : limits_(limits), tree_(limits.can_truncate) {
  for (int id = limits.sequences - 1; id >= 0; --id) free_.push_back(SequenceId{id});
}

bool KvPool::can_open() {
  if (free_.empty() && being_dropped_ == 0 && tree_.idle_sequences() > 0) evict_one();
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
  if (match.length == 0) return sequence;
  ops_.push_back({CacheOp::Kind::kFork, sequence, match.source, match.length});
  if (tree_.is_idle(match.source) && !tree_.is_worth_keeping(match.source)) drop(match.source);
  return sequence;
}

void KvPool::take_cells(int count) {
  unsettled_ += count;
  while (tree_.cells() + unsettled_ > limits_.cells) evict_one();
}

void KvPool::settle(SequenceId sequence, std::span<const Token> tokens) {
  unsettled_ -= static_cast<int>(tokens.size());
  tree_.extend(sequence, tokens);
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
  ops_.push_back({CacheOp::Kind::kFork, copy, sequence, tree_.length(sequence)});
  trim();
}

void KvPool::close(SequenceId sequence) {
  tree_.release(sequence);
  if (!tree_.is_worth_keeping(sequence)) drop(sequence);
  trim();
}

void KvPool::drop(SequenceId sequence) {
  tree_.drop(sequence);
  ops_.push_back({CacheOp::Kind::kDrop, sequence});
  ++being_dropped_;
}

void KvPool::evict_one() {
  const std::optional<SequenceId> oldest = tree_.least_recently_used();
  if (!oldest) fail(ErrorKind::kInternal, "more KV cells were promised than there are");
  drop(*oldest);
}

void KvPool::trim() {
  while (tree_.idle_sequences() > limits_.idle_sequences) evict_one();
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
