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

  int length(SequenceId sequence) const { return holders_.at(sequence).leaf->end; }
  bool is_idle(SequenceId sequence) const { return !holders_.at(sequence).in_use; }
  /// False if nothing could be forked from it that cannot be forked from another.
  bool is_worth_keeping(SequenceId sequence) const;
  /// The idle sequence that was of use longest ago.
  std::optional<SequenceId> least_recently_used() const;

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
