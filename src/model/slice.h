#pragma once

#include <cstdint>

#include "base/patchwork.h"
#include "base/types.h"
#include "model/model_file.h"

namespace baton {

/// Whether the model has a multi-token-prediction layer that libllama can run.
bool can_predict(const ModelFile& model);

/// The size of the table of zeros that stands in for `rows` embeddings.
std::uint64_t blank_table_bytes(const ModelFile& model, int rows);

/// A range of a model's layers, as the bytes of a small GGUF model of its own. Only the header is
/// made; the tensors are read from the model's file, which must outlive the slice. Whether it
/// computes what those layers do in the whole model is for stage/cut_checker.h to say.
///
/// The layers are numbered from 0, and there is no tokenizer. A slice that is not the whole model
/// has no real embeddings, and only the last slice has the real output layer. A model that pools
/// gets neither: libllama would compute and keep logits for every row.
class Slice final : public Patchwork {
 public:
  /// `step_rows` is the most rows in a step: a stage feeds row numbers as token ids.
  ///
  /// libllama insists on an embedding table as large as the output layer. With `ties_output`, a
  /// last slice presents its output layer as tied embeddings, which saves holding a blank table.
  /// Not every architecture allows that.
  Slice(const ModelFile& model, LayerRange layers, int step_rows, bool ties_output = false);
};

}  // namespace baton
