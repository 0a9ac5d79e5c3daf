#include "stage/predictor.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "llama/internals.h"
#include "llama/versions.h"
#include "stage/batch.h"
#include "stage/device.h"
#include "stage/file_lookups.h"
#include "stage/offload.h"
#include "stage/tensor_roles.h"

namespace baton {

llama_context_params Predictor::params_for(StageLimits limits, const ComputeOptions& compute) {
  ++limits.sequences;
  limits.windows = 0;
  llama_context_params params = context_params(limits, compute);
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  params.op_offload = false;
  // The graph has room for every row's logits, so its batches are kept small.
  params.n_ubatch = std::max(64U, params.n_seq_max);
  params.n_batch = std::max(params.n_batch, params.n_ubatch);
  params.n_ctx = std::max(params.n_ctx + kLongestChain, params.n_batch);
  return params;
}

Predictor::Predictor(llama_model& model, llama_context& trunk, TensorMemory& memory,
                     const StageLimits& limits, const ComputeOptions& compute,
                     const ModelFile& file, int state_width, kernels::Kernels* kernels)
    : file_(file),
      kernels_(kernels),
      latest_(limits.sequences),
      next_{SequenceId{limits.sequences}, {}, true},
      state_(state_width) {
  llama_context_params params = params_for(limits, compute);
  params.cb_eval = &Predictor::on_node;
  params.cb_eval_user_data = this;
  if (file.assistant() != nullptr) {
    load_assistant(trunk, params, compute);
  } else {
    context_ = make_context(model, params);
    cache_ = context_.get();
    const LayerRange layer{file.main_layers(), file.main_layers() + 1};
    memory.add_caches(*context_, layer);
    if (limits.stores) cache_rows_.emplace(*context_, layer, kMaxLayers, kernels);
  }
  keep_last_states(*context_, true);
  reserve_working_memory(*context_);
}

void Predictor::load_assistant(llama_context& trunk, llama_context_params params,
                               ComputeOptions compute) try {
  const SliceLoader loader(*file_.assistant());
  Assistant& assistant = assistant_.emplace();
  // The assistant goes where the last layers' caches are.
  compute = beside_last_layer(std::move(compute));
  assistant.model = load_for_devices(loader, {0, loader.layers()}, compute, false, true);
  share_cache(params, trunk);
  context_ = make_context(*assistant.model, params);
  cache_ = &trunk;
  ggml_cgraph& graph = build_graph(*context_, {});
  const std::set<ggml_tensor*> used = weights_used(graph);
  if (kernels_ != nullptr) kernels_ = &assistant.kernels.emplace(kernels::packable_weights(graph));
  assistant.memory.load_weights(*assistant.model, loader, [&](const ggml_tensor& weight) {
    return std::ranges::count(used, &weight) > 0;
  });
} catch (const Error& error) {
  fail(error.kind(), "its assistant {}: {}", file_.assistant()->path().string(), error.what());
}

bool Predictor::on_node(ggml_tensor* node, bool asking, void* user) noexcept {
  Predictor& self = *static_cast<Predictor*>(user);
  try {
    return asking ? self.wants(*node) : self.visit(*node);
  } catch (...) {
    self.callback_error_ = std::current_exception();
    return asking;
  }
}

void Predictor::prepare(ggml_cgraph& graph) {
  for (ggml_tensor* node : nodes_of(graph)) {
    node->flags |= kPrepared;
    if (node->view_src != nullptr && !is_view(*node) && layer_of(*node->view_src))
      last_write_ = node;
  }
}

/// True for a node to be seen once it is computed.
bool Predictor::wants(ggml_tensor& node) {
  if (cache_rows_ && cache_rows_->see(node)) return false;
  if (ggml_cgraph* const graph = (node.flags & kPrepared) == 0 ? graph_of(node) : nullptr)
    prepare(*graph);
  const bool is_lookup = claim_lookup(node, true);
  if (kernels_ != nullptr) kernels_->adopt(node);
  return is_lookup || (!is_predicting_ && &node == last_write_);
}

/// False to leave the graph.
bool Predictor::visit(ggml_tensor& node) {
  // To follow a step, it is enough to get its keys and values into the cache.
  if ((node.flags & kGiven) == 0) return false;
  serve_lookup(file_, node);
  return true;
}

void Predictor::decode(std::span<const Row> rows, std::span<const Token> tokens,
                       std::span<float> states) {
  const LlamaGuard guard;
  if (cache_rows_) cache_rows_->note_change();
  const std::int32_t status =
      decode_rows(*context_, rows, {tokens.begin(), tokens.end()}, false, states.data());
  if (callback_error_) std::rethrow_exception(std::exchange(callback_error_, nullptr));
  if (status != 0) fail(ErrorKind::kInternal, "the prediction layer failed: {}", guard.reason());
}

void Predictor::apply(const CacheOp& op) {
  if (assistant_) return;
  if (cache_rows_) cache_rows_->note_change(op);
  const auto length_of = [&](SequenceId sequence) {
    return llama_memory_seq_pos_max(llama_get_memory(context_.get()), raw(sequence)) + 1;
  };
  const SequenceId from = op.copies() ? op.source : op.sequence;
  const int source_length = length_of(from);
  apply_op(*context_, op);
  const int length = length_of(op.sequence);
  std::vector<float> latest;
  if (length > 0 && length == source_length) latest = latest_[raw(from)];
  for (const auto& [row, state] : recent_) {
    if (row.sequence == from && raw(row.position) + 1 == length) latest = state;
  }
  // A state that is not known counts as zeros, which only makes one row's draft tokens worse.
  latest_[raw(op.sequence)] = std::move(latest);
  std::erase_if(recent_, [&](const auto& entry) {
    return entry.first.sequence == op.sequence &&
           (op.copies() || raw(entry.first.position) >= length);
  });
}

void Predictor::follow(const Step& step, std::span<const float> states) {
  if (assistant_) return;
  constexpr std::size_t kMostRecent = 256;
  const std::size_t width = state_.size();
  std::vector<Row> rows = step.rows;
  std::vector<float> inputs(states.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::vector<float>& latest = latest_[raw(rows[i].sequence)];
    std::ranges::copy(latest, &inputs[i * width]);
    const auto own = states.subspan(i * width, width);
    latest.assign(own.begin(), own.end());
    if (std::exchange(rows[i].sampled, false)) recent_.emplace_back(rows[i], latest);
    if (recent_.size() > kMostRecent) recent_.pop_front();
  }
  decode(rows, step.tokens, inputs);
}

void Predictor::follow_blank(const Step& step) {
  if (!cache_rows_) return;
  std::vector<float> states(step.rows.size() * state_.size());
  cache_rows_->as_blank([&] { decode(step.rows, step.tokens, states); });
  latest_[raw(step.rows.front().sequence)].clear();
}

void Predictor::begin(const Row& row, std::span<const float> state) {
  is_predicting_ = true;
  next_.position = Position{raw(row.position) + 1};
  state_.assign(state.begin(), state.end());
  if (!apply_op(*cache_, {CacheOp::Kind::kFork, next_.sequence, row.sequence, raw(next_.position)}))
    fail(ErrorKind::kInternal, "the prediction layer has not followed a request's tokens");
}

std::span<const float> Predictor::advance(Token token) {
  decode({&next_, 1}, {&token, 1}, state_);
  std::copy_n(last_state(*context_, 0), state_.size(), state_.begin());
  // An assistant adds nothing to the cache, and is trained to make every draft token from one
  // position.
  if (!assistant_) next_.position = Position{raw(next_.position) + 1};
  return {llama_get_logits_ith(context_.get(), 0),
          static_cast<std::size_t>(file_.vocabulary_size())};
}

void Predictor::end() {
  is_predicting_ = false;
  apply_op(*cache_, {CacheOp::Kind::kDrop, next_.sequence});
}

}  // namespace baton
