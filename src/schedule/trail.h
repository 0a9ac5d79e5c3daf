#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "schedule/kv_pool.h"

namespace baton {

/// A token that is expected next.
struct Guess {
  Token token = 0;
  /// How likely it is to be right, if those before it are.
  float chance = 0;
};

/// One request's tokens and the guesses after them, and how far they have entered the KV pool.
///
/// Only committed tokens are *settled* in the prefix tree, so no request forks a guess. Where a
/// sequence can be truncated, guesses go on its end. Elsewhere it stays at its settled length:
/// guesses go on a scratch copy, and a snapshot of that before each window lets it catch up.
class Trail {
 public:
  explicit Trail(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const std::vector<Token>& tokens() const { return tokens_; }
  const std::deque<Guess>& guesses() const { return guesses_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  /// How many of the tokens and guesses are cached or have been sent.
  int sent() const { return sent_; }
  int settled() const { return settled_; }
  int unsent() const { return std::max(0, size() - sent_); }
  int guesses_sent() const { return std::max(0, sent_ - size()); }
  SequenceId sequence() const { return sequence_; }

  /// The pool must outlive the trail, or its `close`.
  void open(KvPool& pool, const Tenant& tenant, const PrefixTree::Match& match);
  /// Leaves the settled tokens in the cache.
  void close();

  void add_guess(Guess guess) { guesses_.push_back(guess); }
  /// Appends a token. If the first guess was another, that is as `drop_guesses`.
  void commit(Token token);
  /// If any were sent, `sent` goes back to `settled`.
  void drop_guesses();

  /// False if `send` cannot go past the tokens for lack of a sequence id.
  bool can_send_guesses() const;
  /// Adds the next rows to the step that takes the pool's next operations. They must fit its room.
  /// Those from the last token on are sampled.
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
  std::deque<Guess> guesses_;
  KvPool* pool_ = nullptr;
  SequenceId sequence_{};
  int sent_ = 0;
  int settled_ = 0;
  /// Shortest first. The last is the scratch copy itself, whose length is `sent_`.
  std::deque<Snapshot> copies_;
};

}  // namespace baton
