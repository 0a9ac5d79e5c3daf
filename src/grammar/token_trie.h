#pragma once

#include <llama.h>

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

/// A vocabulary's tokens by their bytes, so that a grammar can rule out all that start alike at
/// once. A special token's bytes are its name. Any thread may use it.
class TokenTrie {
 public:
  struct Node {
    /// The index of the first node that is not below this one.
    std::uint32_t end = 0;
    /// The bytes before this one.
    std::uint32_t depth = 0;
    /// The token that ends here, if any. Each other one with the same bytes has a node of its own.
    llama_token token = LLAMA_TOKEN_NULL;
    std::uint8_t byte = 0;
  };

  /// `vocabulary` must outlive it.
  explicit TokenTrie(const llama_vocab& vocabulary);

  const llama_vocab& vocabulary() const { return vocabulary_; }
  /// In preorder.
  std::span<const Node> nodes() const { return nodes_; }
  /// The bytes of the longest token.
  std::size_t height() const { return height_; }
  /// The tokens that end a generation. They are not in the trie.
  std::span<const llama_token> end_tokens() const { return end_tokens_; }
  /// False for an end token and, as in libllama, for one that is empty or starts with a null byte.
  bool has(llama_token token) const { return has_[token]; }

 private:
  const llama_vocab& vocabulary_;
  std::vector<Node> nodes_;
  std::size_t height_ = 0;
  std::vector<llama_token> end_tokens_;
  std::vector<bool> has_;
};

}  // namespace baton
