#pragma once

#include <llama-cpp.h>

#include <exception>
#include <span>
#include <vector>

#include "model/model_file.h"
#include "stage/step.h"

namespace baton {

namespace kernels {
class Kernels;
}

/// A model's multi-token-prediction layer, beside the last stage and for that stage's thread.
///
/// From a token and the last hidden state before it, the layer predicts the token after. It has a
/// KV cache of its own, which gets the stage's every operation and row, and so forks with it.
class Predictor {
 public:
  /// `params` are the stage's; the layer needs one more sequence id. `kernels` may be null. The
  /// model, its file and the kernels must outlive the predictor.
  Predictor(llama_model& model, llama_context_params params, const ModelFile& file,
            kernels::Kernels* kernels);

  void apply(const CacheOp& op);
  /// `states` has the last hidden state of each of the step's rows.
  void follow(const Step& step, std::span<const float> states);

  /// Starts to predict after a row of the latest step, which had this last hidden state.
  void begin(const Row& row, std::span<const float> state);
  /// Takes the next token, and gives logits for the one after. At most `kLongestChain` times.
  std::span<const float> advance(Token token);
  /// Must come before the next step.
  void end();

  static constexpr int kLongestChain = 32;

 private:
  static bool on_node(ggml_tensor* node, bool asking, void* user) noexcept;
  bool visit(ggml_tensor& node, bool asking);
  void decode(std::span<const Row> rows, std::span<const Token> tokens, std::span<float> states);

  const ModelFile& file_;
  kernels::Kernels* kernels_;
  /// For each sequence, the last hidden state of its last row.
  std::vector<std::vector<float>> latest_;
  /// The next row of the chain, on the extra sequence, and its input.
  Row next_;
  std::vector<float> state_;
  bool is_predicting_ = false;
  std::exception_ptr callback_error_;
  llama_context_ptr context_;
};

}  // namespace baton
