#include "grammar/token_trie.h"

#include <algorithm>
#include <string>
#include <utility>

#include "llama/runtime.h"

namespace baton {

TokenTrie::TokenTrie(const llama_vocab& vocabulary)
    : vocabulary_(vocabulary), has_(llama_vocab_n_tokens(&vocabulary)) {
  std::vector<std::pair<std::string, llama_token>> pieces;
  for (llama_token token = 0; token < std::ssize(has_); ++token) {
    std::string piece = token_piece(vocabulary, token, true);
    if (llama_vocab_is_eog(&vocabulary, token)) {
      end_tokens_.push_back(token);
    } else if (!piece.empty() && piece[0] != '\0') {
      has_[token] = true;
      pieces.emplace_back(std::move(piece), token);
    }
  }
  std::ranges::sort(pieces);

  // The nodes of the last piece's bytes.
  std::vector<std::size_t> path;
  const auto leave_all_but = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::string_view last;
  for (const auto& [piece, token] : pieces) {
    const std::size_t shared = std::ranges::mismatch(last, piece).in1 - last.begin();
    leave_all_but(std::min(shared, piece.size() - 1));
    while (path.size() < piece.size()) {
      nodes_.push_back({.depth = static_cast<std::uint32_t>(path.size()),
                        .byte = static_cast<std::uint8_t>(piece[path.size()])});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = token;
    height_ = std::max(height_, piece.size());
    last = piece;
  }
  leave_all_but(0);
}

}  // namespace baton
