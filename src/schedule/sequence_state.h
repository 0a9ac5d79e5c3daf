#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "schedule/kv_pool.h"

namespace baton {

/// A token that is expected next.
struct DraftToken {
  Token token = 0;
  /// How likely it is to be right, if those before it are.
  float chance = 0;
};

/// One request's tokens and the draft tokens after them, and how far they have entered the KV pool.
///
/// Only committed tokens are *settled* in the prefix tree, so no request forks a draft token. Where
/// a sequence can be truncated, draft tokens go on its end. Elsewhere it stays at its settled
/// length: draft tokens go on a scratch copy, and a snapshot of that before each window lets it
/// catch up.
class SequenceState {
 public:
  explicit SequenceState(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const std::vector<Token>& tokens() const { return tokens_; }
  const std::deque<DraftToken>& draft_tokens() const { return draft_tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  /// How many of the tokens and draft tokens are cached or have been sent.
  int sent() const { return sent_; }
  int settled() const { return settled_; }
  int unsent() const { return std::max(0, size() - sent_); }
  int draft_tokens_sent() const { return std::max(0, sent_ - size()); }
  SequenceId sequence() const { return sequence_; }

  /// `pool` must live until `close`.
  void open(KvPool& pool, const Tenant& tenant, const PrefixTree::Match& match);
  /// Leaves the settled tokens in the cache.
  void close();

  /// The tokens up to `length` count as sent, since they come from the store. They are settled by
  /// `finish_restore`, and no row may be sent before that.
  void begin_restore(int length);
  void finish_restore() { settle(); }

  void add_draft_token(DraftToken draft_token) { draft_tokens_.push_back(draft_token); }
  /// Appends a token. If the first draft token was another, that is as `drop_draft_tokens`.
  void commit(Token token);
  /// If any were sent, `sent` goes back to `settled`.
  void drop_draft_tokens();

  /// False if `send` cannot go past the tokens for lack of a sequence id.
  bool can_send_draft_tokens() const;
  /// Adds the next rows to the step that takes the pool's next operations. They must fit its room.
  /// The rows from the last token on are sampled.
  void send(int count, Step& step);

 private:
  struct Snapshot {
    SequenceId sequence;
    int length;
  };

  SequenceId branch();
  void settle();
  void rewind();

  std::vector<Token> tokens_;
  std::deque<DraftToken> draft_tokens_;
  KvPool* pool_ = nullptr;
  SequenceId sequence_{};
  int sent_ = 0;
  int settled_ = 0;
  /// Shortest first. The last is the scratch copy itself, whose length is `sent_`.
  std::deque<Snapshot> copies_;
};

}  // namespace baton
