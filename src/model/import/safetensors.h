#pragma once

#include <ggml.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace baton {

struct SourceTensor {
  const File* file = nullptr;
  std::uint64_t offset = 0;
  /// As safetensors spells it, such as "BF16".
  std::string type;
  /// Outermost first, as in PyTorch.
  std::vector<std::int64_t> shape;

  /// Throws unless it is F32, F16 or BF16. Only then has its shape been checked against its size.
  ggml_type check_type() const;
  /// Reads values from number `first` on as floats.
  void read(std::int64_t first, std::span<float> out) const;
};

/// The tensors of a folder's `model.safetensors`, or of the shards that its index names.
class Safetensors {
 public:
  explicit Safetensors(const std::filesystem::path& folder);

  /// The weight files that a folder must have, going by its index if it has one.
  static std::vector<std::string> file_names(const std::filesystem::path& folder);

  const std::map<std::string, SourceTensor>& tensors() const { return tensors_; }

  static constexpr const char* kIndexFile = "model.safetensors.index.json";

 private:
  void add_file(const File& file);

  std::deque<File> files_;
  std::map<std::string, SourceTensor> tensors_;
};

}  // namespace baton
