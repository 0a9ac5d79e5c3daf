#include "schedule/sequence_state.h"

#include <algorithm>
#include <utility>

namespace baton {

void SequenceState::open(KvPool& pool, const Tenant& tenant, const PrefixTree::Match& match) {
  pool_ = &pool;
  sequence_ = pool.open(tenant, match);
  sent_ = settled_ = match.length;
}

void SequenceState::close() {
  rewind();
  pool_->close(sequence_);
  sent_ = settled_ = 0;
}

void SequenceState::begin_restore(int length) {
  pool_->begin_restore(sequence_, length);
  sent_ = length;
}

void SequenceState::commit(Token token) {
  if (!draft_tokens_.empty() && draft_tokens_.front().token == token) {
    draft_tokens_.pop_front();
  } else {
    drop_draft_tokens();
  }
  tokens_.push_back(token);
  settle();
}

void SequenceState::drop_draft_tokens() {
  if (draft_tokens_sent() > 0) rewind();
  draft_tokens_.clear();
}

bool SequenceState::can_send_draft_tokens() const {
  // Without snapshots, a wrong draft token costs all the tokens since the scratch copy was made.
  constexpr int kMostAtRisk = 64;
  return pool_->can_truncate() || pool_->can_lend() ||
         (!copies_.empty() && sent_ - settled_ < kMostAtRisk);
}

/// The sequence that takes rows which may have to be undone.
SequenceId SequenceState::branch() {
  if (pool_->can_truncate()) return sequence_;
  if (copies_.empty()) {
    copies_.push_back({pool_->lend_copy(sequence_), sent_});
  } else if (pool_->can_lend()) {
    const Snapshot snapshot{pool_->lend_copy(copies_.back().sequence), sent_};
    copies_.insert(std::prev(copies_.end()), snapshot);
  }
  return copies_.back().sequence;
}

void SequenceState::send(int count, Step& step) {
  const SequenceId target = sent_ + count > size() ? branch() : sequence_;
  pool_->take_cells(count);
  for (const int end = sent_ + count; sent_ < end; ++sent_) {
    step.rows.push_back({target, Position{sent_}, sent_ >= size() - 1});
    step.tokens.push_back(sent_ < size() ? tokens_[sent_] : draft_tokens_[sent_ - size()].token);
  }
  if (!copies_.empty()) copies_.back().length = sent_;
  settle();
}

void SequenceState::settle() {
  int length = copies_.empty() ? std::min(sent_, size()) : settled_;
  for (; !copies_.empty() && copies_.front().length <= size(); copies_.pop_front()) {
    length = copies_.front().length;
    pool_->replace(sequence_, copies_.front().sequence, length);
    pool_->take_back(copies_.front().sequence);
  }
  if (length == settled_) return;
  pool_->settle(sequence_, std::span(tokens_).subspan(settled_, length - settled_));
  settled_ = length;
}

void SequenceState::rewind() {
  if (sent_ == settled_) return;
  // Otherwise the rows are on the copies, or the sequence is half restored and will be dropped.
  if (pool_->can_truncate()) pool_->truncate(sequence_);
  for (const Snapshot& copy : std::exchange(copies_, {})) pool_->take_back(copy.sequence);
  pool_->give_back_cells(sent_ - settled_);
  sent_ = settled_;
}

}  // namespace baton
