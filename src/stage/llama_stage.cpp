#include "stage/llama_stage.h"

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <numeric>
#include <optional>
#include <set>

#include "base/fail.h"
#include "base/memory.h"
#include "base/text.h"
#include "kernels/kernels.h"
#include "llama/internals.h"
#include "llama/memory.h"
#include "llama/versions.h"
#include "model/lookups.h"
#include "model/slice.h"
#include "stage/adapters.h"
#include "stage/batch.h"
#include "stage/cuts/boundary.h"
#include "stage/device.h"
#include "stage/file_lookups.h"
#include "stage/groups/all_reduce.h"
#include "stage/kv_transfer.h"
#include "stage/offload.h"
#include "stage/positions.h"
#include "stage/predictor.h"
#include "stage/step_check.h"
#include "stage/survey.h"
#include "stage/tensor_memory.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

/// The floats that a sampled row comes back with. Of a classifier's, the first is the score.
int output_size(const llama_model& model, enum llama_pooling_type pooling) {
  if (pooling == LLAMA_POOLING_TYPE_NONE)
    return llama_vocab_n_tokens(llama_model_get_vocab(&model));
  return pooling == LLAMA_POOLING_TYPE_RANK ? 1 : llama_model_n_embd_out(&model);
}

}  // namespace

class LlamaStage::Impl {
 public:
  Impl(const ByteSource& bytes, const CutPoints& cuts, const StageLimits& limits,
       const ComputeOptions& compute, const ModelFile* file, bool predicts, AllReduce* sums)
      : cuts_(cuts), file_(file), sums_(sums), rules_{limits} {
    if (compute.kernels) unload_blas();
    const LlamaGuard guard;
    Survey survey = survey_slice(bytes, context_params(limits, compute), predicts);
    const SliceLoader slice(bytes);
    const LayerRange layers{cuts.entry ? cuts.entry->layer : 0,
                            cuts.exit ? cuts.exit->layer : slice.layers()};
    const bool is_part = layers.size() < slice.layers() || sums != nullptr;
    if (layers.size() < 1 || layers.end > slice.layers() || (is_part && !cuts.entry))
      fail(ErrorKind::kInvalidArgument, "the cuts do not lie within the model");
    if ((survey.pools || survey.has_encoder) && is_part)
      fail(ErrorKind::kBadModel, "only a model that continues text can be split");
    if (predicts && (survey.last_state_width == 0 || !cuts.entry || file == nullptr))
      fail(ErrorKind::kBadModel, "llama.cpp {} cannot run its prediction layer", llama_build());
    if (limits.windows > 0 && survey.window == 0)
      fail(ErrorKind::kInvalidArgument, "the model has no sliding window of a cache of its own");
    if (limits.windows > 0) window_ = survey.window;
    if (cuts.entry) boundary_.emplace(*cuts.entry, cuts.exit, survey.last_state_width, sums);
    positions_ = Positions(limits.sequences);
    if (compute.kernels) kernels_.emplace(std::move(survey.packable_weights));
    if (kernels_ && sums != nullptr) {
      kernels_->use_hooks({kSummed, kTaken, std::bind_front(&AllReduce::offer, sums),
                           std::bind_front(&AllReduce::add_up_first, sums)});
    }

    StageLimits own = limits;
    // An assistant works on a sequence of its own in this context's cache.
    if (predicts && file->assistant() != nullptr) ++own.sequences;
    llama_context_params params = context_params(own, compute, survey.has_streams);
    params.flash_attn_type = survey.flash_attention;
    pools_ = params.embeddings = survey.pools;
    if (boundary_ || kernels_ || limits.stores ||
        (file != nullptr && token_tables(*file).size() > 1)) {
      params.cb_eval = &Impl::on_node;
      params.cb_eval_user_data = this;
    }
    // ggml would copy the other stages' weights to the GPU too.
    if (is_part) params.op_offload = false;
    model_ = load_for_devices(slice, layers, compute, limits.repacks, predicts);
    adapters_ = Adapters(slice, *model_);
    rules_.adapters = adapters_.size();
    context_ = make_context(*model_, params);
    if (limits.windows > 0) allow_sequences(*context_, own.sequences);
    if (predicts || (sums != nullptr && sums->division().predicts))
      keep_last_states(*context_, false);
    const LayerRange cached{layers.begin, cuts.exit ? layers.end : kMaxLayers};
    memory_.add_caches(*context_, cached);
    if (limits.stores && !survey.pools && !survey.has_encoder)
      cache_rows_.emplace(*context_, cached, 0, kernels_ ? &*kernels_ : nullptr);
    if (cache_rows_ && sums != nullptr) cache_rows_->divide(sums->division());
    load_weights(slice, predicts);
    if (auto gpu = kernels_ ? gpu_for_experts(*model_, compute) : nullptr) {
      if (!gpu->is_ready())
        throw OutOfMemory("there is not enough memory to offload experts", true);
      present(kernels_).offload_experts(std::move(gpu));
    }
    describe_inputs(!pools_ && !survey.has_encoder && !predicts);
    output_size_ = output_size(*model_, llama_pooling_type(context_.get()));
    if (predicts) {
      if (sums != nullptr) load_prediction_layer(limits, compute);
      predictor_.emplace(*(whole_model_ ? whole_model_ : model_), *context_, memory_, limits,
                         compute, *file, survey.last_state_width, kernels_ ? &*kernels_ : nullptr);
    }
    warm_up(survey.has_encoder);
    if (cache_rows_) probe_caches(survey);
    return_freed_memory();
  }

  void run(Step& step) {
    check(step);
    const LlamaGuard guard;
    const Clock::time_point start = Clock::now();
    // Only now, since the prediction layer may look back from any row of the last step.
    for (const SequenceId sequence : std::exchange(grown_, {}))
      trim_window(*context_, sequence, window_);
    for (const CacheOp& op : step.ops) apply(op, step);
    if (step.is_blank) take_cells(step, guard);
    load_pieces(all_cache_rows(), step);
    const Clock::time_point applied = Clock::now();
    if (!step.rows.empty() && !step.is_blank) compute(step, guard);
    step.times.push_back({start - step.arrived, applied - start, Clock::now() - applied});
  }

  void check(const Step& step) const { check_step(step, rules_); }

  void clear() {
    const LlamaGuard guard;
    llama_memory_clear(llama_get_memory(context_.get()), false);
    memory_.release_unused();
    if (cache_rows_) cache_rows_->note_change();
    positions_ = Positions(rules_.limits.sequences);
    for (int id = 0; predictor_ && id < rules_.limits.sequences; ++id)
      predictor_->apply({CacheOp::Kind::kDrop, SequenceId{id}});
  }

  const CutPoints& cuts() const { return cuts_; }
  Predictor* predictor() { return predictor_ ? &*predictor_ : nullptr; }
  std::optional<KvShape> kv_shape() const { return kv_shape_; }

  std::optional<PieceFormat> format_of(const KvPiece& piece) const {
    return cache_rows_ ? cache_rows_->format_of(piece) : std::nullopt;
  }

 private:
  /// A group's leader predicts by itself, with the whole of that layer and of the output layer.
  void load_prediction_layer(const StageLimits& limits, const ComputeOptions& compute) {
    const LayerRange layers{file_->main_layers(), file_->layers()};
    const Slice bytes(*file_, layers, limits.step_rows);
    const SliceLoader slice(bytes);
    whole_model_ = load_for_devices(slice, layers, beside_last_layer(compute), false, true);
    memory_.load_weights(*whole_model_, slice, [&](const ggml_tensor& weight) {
      return layer_of(weight) <= layers.begin;
    });
  }

  void load_weights(const SliceLoader& slice, bool predicts) {
    // Of the prediction layers, only the first is ever run.
    const int layers = file_ != nullptr ? file_->main_layers() + (predicts ? 1 : 0) : kMaxLayers;
    // Embeddings that the head looks up are still needed if they are the output layer too.
    std::set<const ggml_tensor*> multiplied;
    for (const ggml_tensor* node : nodes_of(build_step_graph(*context_))) {
      if (!is_lookup(*node)) multiplied.insert(node->src[0]);
    }
    memory_.load_weights(*model_, slice, [&](const ggml_tensor& weight) {
      if (weight.name == kEmbeddingTensor) return !boundary_ || multiplied.contains(&weight);
      return layer_of(weight) < layers;
    });
    apply_control_vector(slice, *context_);
    reserve_working_memory(*context_, rules_.limits.sampled_rows);
  }

  void describe_inputs(bool takes_media) {
    rules_.has_axes = has_position_axes(*model_);
    rules_.positions = llama_model_n_ctx_train(model_.get());
    rules_.reads_tokens = !cuts_.entry;
    rules_.takes_media = takes_media;
    image_width_ = static_cast<std::size_t>(llama_model_n_embd_inp(model_.get()));
    if (!cuts_.entry) rules_.media_width = image_width_;
    if (!cuts_.entry || cuts_.entry->in_lockstep) return;
    rules_.text_width = cuts_.entry->width();
    if (cuts_.entry->layer == 0 && !cuts_.entry->parts.empty())
      rules_.media_width = image_width_ + cuts_.entry->width() - cuts_.entry->parts.front().width();
  }

  std::vector<CacheRows*> all_cache_rows() {
    std::vector<CacheRows*> all;
    if (cache_rows_) all.push_back(&*cache_rows_);
    if (predictor_ && predictor_->cache_rows() != nullptr) all.push_back(predictor_->cache_rows());
    return all;
  }

  void probe_caches(const Survey& survey) {
    const LlamaGuard guard;
    kv_shape_ = probe_shape(
        all_cache_rows(), survey.can_truncate, rules_.limits.step_rows,
        [&](const Step& step) { take_cells(step, guard); }, [&] { clear(); });
    rules_.stores = kv_shape_.has_value();
    if (!kv_shape_) return;
    kv_shape_->can_keep =
        survey.can_truncate || (!survey.has_streams && memory_parts(*context_).rows != nullptr);
  }

  void apply(const CacheOp& op, Step& step) {
    if (op.kind == CacheOp::Kind::kSave) return save_pieces(all_cache_rows(), op, step);
    if (cache_rows_) cache_rows_->note_change(op);
    if (predictor_) predictor_->apply(op);
    const SequenceId measured = op.copies() ? op.source : op.sequence;
    CacheOp placed = op;
    placed.length = positions_.of(measured, op.length);
    const int unused = placed.length - 1 - positions_.last(measured, op.length);
    positions_.follow(op);
    if (kernels_ && op.copies())
      kernels_->cell_order().copy_stream(raw(op.source), raw(op.sequence));
    if (apply_op(*context_, placed, unused)) return;
    if (op.kind != CacheOp::Kind::kDrop)
      fail(ErrorKind::kInternal, "a prefix of {} tokens could not be restored", op.length);
    step.not_dropped.push_back(op.sequence);
  }

  /// Call once libllama has had the step's rows.
  void conclude(const Step& step, std::int32_t status, const LlamaGuard& guard) {
    if (callback_error_) std::rethrow_exception(std::exchange(callback_error_, nullptr));
    if (sums_ != nullptr) sums_->conclude();
    if (status == 1) fail(ErrorKind::kInternal, "the KV cache has no room for a step");
    if (status != 0) fail(ErrorKind::kInternal, "a step failed: {}", guard.reason());
    positions_.follow(step);
    if (cache_rows_) cache_rows_->note_change();
    for (const Row& row : window_ > 0 ? std::span(step.rows) : std::span<const Row>())
      grown_.insert(row.sequence);
  }

  void take_cells(const Step& step, const LlamaGuard& guard) {
    const int first_layer = cuts_.entry ? cuts_.entry->layer : 0;
    if (step.rows.empty() ||
        std::ranges::count(step.bystanders, first_layer, &LayerRange::begin) > 0) {
      return;
    }
    Batch batch(step.rows, false);
    batch.positions = positions_.of(step, rules_.has_axes);
    // libllama itself remembers the tokens of some models, if it reads them.
    std::vector<Token> tokens = boundary_ ? std::vector<Token>(step.rows.size()) : step.tokens;
    std::vector<float> image(step.media ? step.rows.size() * image_width_ : 0);
    std::int32_t status = 0;
    present(cache_rows_).as_blank([&] {
      status = llama_decode(context_.get(), step.media ? batch.with(nullptr, image.data())
                                                       : batch.with(tokens.data(), nullptr));
    });
    conclude(step, status, guard);
    if (predictor_) predictor_->follow_blank(step);
  }

  void compute(Step& step, const LlamaGuard& guard) {
    if (adapters_.apply(step.adapter_scales, *context_))
      reserve_working_memory(*context_, rules_.limits.sampled_rows);
    std::int32_t status = step.source.empty() ? 0 : encode(step);
    if (status == 0) status = decode(step);
    conclude(step, status, guard);
    if (boundary_) step.values = boundary_->finish();
    if (!cuts_.exit) collect_outputs(step);
    if (!predictor_ || !boundary_) return;
    const std::span<const float> states = boundary_->last_states();
    const std::size_t width = states.size() / step.rows.size();
    predictor_->follow(step, states);
    for (std::size_t i = 0; i < step.rows.size(); ++i) {
      if (step.rows[i].sampled)
        std::ranges::copy(states.subspan(i * width, width), std::back_inserter(step.states));
    }
  }

  /// libllama asks about each node before computing it, and calls again after those we want.
  static bool on_node(ggml_tensor* node, bool asking, void* user) noexcept {
    Impl& self = *static_cast<Impl*>(user);
    try {
      if (!self.callback_error_) return asking ? self.wants(*node) : self.visit(*node);
    } catch (...) {
      self.callback_error_ = std::current_exception();
    }
    // Nothing more is computed, since the graph may not have been confined.
    node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    return false;
  }

  bool wants(ggml_tensor& node) {
    if (cache_rows_ && cache_rows_->see(node)) return false;
    const bool is_wanted = boundary_ ? boundary_->wants(node) : claim_lookup(node, false);
    if (kernels_) kernels_->adopt(node);
    return is_wanted;
  }

  bool visit(ggml_tensor& node) {
    if (boundary_) return boundary_->visit(node);
    if (file_ == nullptr) fail(ErrorKind::kInternal, "only the head can look {} up", node.name);
    serve_lookup(*file_, node);
    return true;
  }

  /// Lets the kernels pack the weights, and shows that the slice runs, before any request waits.
  void warm_up(bool has_encoder) {
    const LlamaGuard guard;
    Step step{.ops = {}, .rows = {{SequenceId{0}, Position{0}, true}}, .tokens = {0}};
    if (has_encoder) step.source = {0};
    compute(step, guard);
    is_warm_ = true;
    if (predictor_) {
      predictor_->begin(step.rows[0], step.states);
      predictor_->advance(0);
      predictor_->end();
    }
    clear();
  }

  std::int32_t encode(Step& step) {
    std::vector<Row> rows(step.source.size(), step.rows.front());
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].position = static_cast<Position>(i);
    return llama_encode(context_.get(), Batch(rows, true).with(step.source.data(), nullptr));
  }

  std::int32_t decode(Step& step) {
    Batch batch(step.rows, pools_);
    if (cuts_.exit) batch.drop_outputs();
    batch.positions = positions_.of(step, rules_.has_axes);
    if (step.media) return decode_media(step, *step.media, batch);
    if (!boundary_) return llama_decode(context_.get(), batch.with(step.tokens.data(), nullptr));
    std::vector<Token> row_numbers(step.rows.size());
    std::iota(row_numbers.begin(), row_numbers.end(), 0);
    boundary_->begin(step, 0, !is_warm_);
    return llama_decode(context_.get(), batch.with(row_numbers.data(), nullptr));
  }

  /// Only as embeddings do rows get positions on several axes, and escape a scale for tokens.
  std::int32_t decode_media(Step& step, const MediaSpan& media, Batch& batch) {
    const bool is_first = !cuts_.entry || cuts_.entry->layer == 0;
    const std::size_t image_size = step.rows.size() * image_width_;
    std::vector<float> blank(is_first ? 0 : image_size);
    if (boundary_) boundary_->begin(step, is_first ? image_size : 0, false);
    const auto set_causal = [&](bool is_causal) {
      if (media.is_causal) return;
      llama_set_causal_attn(context_.get(), is_causal);
      reserve_working_memory(*context_, rules_.limits.sampled_rows);
    };
    set_causal(false);
    const std::int32_t status = llama_decode(
        context_.get(), batch.with(nullptr, is_first ? step.values.data() : blank.data()));
    llama_synchronize(context_.get());
    set_causal(true);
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

  const CutPoints cuts_;
  const ModelFile* file_;
  AllReduce* sums_;
  bool pools_ = false;
  bool is_warm_ = false;
  StepRules rules_;
  std::size_t image_width_ = 0;
  int output_size_ = 0;
  Positions positions_{0};
  /// If the windows are trimmed: their size, and the sequences that have had rows since.
  int window_ = 0;
  std::set<SequenceId> grown_;
  std::optional<KvShape> kv_shape_;
  std::optional<Boundary> boundary_;
  std::optional<kernels::Kernels> kernels_;
  std::exception_ptr callback_error_;
  TensorMemory memory_;
  llama_model_ptr model_;
  llama_model_ptr whole_model_;
  Adapters adapters_;
  llama_context_ptr context_;
  std::optional<CacheRows> cache_rows_;
  std::optional<Predictor> predictor_;
};

LlamaStage::LlamaStage(const ByteSource& slice, const CutPoints& cuts, const StageLimits& limits,
                       const ComputeOptions& compute, const ModelFile* file, bool predicts,
                       AllReduce* sums) try
    : impl_(std::make_unique<Impl>(slice, cuts, limits, compute, file, predicts, sums)) {
} catch (const std::bad_alloc&) {
  throw OutOfMemory("there is not enough RAM for its layers", false);
} catch (const Error& error) {
  // libllama and ggml tell only in words. The last is for a cache beyond a GPU's largest buffer.
  constexpr std::array kLacks = {"failed to allocate", "out of memory",
                                 "pre-allocated tensor (cache"};
  const std::string_view words = error.what();
  if (std::ranges::none_of(kLacks, [&](const char* lack) { return contains(words, lack); })) throw;
  throw OutOfMemory(error.what(), compute.uses_gpus() && !contains(words, "CPU"));
}

LlamaStage::LlamaStage(const ModelFile& file, const StageLimits& limits,
                       const ComputeOptions& compute)
    : LlamaStage(Slice(file, limits.step_rows), {}, limits, compute, &file) {}

LlamaStage::~LlamaStage() = default;

void LlamaStage::run(Step& step) { impl_->run(step); }

void LlamaStage::check(const Step& step) const { impl_->check(step); }

void LlamaStage::clear() { impl_->clear(); }

const CutPoints& LlamaStage::cuts() const { return impl_->cuts(); }

Predictor* LlamaStage::predictor() { return impl_->predictor(); }

std::optional<KvShape> LlamaStage::kv_shape() const { return impl_->kv_shape(); }

std::optional<PieceFormat> LlamaStage::format_of(const KvPiece& piece) const {
  return impl_->format_of(piece);
}

}  // namespace baton
