#pragma once

#include <llama-cpp.h>

#include <deque>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "model/model_file.h"
#include "schedule/step.h"
#include "stage/cache_rows.h"
#include "stage/limits.h"
#include "stage/tensor_memory.h"

namespace baton {

/// A model's multi-token-prediction layer, beside the last stage and for that stage's thread.
///
/// From a token and the last hidden state before it, the layer predicts the token after. It has a
/// KV cache of its own, which gets the stage's every operation and row, and so forks with it. Where
/// the file has an `assistant`, that predicts instead, from the stage's own cache.
class Predictor {
 public:
  /// A predictor needs one more sequence id than the stage's `limits`, which for an assistant the
  /// stage's context, `trunk`, must have. `kernels` may be null. What is passed by reference, but
  /// for the limits and options, must outlive the predictor.
  Predictor(llama_model& model, llama_context& trunk, TensorMemory& memory,
            const StageLimits& limits, const ComputeOptions& compute, const ModelFile& file,
            int state_width, kernels::Kernels* kernels);

  void apply(const CacheOp& op);
  /// `states` has the last hidden state of each of the step's rows.
  void follow(const Step& step, std::span<const float> states);
  /// The same for a step of blank rows.
  void follow_blank(const Step& step);
  /// Those of the layer's own cache. Null for an assistant, and unless the limits ask for a store.
  CacheRows* cache_rows() { return cache_rows_ ? &*cache_rows_ : nullptr; }

  /// Starts to predict after a row of the latest step, which had this last hidden state.
  void begin(const Row& row, std::span<const float> state);
  /// Takes the next token, and gives logits for the one after. At most `kLongestChain` times.
  std::span<const float> advance(Token token);
  /// Must come before the next step.
  void end();

  static constexpr int kLongestChain = 32;

  /// For the layer's own context, beside a stage with those limits.
  static llama_context_params params_for(StageLimits limits, const ComputeOptions& compute);

 private:
  struct Assistant {
    TensorMemory memory;
    llama_model_ptr model;
    /// Apart from the stage's, since an assistant's weights have the same names as the main
    /// model's.
    std::optional<kernels::Kernels> kernels;
  };

  void load_assistant(llama_context& trunk, llama_context_params params, ComputeOptions compute);
  static bool on_node(ggml_tensor* node, bool asking, void* user) noexcept;
  void prepare(ggml_cgraph& graph);
  bool wants(ggml_tensor& node);
  bool visit(ggml_tensor& node);
  void decode(std::span<const Row> rows, std::span<const Token> tokens, std::span<float> states);

  const ModelFile& file_;
  kernels::Kernels* kernels_;
  /// For each sequence, the last hidden state of its last row.
  std::vector<std::vector<float>> latest_;
  /// The states of the latest sampled rows, to which wrong draft tokens cut sequences back.
  std::deque<std::pair<Row, std::vector<float>>> recent_;
  /// The last write to a cache in the graph that libllama is using.
  const ggml_tensor* last_write_ = nullptr;
  /// The next row of the chain, on the extra sequence, and its input.
  Row next_;
  std::vector<float> state_;
  bool is_predicting_ = false;
  std::exception_ptr callback_error_;
  std::optional<Assistant> assistant_;
  llama_context_ptr context_;
  /// The context whose cache it reads.
  llama_context* cache_ = nullptr;
  std::optional<CacheRows> cache_rows_;
};

}  // namespace baton
