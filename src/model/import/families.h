#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/gguf_header.h"
#include "model/json_file.h"

namespace baton {

/// How a tensor changes on its way into GGUF.
enum class Change {
  kNone,
  /// GPT-2 stores its matrices with the inputs outermost.
  kTranspose,
  /// transformers keeps the two halves of each rotary pair apart; ggml keeps them side by side.
  kRotaryPairs,
  /// Gemma's norms are stored less one.
  kAddOne,
  /// The tensor is multiplied by `Description::output_scale`.
  kOutputScale,
  /// Granite stacks a layer's gate on its up projection. `TensorRule::second_target` takes the
  /// second half of the rows.
  kHalves,
};

/// Maps a module of transformers to a GGUF tensor. `#` stands for a layer's number.
struct TensorRule {
  std::string_view source;
  /// Empty for a buffer that is not a weight.
  std::string_view target;
  Change change = Change::kNone;
  std::string_view second_target;
};

/// What a model's config.json adds to its tensors.
struct Description {
  std::int64_t head_size = 0;
  bool tied_embeddings = false;
  /// False for a model that has no output layer.
  bool generates = true;
  /// The model scores pairs of texts. Otherwise the `cls` tensors are left out.
  bool classifies = false;
  float output_scale = 1;
  /// Vectors that libllama wants as tensors, and transformers computes.
  std::map<std::string, std::vector<float>> computed_tensors;
};

/// A kind of model that can be imported.
struct Family {
  /// config.json's `model_type`.
  std::string_view model_type;
  /// The first rule that matches counts.
  std::array<std::span<const TensorRule>, 3> rules;
  /// Writes the architecture and its parameters, or throws for a variant that would be wrong.
  /// sentence-transformers' pooling, if there is any, is the config's member "pooling".
  Description (*describe)(const SortedJson& config, const GgufHeader& header);
  /// What its matrices become unless the user says otherwise.
  ggml_type usual_type = GGML_TYPE_Q8_0;
};

/// A config's positive integer. `fallback`, unless it is 0, stands in for an absent one.
std::int64_t count(const SortedJson& config, std::string_view key, std::int64_t fallback = 0);
/// Refuses a setting that libllama's graph for the family does not follow.
void require(const SortedJson& config, std::string_view key, const SortedJson& supported);

/// Throws `kBadModel`, listing the families, if the config belongs to none.
const Family& find_family(const SortedJson& config);

}  // namespace baton
