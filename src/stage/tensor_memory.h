#pragma once

#include <ggml-cpp.h>
#include <llama.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/types.h"
#include "stage/slice_loader.h"

namespace baton {

/// The memory of a stage's weights and KV caches. libllama has only described the whole model's,
/// and has chosen a device for each. Those that the stage needs get memory on that device; the rest
/// get addresses with nothing behind them, since they are in the graph but never computed with.
///
/// This must outlive the model and its contexts.
class TensorMemory {
 public:
  /// Reads the weights that the slice has and that are `needed`, and marks the others `kAbsent`.
  void load_weights(const llama_model& model, const SliceLoader& slice,
                    const std::function<bool(const ggml_tensor&)>& needed);

  /// Gives a new context empty caches for `layers`.
  void add_caches(llama_context& context, LayerRange layers);

  /// libllama allocates every layer's recurrent state itself. This gives back the pages of those
  /// that are not needed; call it again after clearing a context.
  void release_unused() const;

 private:
  void allocate(std::span<ggml_tensor* const> tensors, ggml_backend_buffer_usage usage,
                const std::function<std::uint64_t(const ggml_tensor&)>& bytes_of);
  void leave_absent(std::span<ggml_tensor* const> tensors, ggml_backend_buffer_usage usage);

  std::vector<std::shared_ptr<void>> mappings_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::vector<std::span<char>> unused_states_;
};

}  // namespace baton
