#pragma once

// Rows of the tables that are looked up by token. They are read from the file, so the tables take
// none of the process's memory.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "baton/generation.h"
#include "model/model_file.h"

namespace baton {

/// Writes the table's rows one after another, as ggml's GET_ROWS gives them: floats, or the bits of
/// 32-bit integers. Throws `kBadModel` for an id that the table lacks.
void read_rows(const ModelFile& model, const StoredTensor& table, std::span<const std::int32_t> ids,
               float* out);

/// Qwen3.8's way from the n-grams that end in a token to rows of its per-layer table.
class NgramHash {
 public:
  /// Nothing if the model has none. Throws `kBadModel` if its numbers do not agree.
  static std::optional<NgramHash> of(const ModelFile& model);

  int ids_per_token() const { return static_cast<int>(offsets_.size()); }
  /// Appends the ids for the last token of `text`, in which an image's rows are negative.
  void add_ids(std::span<const Token> text, std::vector<std::int32_t>& ids) const;

 private:
  /// One for each token of the longest n-gram, the latest first.
  std::vector<std::int64_t> multipliers_;
  /// Each head's part of the table. The heads of the 2-gram come first.
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> sizes_;
  /// No n-gram reaches back past this token.
  Token end_ = 0;
  Token image_ = 0;
};

bool is_ngram_table(const ModelFile& model, std::string_view name);

struct TokenTable {
  const StoredTensor* tensor = nullptr;
  /// The floats that one token looks up in it.
  int width = 0;
};

/// The tables that a token is looked up in on its way through the main layers, the embeddings
/// first.
std::vector<TokenTable> token_tables(const ModelFile& model);

}  // namespace baton
