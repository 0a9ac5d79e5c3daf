#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "baton/generation.h"

namespace baton {

/// Who may share cached tokens with whom. With none, a sequence is never shared.
using Tenant = std::optional<std::string>;

/// The head's picture of every stage's KV cache: a radix tree for each tenant.
///
/// A sequence is a path from a root, and sequences that were forked share the start of it. Each
/// token in the tree is exactly one cell on every stage, so tokens that were computed twice stand
/// twice, in siblings that start alike. A sequence is *in use* by a request, or else *idle*.
class PrefixTree {
 public:
  struct Match {
    /// The first `length` tokens can be forked from `source`.
    int length = 0;
    SequenceId source{};
    /// How many tokens the tree has in common with those asked for; at least `length`.
    int common = 0;
  };

  /// Without `can_truncate`, a sequence can be forked only whole.
  explicit PrefixTree(bool can_truncate) : can_truncate_(can_truncate) {}

  Match find(const Tenant& tenant, std::span<const Token> tokens) const;

  /// Starts a sequence, in use, with the tokens of a match in the same tenant.
  void open(SequenceId sequence, const Tenant& tenant, const Match& match);
  void extend(SequenceId sequence, std::span<const Token> tokens);
  /// Makes an idle copy of a sequence as it is now.
  void copy(SequenceId source, SequenceId sequence);
  /// Makes a sequence idle.
  void release(SequenceId sequence);
  /// Forgets an idle sequence, and the tokens that only it had.
  void drop(SequenceId sequence);

  /// While a sequence is not whole, its state on the stages is not that of its tokens. Then it
  /// cannot be forked, and is not worth keeping. Only for a model that cannot truncate.
  void set_whole(SequenceId sequence, bool is_whole) { holders_.at(sequence).is_whole = is_whole; }
  bool is_whole(SequenceId sequence) const { return holders_.at(sequence).is_whole; }

  int length(SequenceId sequence) const { return holders_.at(sequence).leaf->end; }
  /// Those in [begin, end) of the sequence.
  std::vector<Token> tokens(SequenceId sequence, int begin, int end) const;
  bool is_idle(SequenceId sequence) const { return !holders_.at(sequence).in_use; }
  /// False if nothing could be forked from it that cannot be forked from another.
  bool is_worth_keeping(SequenceId sequence) const;

  struct Idle {
    SequenceId sequence{};
    /// Compare it with `uses`.
    std::uint64_t last_used = 0;
    /// How many other sequences part from each other here, or 1 if all go on alike. With 0, it is
    /// the end of a conversation.
    int branches = 0;
    /// A sequence in use has all of its cells.
    bool is_shared = false;
  };
  /// The one that was of use longest ago comes first.
  std::vector<Idle> idle() const;
  std::uint64_t uses() const { return uses_; }

  /// A sequence, or an empty one, that has gone on by `ahead` tokens of its own.
  struct Reach {
    std::optional<SequenceId> sequence;
    int ahead = 0;
  };
  /// The cells that hold the last `window` tokens of any of them.
  int window_cells(int window, std::span<const Reach> reaches) const;

  int idle_sequences() const { return idle_sequences_; }
  int cells() const { return cells_; }
  /// The cells that belong to a sequence in use, and so cannot be evicted.
  int cells_in_use() const { return cells_in_use_; }
  /// By how much opening this match would raise `cells_in_use`.
  int idle_cells_in(const Match& match) const;

 private:
  struct Node {
    Node* parent = nullptr;
    std::vector<std::unique_ptr<Node>> children;
    std::vector<Token> tokens;
    /// The length of the path up to and including this node.
    int end = 0;
    /// The sequences that end here. A node with no children has at least one.
    std::vector<SequenceId> sequences;
    /// The sequences in use that end here or below.
    int users = 0;

    int size() const { return static_cast<int>(tokens.size()); }
    int start() const { return end - size(); }
  };

  struct Holder {
    Tenant tenant;
    Node* leaf = nullptr;
    bool in_use = false;
    std::uint64_t last_used = 0;
    bool is_whole = true;
  };

  static std::unique_ptr<Node>& owner_of(const Node& node);
  static Node* cut_path(Node* leaf, int length);
  static void merge_into_child(Node& node);
  void add_users(Node* leaf, int change);

  bool can_truncate_;
  std::map<Tenant, Node> roots_;
  std::map<SequenceId, Holder> holders_;
  std::uint64_t uses_ = 0;
  int idle_sequences_ = 0;
  int cells_ = 0;
  int cells_in_use_ = 0;
};

}  // namespace baton
