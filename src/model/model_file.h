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
#include "baton/engine.h"

namespace baton {

/// libllama keeps per-layer values in arrays of this size, and does not check it.
inline constexpr int kMaxLayers = 512;

inline constexpr std::string_view kEmbeddingTensor = "token_embd.weight";
/// Absent if the embeddings serve as the output layer too.
inline constexpr std::string_view kOutputTensor = "output.weight";

/// Further embeddings that go into the layers: for each token in Gemma 3n and 4, and for n-grams in
/// Qwen3.8.
inline constexpr std::string_view kPerLayerTable = "per_layer_token_embd.weight";

/// BERT's embeddings for the first and the second text of a pair.
inline constexpr std::string_view kSegmentTensor = "token_types.weight";

/// Whether the weight's rows are looked up by the tokens' ids, as the embeddings are.
bool is_token_table(std::string_view name);

/// Whether the tensor of that name has a matrix or a bias for each expert.
inline bool is_of_experts(std::string_view name) {
  return name.find("exps.") != std::string_view::npos;
}

/// N for a weight named `blk.N.*`.
std::optional<int> layer_of_weight(std::string_view name);

/// A tensor's description, and where its bytes are.
struct StoredTensor {
  const ggml_tensor* info = nullptr;
  const File* file = nullptr;
  std::uint64_t offset = 0;

  std::string_view name() const { return info->name; }
  std::uint64_t bytes() const { return ggml_nbytes(info); }
  std::optional<int> layer() const { return layer_of_weight(name()); }
};

/// A LoRA adapter: for some of the model's weights, two factors of a change to it.
struct Adapter {
  struct Pair {
    /// The name of the weight that it changes.
    std::string weight;
    const StoredTensor* a = nullptr;
    const StoredTensor* b = nullptr;
  };

  const gguf_context* metadata = nullptr;
  /// If it is not 0, a change is scaled by this over its rank.
  float alpha = 0;
  std::vector<Pair> pairs;
};

/// In the parameters: an array of floats with a row to add for each layer from the second on.
inline constexpr const char* kControlVectorKey = "baton.control_vector";

/// An open GGUF model: one file, or all its shards. Only the headers are in memory.
class ModelFile {
 public:
  /// Throws `kBadModel`, saying what the file is instead, unless it is a whole language model.
  /// `path` may be any of its shards. `pooling` replaces the file's own, or its lack of any.
  explicit ModelFile(const std::filesystem::path& path,
                     std::optional<Pooling> pooling = std::nullopt,
                     const ModelChanges& changes = {});

  /// Takes the model's prediction layers from a file of their own. False, with nothing changed, if
  /// that file is a model by itself. Throws `kBadModel` if it belongs to another model.
  bool attach_sidecar(const std::filesystem::path& path);
  /// A sidecar that is a small model of its own, and predicts from the KV caches of this one's last
  /// two layers, as Gemma 4's do. Null if there is none.
  const File* assistant() const { return assistant_; }

  const std::vector<Adapter>& adapters() const { return adapters_; }
  /// Those that `metadata` has had, for libllama to apply when it reads the file itself.
  const std::vector<std::string>& overrides() const { return overrides_; }

  /// The file, or the first shard.
  const std::filesystem::path& path() const { return shards_.front().file.path(); }
  /// A digest that changes whenever one of the files may have, or any change to the model does.
  std::string identity() const;
  /// Throws `kBadModel` if a file has been written to since it was opened. Call it after reading.
  void check_unchanged() const;
  std::uint64_t weight_bytes() const;
  const gguf_context* metadata() const { return shards_.front().metadata.get(); }
  /// The metadata less the tokenizer, which is large, and less what describes the files.
  const gguf_context* parameters() const { return parameters_.get(); }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  const StoredTensor* find_tensor(std::string_view name) const;
  const StoredTensor& embedding() const { return *find_tensor(kEmbeddingTensor); }

  const std::string& architecture() const { return architecture_; }
  ModelKind kind() const { return kind_; }
  /// True if the model makes one vector of a whole input, and no logits.
  bool pools() const { return kind_ == ModelKind::kEmbedding || kind_ == ModelKind::kReranking; }
  int layers() const { return layers_; }
  /// The layers that every token goes through. The rest, at the end, predict further tokens.
  int main_layers() const { return main_layers_; }
  /// The floats in a hidden state.
  int width() const { return static_cast<int>(embedding().info->ne[0]); }
  /// The floats in a row of an image. Some models feed several layers from it.
  int media_width() const;
  int vocabulary_size() const { return static_cast<int>(embedding().info->ne[1]); }
  /// The longest sequence that the model was made for.
  int trained_context() const { return trained_context_; }

  std::optional<std::string> text(const std::string& key) const;
  /// A float or an integer.
  std::optional<double> number(const std::string& key) const;
  std::optional<bool> flag(const std::string& key) const;
  /// One integer or an array of them. Empty if the key has neither.
  std::vector<std::int64_t> integers(const std::string& key) const;
  /// The architecture's integer `key`, such as "block_count"; for an array, its largest value.
  std::optional<std::int64_t> parameter(std::string_view key) const;

  /// Throws `kBadModel` with the file's name and `problem`.
  [[noreturn]] void reject(std::string_view problem) const;

  /// Runs `work`, and names the file in what libllama finds wrong with it.
  template <typename Work>
  auto naming(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kBadModel) reject(error.what());
      throw;
    }
  }

 private:
  /// One file's header, which is checked against the file's size.
  struct Shard {
    explicit Shard(const std::filesystem::path& path);
    [[noreturn]] void reject(std::string_view problem) const;
    void check_magic() const;
    std::optional<std::string> text(const std::string& key) const;

    File file;
    /// As it was when it was opened.
    std::string contents;
    gguf_context_ptr metadata;
    ggml_context_ptr infos;
    std::vector<StoredTensor> tensors;
  };

  void open_other_shards(int count);
  void check_model();
  void copy_parameters();
  void add_parameters_of(const Shard& sidecar);
  void choose_kind(std::optional<Pooling> pooling);
  int required_parameter(std::string_view key, std::int64_t most) const;
  // In adapters.cpp.
  void attach_adapter(const std::filesystem::path& path);
  void add_control_vectors(const ModelChanges& changes);

  std::deque<Shard> shards_;
  std::vector<std::string> overrides_;
  std::vector<Adapter> adapters_;
  const File* assistant_ = nullptr;
  std::vector<StoredTensor> tensors_;
  gguf_context_ptr parameters_{gguf_init_empty()};
  std::string architecture_;
  ModelKind kind_ = ModelKind::kDecoder;
  int layers_ = 0;
  int main_layers_ = 0;
  int trained_context_ = 0;
};

}  // namespace baton
