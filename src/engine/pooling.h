#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/loop.h"

namespace baton {

/// Embedding and reranking: each input is a request to the loop, which puts several in a step. For
/// any thread. See `Engine::embed` and `Engine::rerank`.
class Pooler {
 public:
  /// The arguments must outlive it.
  Pooler(const ServedModel& model, Loop& loop) : model_(model), loop_(loop) {}

  Embeddings embed(std::span<const EmbeddingInput> inputs, const BatchOptions& options) const;
  Relevances rerank(std::string_view query, std::span<const std::string> documents,
                    const BatchOptions& options) const;

 private:
  struct Input {
    std::vector<Token> tokens;
    /// See `Job`.
    int second_text = 0;
  };

  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options,
                              std::string_view name) const;
  Input pair(std::string_view query, std::string_view document, std::string_view name) const;
  void check(const Input& input, std::string_view name) const;
  Embeddings compute(std::vector<Input> inputs, const BatchOptions& options) const;

  const ServedModel& model_;
  Loop& loop_;
};

}  // namespace baton
