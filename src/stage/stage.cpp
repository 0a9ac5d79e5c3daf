#include "stage/stage.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <exception>
#include <numeric>
#include <optional>

#include "base/fail.h"
#include "base/memory.h"
#include "kernels/kernels.h"
#include "model/llama_runtime.h"
#include "model/model_file.h"
#include "stage/batch.h"
#include "stage/boundary.h"
#include "stage/positions.h"
#include "stage/predictor.h"
#include "stage/slice_loader.h"
#include "stage/step_check.h"
#include "stage/survey.h"

namespace baton {
namespace {

llama_model_ptr load_weights(const ByteSource& slice, bool is_last, const StageLimits& limits,
                             const ComputeOptions& compute) {
  llama_model_params params =
      compute.gpu_layers == 0 ? cpu_model_params() : llama_model_default_params();
  params.n_gpu_layers = std::min(compute.gpu_layers, kMaxLayers + 1);
  // libllama counts the output layer as one, even if it is blank.
  if (!is_last && compute.gpu_layers > 0) ++params.n_gpu_layers;
  params.use_extra_bufts = limits.repacks && !compute.kernels;
  params.no_host = compute.kernels;

  std::vector<int> layers(std::clamp(compute.cpu_expert_layers, 0, kMaxLayers));
  std::iota(layers.begin(), layers.end(), 0);
  const std::string experts = fmt::format(R"(^blk\.({})\.ffn_\w+exps\.)", fmt::join(layers, "|"));
  const std::array<llama_model_tensor_buft_override, 2> overrides = {
      {{experts.c_str(), ggml_backend_cpu_buffer_type()}, {nullptr, nullptr}}};
  if (!layers.empty() && compute.gpu_layers != 0) params.tensor_buft_overrides = overrides.data();
  return load_model(slice, params);
}

/// The BLAS back end would claim large products before the kernels see them.
void unload_blas() {
  static const bool done = [] {
    if (ggml_backend_reg* const blas = ggml_backend_reg_by_name("BLAS")) ggml_backend_unload(blas);
    return true;
  }();
  static_cast<void>(done);
}

/// The floats that a sampled row comes back with. Of a classifier's, the first is the score.
int output_size(const llama_model& model, enum llama_pooling_type pooling) {
  if (pooling == LLAMA_POOLING_TYPE_NONE)
    return llama_vocab_n_tokens(llama_model_get_vocab(&model));
  return pooling == LLAMA_POOLING_TYPE_RANK ? 1 : llama_model_n_embd_out(&model);
}

}  // namespace

class Stage::Impl {
 public:
  Impl(const ByteSource& slice, const Seams& seams, const StageLimits& limits,
       const ComputeOptions& compute, const ModelFile* predicting)
      : is_last_(!seams.exit), rules_{limits} {
    llama_context_params params = context_params(limits, compute);
    if (compute.kernels) unload_blas();
    Survey survey = survey_slice(slice, params, predicting != nullptr);
    pools_ = params.embeddings = survey.pools;
    if ((survey.pools || survey.has_encoder) && (seams.entry || seams.exit))
      fail(ErrorKind::kBadModel, "only a model that continues text can be split");
    if (seams.entry || pools_ || predicting != nullptr) boundary_.emplace(seams, survey.last_state);
    positions_ = Positions(limits.sequences);
    if (compute.kernels) kernels_.emplace(std::move(survey.packable_weights));

    model_ = load_weights(slice, is_last_, limits, compute);
    width_ = static_cast<std::size_t>(llama_model_n_embd(model_.get()));
    if (boundary_ || kernels_) {
      params.cb_eval = &Impl::on_node;
      params.cb_eval_user_data = this;
    }
    context_ = make_context(*model_, params);
    describe_inputs(!pools_ && !survey.has_encoder && predicting == nullptr);
    output_size_ = output_size(*model_, llama_pooling_type(context_.get()));
    if (predicting != nullptr) {
      predictor_.emplace(*model_, params, *predicting, kernels_ ? &*kernels_ : nullptr);
    }
    warm_up(survey.has_encoder);
    return_freed_memory();
  }

  void run(Step& step) {
    check(step);
    const LlamaGuard guard;
    const Clock::time_point start = Clock::now();
    for (const CacheOp& op : step.ops) apply(op, step);
    const Clock::time_point applied = Clock::now();
    if (!step.rows.empty()) compute(step, guard);
    step.times.push_back({start - step.arrived, applied - start, Clock::now() - applied});
  }

  void check(const Step& step) const { check_step(step, rules_); }

  void clear() {
    const LlamaGuard guard;
    llama_memory_clear(llama_get_memory(context_.get()), false);
    positions_ = Positions(rules_.limits.sequences);
    for (int id = 0; predictor_ && id < rules_.limits.sequences; ++id)
      predictor_->apply({CacheOp::Kind::kDrop, SequenceId{id}});
  }

  bool reads_tokens() const { return !boundary_; }
  Predictor* predictor() { return predictor_ ? &*predictor_ : nullptr; }

 private:
  void describe_inputs(bool takes_media) {
    rules_.has_axes = has_position_axes(*model_);
    rules_.positions = llama_model_n_ctx_train(model_.get());
    rules_.text_width = boundary_ ? width_ : 0;
    const auto wide = static_cast<std::size_t>(llama_model_n_embd_inp(model_.get()));
    if (takes_media && (wide == width_ || !boundary_ || boundary_->enters_at_lookup()))
      rules_.media_width = wide;
  }

  void apply(const CacheOp& op, Step& step) {
    if (predictor_) predictor_->apply(op);
    const SequenceId measured = op.copies() ? op.source : op.sequence;
    CacheOp placed = op;
    placed.length = positions_.of(measured, op.length);
    const int unused = placed.length - 1 - positions_.last(measured, op.length);
    positions_.follow(op);
    if (apply_op(*context_, placed, unused)) return;
    if (op.kind != CacheOp::Kind::kDrop)
      fail(ErrorKind::kInternal, "a prefix of {} tokens could not be restored", op.length);
    step.not_dropped.push_back(op.sequence);
  }

  void compute(Step& step, const LlamaGuard& guard) {
    std::int32_t status = step.source.empty() ? 0 : encode(step);
    if (status == 0) status = decode(step);
    if (callback_error_) std::rethrow_exception(std::exchange(callback_error_, nullptr));
    if (status == 1) fail(ErrorKind::kInternal, "the KV cache has no room for a step");
    if (status != 0) fail(ErrorKind::kInternal, "a step failed: {}", guard.reason());
    if (boundary_) boundary_->check_complete();
    positions_.follow(step);
    if (is_last_) collect_outputs(step);
    if (!predictor_ || !boundary_) return;
    const std::span<const float> states = boundary_->last_states();
    predictor_->follow(step, states);
    for (std::size_t i = 0; i < step.rows.size(); ++i) {
      if (step.rows[i].sampled)
        std::ranges::copy(states.subspan(i * width_, width_), std::back_inserter(step.states));
    }
  }

  /// libllama asks about each node before computing it, and calls again after those we want.
  static bool on_node(ggml_tensor* node, bool asking, void* user) noexcept {
    Impl& self = *static_cast<Impl*>(user);
    try {
      if (!asking) return !self.callback_error_ && self.boundary_ && self.boundary_->visit(*node);
      if (self.kernels_) self.kernels_->adopt(*node);
      return self.boundary_ && self.boundary_->wants(*node);
    } catch (...) {
      self.callback_error_ = std::current_exception();
      return asking;
    }
  }

  /// Lets the kernels pack the weights, and shows that the slice runs, before any request waits.
  void warm_up(bool has_encoder) {
    Step step{.ops = {}, .rows = {{SequenceId{0}, Position{0}, true}}, .tokens = {0}, .values = {}};
    if (boundary_) step.values.assign(width_, 1.0F);
    if (has_encoder) step.source = {0};
    run(step);
    llama_memory_clear(llama_get_memory(context_.get()), false);
    if (!predictor_) return;
    predictor_->begin(step.rows[0], step.states);
    predictor_->advance(0);
    predictor_->end();
    predictor_->apply({CacheOp::Kind::kDrop, step.rows[0].sequence});
  }

  std::int32_t encode(Step& step) {
    std::vector<Row> rows(step.source.size(), step.rows.front());
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].position = static_cast<Position>(i);
    return llama_encode(context_.get(), Batch(rows, true).with(step.source.data(), nullptr));
  }

  std::int32_t decode(Step& step) {
    // The last layer drops the rows that are not outputs, and the next stage needs them all.
    Batch batch(step.rows, !is_last_ || pools_);
    batch.positions = positions_.of(step, rules_.has_axes);
    if (step.media) return decode_media(step, *step.media, batch);
    if (!boundary_) return llama_decode(context_.get(), batch.with(step.tokens.data(), nullptr));
    std::vector<Token> row_numbers(step.rows.size());
    std::iota(row_numbers.begin(), row_numbers.end(), 0);
    boundary_->begin(step.values, step.rows.size(), false);
    return llama_decode(context_.get(), batch.with(row_numbers.data(), nullptr));
  }

  /// Only as embeddings do rows get positions on several axes, and escape a scale for tokens.
  std::int32_t decode_media(Step& step, const MediaSpan& media, Batch& batch) {
    std::vector<float> embeddings = step.values;
    step.values.resize(step.rows.size() * width_);
    if (boundary_) boundary_->begin(step.values, step.rows.size(), true);
    llama_set_causal_attn(context_.get(), media.is_causal);
    const std::int32_t status =
        llama_decode(context_.get(), batch.with(nullptr, embeddings.data()));
    llama_set_causal_attn(context_.get(), true);
    return status;
  }

  void collect_outputs(Step& step) const {
    step.values.clear();
    step.values.reserve(std::ranges::count(step.rows, true, &Row::sampled) * output_size_);
    for (std::size_t i = 0; i < step.rows.size(); ++i) {
      if (!step.rows[i].sampled) continue;
      const float* const output =
          pools_ ? llama_get_embeddings_seq(context_.get(), raw(step.rows[i].sequence))
                 : llama_get_logits_ith(context_.get(), static_cast<int>(i));
      if (output == nullptr) fail(ErrorKind::kBadModel, "the model gives no output");
      step.values.insert(step.values.end(), output, output + output_size_);
    }
  }

  bool is_last_;
  bool pools_ = false;
  StepRules rules_;
  std::size_t width_ = 0;
  int output_size_ = 0;
  Positions positions_{0};
  std::optional<Boundary> boundary_;
  std::optional<kernels::Kernels> kernels_;
  std::exception_ptr callback_error_;
  llama_model_ptr model_;
  llama_context_ptr context_;
  std::optional<Predictor> predictor_;
};

Stage::Stage(const ByteSource& slice, const Seams& seams, const StageLimits& limits,
             const ComputeOptions& compute, const ModelFile* predicting)
    : impl_(std::make_unique<Impl>(slice, seams, limits, compute, predicting)) {}

Stage::~Stage() = default;

void Stage::run(Step& step) { impl_->run(step); }

void Stage::check(const Step& step) const { impl_->check(step); }

void Stage::clear() { impl_->clear(); }

bool Stage::reads_tokens() const { return impl_->reads_tokens(); }

Predictor* Stage::predictor() { return impl_->predictor(); }

}  // namespace baton
