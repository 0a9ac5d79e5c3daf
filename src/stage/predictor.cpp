#include "stage/predictor.h"

#include <ggml-backend.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "kernels/kernels.h"
#include "model/embeddings.h"
#include "model/llama_runtime.h"
#include "stage/batch.h"
#include "stage/slice_loader.h"
#include "stage/survey.h"

namespace baton {

Predictor::Predictor(llama_model& model, llama_context_params params, const ModelFile& file,
                     kernels::Kernels* kernels)
    : file_(file),
      kernels_(kernels),
      latest_(params.n_seq_max),
      next_{SequenceId{static_cast<std::int32_t>(params.n_seq_max)}, {}, true} {
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  params.n_ctx += kLongestChain;
  // The graph has room for every row's logits, so its batches are kept small.
  params.n_ubatch = std::max(64U, ++params.n_seq_max);
  params.n_batch = std::max(params.n_batch, params.n_ubatch);
  params.n_ctx = std::max(params.n_ctx, params.n_batch);
  params.cb_eval = &Predictor::on_node;
  params.cb_eval_user_data = this;
  context_ = make_context(model, params);
}

bool Predictor::on_node(ggml_tensor* node, bool asking, void* user) noexcept {
  Predictor& self = *static_cast<Predictor*>(user);
  try {
    return self.visit(*node, asking);
  } catch (...) {
    self.callback_error_ = std::current_exception();
    return asking;
  }
}

/// When asked, true for a node to be seen once it is computed. Then, false to leave the graph.
bool Predictor::visit(ggml_tensor& node, bool asking) {
  if (asking && kernels_ != nullptr) kernels_->adopt(node);
  if (is_embedding_lookup(node)) {
    if (asking) return true;
    // A slice's table is really the output layer.
    std::vector<Token> tokens(static_cast<std::size_t>(ggml_nelements(node.src[1])));
    ggml_backend_tensor_get(node.src[1], tokens.data(), 0, ggml_nbytes(node.src[1]));
    ggml_backend_tensor_set(&node, look_up_embeddings(file_, tokens).data(), 0, ggml_nbytes(&node));
    return true;
  }
  if (!is_predicting_) {
    // To follow a step, it is enough to get its keys and values into the cache.
    return asking && node.op == GGML_OP_SET_ROWS &&
           std::string_view(node.view_src->name).starts_with("cache_v");
  }
  if (node.name != kLastStateNode) return false;
  if (!asking) ggml_backend_tensor_get(&node, state_.data(), 0, state_.size() * sizeof(float));
  return true;
}

void Predictor::decode(std::span<const Row> rows, std::span<const Token> tokens,
                       std::span<float> states) {
  const LlamaGuard guard;
  const std::int32_t status =
      decode_rows(*context_, rows, {tokens.begin(), tokens.end()}, false, states.data());
  if (callback_error_) std::rethrow_exception(std::exchange(callback_error_, nullptr));
  if (status != 0) fail(ErrorKind::kInternal, "the prediction layer failed: {}", guard.reason());
}

void Predictor::apply(const CacheOp& op) {
  apply_op(*context_, op);
  // These models cannot truncate, so a sequence becomes either empty or the whole of another.
  const bool copies = op.kind == CacheOp::Kind::kFork || op.kind == CacheOp::Kind::kCopy;
  latest_[raw(op.sequence)] = copies ? latest_[raw(op.source)] : std::vector<float>();
}

void Predictor::follow(const Step& step, std::span<const float> states) {
  const auto width = static_cast<std::size_t>(file_.width());
  std::vector<Row> rows = step.rows;
  std::vector<float> inputs(states.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::vector<float>& latest = latest_[raw(rows[i].sequence)];
    std::ranges::copy(latest, &inputs[i * width]);
    const auto own = states.subspan(i * width, width);
    latest.assign(own.begin(), own.end());
    rows[i].sampled = false;
  }
  decode(rows, step.tokens, inputs);
}

void Predictor::begin(const Row& row, std::span<const float> state) {
  is_predicting_ = true;
  next_.position = Position{raw(row.position) + 1};
  state_.assign(state.begin(), state.end());
  if (!apply_op(*context_,
                {CacheOp::Kind::kFork, next_.sequence, row.sequence, raw(next_.position)}))
    fail(ErrorKind::kInternal, "the prediction layer has not followed a request's tokens");
}

std::span<const float> Predictor::advance(Token token) {
  decode({&next_, 1}, {&token, 1}, state_);
  next_.position = Position{raw(next_.position) + 1};
  return {llama_get_logits_ith(context_.get(), 0),
          static_cast<std::size_t>(file_.vocabulary_size())};
}

void Predictor::end() {
  is_predicting_ = false;
  apply_op(*context_, {CacheOp::Kind::kDrop, next_.sequence});
}

}  // namespace baton
