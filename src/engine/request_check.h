#pragma once

#include <optional>
#include <vector>

#include "engine/served_model.h"
#include "stage/limits.h"
#include "stage/projector.h"

namespace baton {

/// The most tokens in one request.
int longest_request(const ModelFile& model, const StageLimits& limits);

/// What a job knows of the model that it runs on.
struct JobRules {
  const Vocabulary& vocabulary;
  const TokenTrie& token_trie;
  const Hooks& hooks;
  int context_tokens = 0;
  int step_rows = 0;
  /// The token that starts a text of the model's own, if it encodes the prompt apart from that.
  std::optional<Token> decoder_start;
  /// It answers with one vector.
  bool pools = false;
  /// The prefix cache is on.
  bool caches = false;
  /// Null if it reads no images.
  Projector* projector = nullptr;
  std::size_t adapters = 0;
};

/// `model` must outlive the rules.
JobRules job_rules(const ServedModel& model, const StageLimits& limits, Projector* projector);

/// Throws `kInvalidArgument` unless there is a sane scale for each of the adapters.
void check_adapter_scales(std::span<const float> scales, std::size_t adapters);

/// Checks the request, and adds the model's end tokens to its stops or to its bans. Throws
/// `kInvalidArgument` or `kContextLength`.
Request prepare_request(Request request, const JobRules& rules);

/// A tile where it stands in a prompt.
struct PlacedTile {
  std::shared_ptr<const ImageTile> tile;
  MediaSpan span;
  /// Empty until it is needed. It is kept for recomputing.
  std::vector<float> embeddings;

  std::vector<float> rows_from(Position first, std::size_t count) const {
    const std::size_t width = embeddings.size() / span.rows;
    const auto rows =
        std::span(embeddings).subspan((raw(first) - span.start) * width, count * width);
    return {rows.begin(), rows.end()};
  }
};

/// Throws `kInvalidArgument` unless each negative token is a row of one of the request's tiles.
std::vector<PlacedTile> place_tiles(const Request& request, const JobRules& rules);

}  // namespace baton
