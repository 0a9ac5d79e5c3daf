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
  Pooler(const ServedModel& model, Loop& loop, const BatchOptions& options)
      : model_(model), loop_(loop), options_(options) {}

  Embeddings embed(std::span<const EmbeddingInput> inputs) const;
  Relevances rerank(std::string_view query, std::span<const std::string> documents) const;

 private:
  struct Input {
    std::vector<Token> tokens;
    /// See `Job`.
    int second_text = 0;
  };

  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options,
                              std::string_view name) const;
  Input pair(std::string_view query, std::string_view document, std::string_view name) const;
  /// `frame` is the input that an empty text would give.
  void truncate(Input& input, const Input& frame) const;
  void check(const Input& input, std::string_view name) const;
  Embeddings compute(std::vector<Input> inputs) const;

  const ServedModel& model_;
  Loop& loop_;
  const BatchOptions& options_;
};

}  // namespace baton
