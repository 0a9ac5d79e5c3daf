#pragma once

#include <ggml-cpp.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace baton {

inline constexpr std::string_view kEmbeddingTensor = "token_embd.weight";

/// A tensor's description, and where its bytes are.
struct StoredTensor {
  const ggml_tensor* info = nullptr;
  const File* file = nullptr;
  std::uint64_t offset = 0;

  std::string_view name() const { return info->name; }
  std::uint64_t bytes() const { return ggml_nbytes(info); }
  /// N for a tensor named `blk.N.*`.
  std::optional<int> layer() const;
};

/// An open GGUF model: one file, or all its shards. Only the headers are in memory.
class ModelFile {
 public:
  /// Throws `kBadModel`, saying what the file is instead, unless it is a whole language model.
  /// `path` may be any of its shards.
  explicit ModelFile(const std::filesystem::path& path);

  /// The file, or the first shard.
  const std::filesystem::path& path() const { return shards_.front().file.path(); }
  std::uint64_t weight_bytes() const;
  const gguf_context* metadata() const { return shards_.front().metadata.get(); }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  const StoredTensor* find_tensor(std::string_view name) const;
  const StoredTensor& embedding() const { return *find_tensor(kEmbeddingTensor); }

  const std::string& architecture() const { return architecture_; }
  int layers() const { return layers_; }
  /// The layers that every token goes through. The rest, at the end, predict further tokens.
  int main_layers() const { return main_layers_; }
  /// The floats in a hidden state.
  int width() const { return static_cast<int>(embedding().info->ne[0]); }
  int vocabulary_size() const { return static_cast<int>(embedding().info->ne[1]); }
  /// The longest sequence that the model was made for.
  int trained_context() const { return trained_context_; }
  /// About how many values one token adds to one layer's KV cache.
  std::int64_t kv_values_per_layer() const;

  std::optional<std::string> text(const std::string& key) const;
  /// The architecture's integer `key`, such as "block_count"; for an array, its largest value.
  std::optional<std::int64_t> parameter(std::string_view key) const;

  /// Throws `kBadModel` with the file's name and `problem`.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  /// One file's header, which is checked against the file's size.
  struct Shard {
    explicit Shard(const std::filesystem::path& path);
    [[noreturn]] void reject(std::string_view problem) const;
    void check_magic() const;

    File file;
    gguf_context_ptr metadata;
    ggml_context_ptr infos;
    std::vector<StoredTensor> tensors;
  };

  void open_other_shards(int count);
  void check_model();
  int required_parameter(std::string_view key, std::int64_t most) const;

  std::deque<Shard> shards_;
  std::vector<StoredTensor> tensors_;
  std::string architecture_;
  int layers_ = 0;
  int main_layers_ = 0;
  int trained_context_ = 0;
};

}  // namespace baton
