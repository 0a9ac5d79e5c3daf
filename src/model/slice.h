#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/types.h"
#include "model/model_file.h"

namespace baton {

/// Slices give the whole model's logits if each starts at a multiple of this many layers, and has
/// at least as many. Throws for a model of which that is not known.
int cut_period(const ModelFile& model);

/// Whether the model has a multi-token-prediction layer that libllama can run.
bool can_predict(const ModelFile& model);

/// A range of a model's layers, as the bytes of a small GGUF model of its own. Only the header is
/// made; the tensors are read from the model's file, which must outlive the slice.
///
/// The layers are numbered from 0, and there is no tokenizer. A slice that is not the whole model
/// has no real embeddings, and only the last slice has the real output layer.
class Slice final : public ByteSource {
 public:
  /// `step_rows` is the most rows in a step: a stage feeds row numbers as token ids.
  Slice(const ModelFile& model, LayerRange layers, int step_rows);

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<char> out) const override;

 private:
  /// A tensor's place after the header and in its file. What no extent covers reads as zeros.
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    const File* file = nullptr;
    std::uint64_t file_offset = 0;
  };

  std::string header_;
  std::vector<Extent> extents_;
  std::uint64_t size_ = 0;
};

}  // namespace baton
