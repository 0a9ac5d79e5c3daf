#pragma once

#include <llama-cpp.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/types.h"
#include "baton/generation.h"
#include "engine/sampling_fields.h"
#include "grammar/grammar.h"

namespace baton {

/// Picks one request's tokens: libllama's filters, and then Gumbel-max.
///
/// The noise depends only on the seed, the position and the token, so a pick changes only at a
/// near-tie when logits drift. libllama's own pick walks a cumulative sum, which any drift moves.
class Sampler {
 public:
  /// `history` is the prompt, which the penalties count too. Without a `vocabulary`, the samplers
  /// that read tokens' texts are left out.
  Sampler(const SamplingOptions& options, std::span<const Token> history, int context_tokens,
          int vocabulary_size, const llama_vocab* vocabulary = nullptr);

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
  /// The probabilities that a pick was made with, as logits for all the tokens. Call it right after
  /// that, before the thread's next pick. Empty if there has been none since the last call.
  std::vector<float> take_logits(std::size_t tokens);
  /// Adds a token of the output to the history.
  void accept(Token token) { llama_sampler_accept(filters_.get(), token); }

 private:
  /// Null for one that would change nothing.
  llama_sampler* make_filter(std::string_view name, int context_tokens, int vocabulary_size,
                             const llama_vocab* vocabulary) const;
  std::optional<Pick> pick_from(std::span<llama_token_data> candidates, Position position);

  SamplingOptions options_;
  std::uint64_t seed_;
  llama_sampler_ptr filters_;
  /// That of the final pick, which is 1 if a filter has applied it.
  float temperature_ = 1;
  /// What the filters left for the last pick.
  std::span<const llama_token_data> kept_;
};

/// Whether some sampler draws numbers of its own, or has a state that its picks change. A pick then
/// depends on all earlier ones having been made.
bool has_sampler_state(const SamplingOptions& options);

}  // namespace baton
