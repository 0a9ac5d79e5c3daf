#pragma once

#include <llama-cpp.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/types.h"
#include "baton/generation.h"
#include "grammar/grammar.h"

namespace baton {

/// Throws `kInvalidArgument`, naming the setting, for one that is out of range.
void check_sampling(const SamplingOptions& options);

/// Picks one request's tokens: libllama's filters, and then Gumbel-max.
///
/// The noise depends only on the seed, the position and the token, so a pick changes only at a
/// near-tie when logits drift. libllama's own pick walks a cumulative sum, which any drift moves.
class Sampler {
 public:
  /// `history` is the prompt, which the penalties count too.
  Sampler(const SamplingOptions& options, std::span<const Token> history, int context_tokens,
          int vocabulary_size);

  struct Pick {
    Token token = 0;
    /// How far its score was ahead of the next best. A small change of logits flips only a small
    /// lead.
    double lead = 0;
  };

  std::uint64_t seed() const { return seed_; }

  /// The token for `position`, which `grammar` allows unless that is null. Throws if the logits are
  /// not numbers.
  Pick pick(std::span<const float> logits, Position position, Grammar* grammar = nullptr);
  /// Adds a token of the output to the history.
  void accept(Token token) { llama_sampler_accept(filters_.get(), token); }

 private:
  std::optional<Pick> pick_from(llama_token_data_array kept, Position position);

  SamplingOptions options_;
  std::uint64_t seed_;
  llama_sampler_ptr filters_;
};

}  // namespace baton
