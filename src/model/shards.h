#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

/// A name such as `model-00002-of-00005.gguf`, taken apart. It may have folders before it.
struct ShardName {
  std::string stem;
  int count = 0;

  static std::optional<ShardName> parse(std::string_view name);
  /// Shards are counted from 0 here, and from 1 in their names.
  std::string name_of(int shard) const;
};

/// The names of all the shards of the model that `name` is one of; or just `name`.
std::vector<std::string> shard_names(const std::string& name);

/// A file's name without its ending, and without a shard's numbers.
std::string model_stem(const std::filesystem::path& file);
/// Such as "Q4_K_M" or "UD-IQ2_M", from the end of such a name.
std::string quantization_in(std::string_view stem);

/// A draft is a model, or a sidecar that only drafts for one.
enum class GgufPart { kModel, kDraft, kProjector };

/// Of a repository's files, those that start a language model in GGUF, or its projector.
std::vector<std::string> gguf_models(std::span<const std::string> files, GgufPart part);

/// The one of `models` whose name has this quantization, in any case. With none given: a usual
/// one, or the only one.
std::optional<std::string> choose_gguf(std::span<const std::string> models,
                                       std::string_view quantization);

}  // namespace baton
