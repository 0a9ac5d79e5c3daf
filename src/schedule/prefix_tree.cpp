#include "schedule/prefix_tree.h"

#include <algorithm>
#include <utility>

namespace baton {

PrefixTree::Match PrefixTree::find(const Tenant& tenant, std::span<const Token> tokens) const {
  Match best;
  const auto root = roots_.find(tenant);
  if (!tenant || root == roots_.end()) return best;
  for (std::vector<const Node*> pending = {&root->second}; !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    const auto differs = std::ranges::mismatch(node.tokens, tokens.subspan(node.start())).in1;
    const int common = node.start() + static_cast<int>(differs - node.tokens.begin());
    const bool whole = common == node.end;
    best.common = std::max(best.common, common);
    if (common > best.length && (can_truncate_ || whole)) {
      const Node* below = &node;
      while (can_truncate_ && below->sequences.empty()) below = below->children.front().get();
      const auto source =
          std::ranges::find_if(below->sequences, [&](SequenceId one) { return is_whole(one); });
      if (source != below->sequences.end()) best = {common, *source, best.common};
    }
    if (!whole) continue;
    for (const auto& child : node.children) pending.push_back(child.get());
  }
  return best;
}

std::unique_ptr<PrefixTree::Node>& PrefixTree::owner_of(const Node& node) {
  return *std::ranges::find(node.parent->children, &node, &std::unique_ptr<Node>::get);
}

/// The node that ends `length` tokens along the path to `leaf`, made by splitting one if need be.
PrefixTree::Node* PrefixTree::cut_path(Node* leaf, int length) {
  Node* node = leaf;
  while (node->start() >= length) node = node->parent;
  if (node->end == length) return node;
  auto upper =
      std::make_unique<Node>(Node{.parent = node->parent, .end = length, .users = node->users});
  const auto cut = node->tokens.begin() + (length - node->start());
  upper->tokens.assign(node->tokens.begin(), cut);
  node->tokens = std::vector<Token>(cut, node->tokens.end());
  std::unique_ptr<Node>& place = owner_of(*node);
  node->parent = upper.get();
  upper->children.push_back(std::move(place));
  place = std::move(upper);
  return place.get();
}

void PrefixTree::merge_into_child(Node& node) {
  std::unique_ptr<Node> child = std::move(node.children.front());
  child->tokens.insert(child->tokens.begin(), node.tokens.begin(), node.tokens.end());
  child->parent = node.parent;
  owner_of(node) = std::move(child);
}

void PrefixTree::add_users(Node* leaf, int change) {
  for (Node* node = leaf; node != nullptr; node = node->parent) {
    if (node->users == 0) cells_in_use_ += node->size();
    node->users += change;
    if (node->users == 0) cells_in_use_ -= node->size();
  }
}

void PrefixTree::open(SequenceId sequence, const Tenant& tenant, const Match& match) {
  Node* leaf = &roots_[tenant];
  if (match.length > 0) {
    Holder& source = holders_.at(match.source);
    leaf = cut_path(source.leaf, match.length);
    // A longer source has a tail that this use says nothing about.
    if (leaf == source.leaf) source.last_used = ++uses_;
  }
  leaf->sequences.push_back(sequence);
  add_users(leaf, 1);
  holders_[sequence] = {tenant, leaf, true, 0};
}

void PrefixTree::extend(SequenceId sequence, std::span<const Token> tokens) {
  Node*& leaf = holders_.at(sequence).leaf;
  if (leaf->parent == nullptr || !leaf->children.empty() || leaf->sequences.size() > 1) {
    std::erase(leaf->sequences, sequence);
    Node* const parent = leaf;
    leaf = parent->children
               .emplace_back(std::make_unique<Node>(
                   Node{.parent = parent, .end = parent->end, .sequences = {sequence}, .users = 1}))
               .get();
  }
  const int count = static_cast<int>(tokens.size());
  leaf->tokens.insert(leaf->tokens.end(), tokens.begin(), tokens.end());
  leaf->end += count;
  cells_ += count;
  cells_in_use_ += count;
}

void PrefixTree::copy(SequenceId source, SequenceId sequence) {
  open(sequence, holders_.at(source).tenant, {length(source), source});
  release(sequence);
}

void PrefixTree::release(SequenceId sequence) {
  Holder& holder = holders_.at(sequence);
  holder.in_use = false;
  holder.last_used = ++uses_;
  add_users(holder.leaf, -1);
  ++idle_sequences_;
}

void PrefixTree::drop(SequenceId sequence) {
  const Holder holder = std::move(holders_.extract(sequence).mapped());
  --idle_sequences_;
  Node* node = holder.leaf;
  std::erase(node->sequences, sequence);
  while (node->parent != nullptr && node->sequences.empty() && node->children.empty()) {
    cells_ -= node->size();
    const Node* const dead = std::exchange(node, node->parent);
    std::erase_if(node->children, [dead](const auto& child) { return child.get() == dead; });
  }
  if (!node->sequences.empty()) return;
  if (node->children.empty()) {
    roots_.erase(holder.tenant);
  } else if (node->parent != nullptr && node->children.size() == 1) {
    merge_into_child(*node);
  }
}

bool PrefixTree::is_worth_keeping(SequenceId sequence) const {
  const Holder& holder = holders_.at(sequence);
  const Node& leaf = *holder.leaf;
  if (!holder.tenant || leaf.end == 0 || !holder.is_whole) return false;
  if (can_truncate_) return leaf.children.empty() && leaf.sequences.size() == 1;
  // A sequence that is in use will move on from here.
  return std::ranges::none_of(
      leaf.sequences, [&](SequenceId other) { return other != sequence && is_idle(other); });
}

std::vector<Token> PrefixTree::tokens(SequenceId sequence, int begin, int end) const {
  std::vector<Token> found(end - begin);
  for (const Node* node = holders_.at(sequence).leaf; node->end > begin; node = node->parent) {
    for (int place = std::max(begin, node->start()); place < std::min(end, node->end); ++place)
      found[place - begin] = node->tokens[place - node->start()];
  }
  return found;
}

std::vector<PrefixTree::Idle> PrefixTree::idle() const {
  std::vector<Idle> found;
  for (const auto& [sequence, holder] : holders_) {
    if (holder.in_use) continue;
    found.push_back({sequence, holder.last_used, static_cast<int>(holder.leaf->children.size()),
                     holder.leaf->users > 0});
  }
  std::ranges::sort(found, {}, &Idle::last_used);
  return found;
}

int PrefixTree::window_cells(int window, std::span<const Reach> reaches) const {
  int cells = 0;
  // Every window that touches a node reaches to that node's end.
  std::map<const Node*, int> covered;
  for (const auto& [sequence, ahead] : reaches) {
    cells += std::min(ahead, window);
    if (!sequence) continue;
    const int first = std::max(0, length(*sequence) + ahead - window);
    for (const Node* node = holders_.at(*sequence).leaf; node->end > first; node = node->parent)
      covered[node] = std::max(covered[node], std::min(node->size(), node->end - first));
  }
  for (const auto& [node, count] : covered) cells += count;
  return cells;
}

int PrefixTree::idle_cells_in(const Match& match) const {
  if (match.length == 0) return 0;
  const Node* node = holders_.at(match.source).leaf;
  while (node != nullptr && node->users == 0) node = node->parent;
  return std::max(0, match.length - (node == nullptr ? 0 : node->end));
}

}  // namespace baton
