#pragma once

#include <map>
#include <optional>
#include <vector>

#include "model/lookups.h"
#include "schedule/step.h"

namespace baton {

/// Turns a step's tokens into what the first stage reads: for each row, its rows of all the model's
/// `token_tables`, side by side. The model must outlive it.
class InputRows {
 public:
  explicit InputRows(const ModelFile& model);

  /// Call for every step, in order, from one thread at a time. It notes the step's `ngram_ids`,
  /// which depend on the tokens of earlier steps.
  void follow(Step& step);
  /// Reads the rows into `values`. An image has its own embeddings there, and the other tables'
  /// rows come after them. For any thread.
  void look_up(Step& step) const;

 private:
  /// An adapter's change to the embeddings.
  struct AdaptedTable {
    std::size_t adapter = 0;
    /// A row for each token.
    const StoredTensor* a = nullptr;
    /// A row for each float of an embedding, with the adapter's alpha in it.
    std::vector<float> b;
  };

  void adapt(Token token, std::span<const float> scales, std::span<float> embedding) const;

  const ModelFile& model_;
  std::vector<AdaptedTable> adapted_;
  std::vector<TokenTable> tables_;
  /// What to add to the embedding of a token in the second text of a pair, since libllama takes
  /// every token to be in the first. Empty if the model makes no such difference.
  std::vector<float> second_segment_;
  std::optional<NgramHash> ngram_hash_;
  /// Each sequence's tokens, if the model has n-grams.
  std::map<SequenceId, std::vector<Token>> texts_;
};

}  // namespace baton
