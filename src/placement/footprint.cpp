#include "placement/footprint.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "kernels/gpu_experts.h"
#include "kernels/halves.h"
#include "llama/internals.h"
#include "model/slice.h"
#include "stage/predictor.h"
#include "stage/slice_loader.h"
#include "stage/survey.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

constexpr double kMebibyte = 1 << 20;
/// The program and its libraries, the threads' stacks, and pieces of layers in transit.
constexpr double kProgramBytes = 96 * kMebibyte;
/// A step is copied on its way in and out, and a few are in flight.
constexpr double kStepCopies = 12;
/// The head's remembered logits and replies, and its connections.
constexpr double kHeadBytes = 48 * kMebibyte;
/// Blocks on their way to the KV store and back.
constexpr double kStoreBytes = 32 * kMebibyte;
/// An allowance for an image's pixels and the projector's graph, which follow the image's size.
constexpr double kImageBytes = 384 * kMebibyte;
/// libllama's tokenizer, and the model's header.
constexpr double kBytesPerToken = 600;
/// libllama rounds a cache's cells up to a multiple of this.
constexpr int kCellPadding = 256;

/// What a context takes beside the weights: so much, and so much more for each cell of the pool.
struct ContextSizes {
  /// For each layer, `other_bytes` and `cell_bytes`.
  std::vector<Load> layers = std::vector<Load>(kMaxLayers);
  Load compute;
  /// The recurrent states that libllama allocates even without weights.
  double allocated = 0;
  int window_cells = 0;
  double operations = 0;
  /// For each layer, what one sequence's recurrent state takes.
  std::vector<double> state_bytes = std::vector<double>(kMaxLayers);
};

/// What a row reads and multiplies of each layer's caches. `windows` are those that end at one.
void add_attention(ggml_cgraph& graph, int window, const std::set<const ggml_tensor*>& windows,
                   ContextSizes& sizes) {
  for (const ggml_tensor* node : nodes_of(graph)) {
    if (node->op != GGML_OP_FLASH_ATTN_EXT || node->src[1]->view_src == nullptr) continue;
    const ggml_tensor& keys = *node->src[1];
    const ggml_tensor& values = *node->src[2];
    const auto cells = static_cast<double>(
        windows.contains(keys.view_src) ? std::min(window, kPredictedDepth) : kPredictedDepth);
    const std::size_t cell_bytes =
        keys.nb[1] + (values.view_src != keys.view_src ? values.nb[1] : 0);
    Load& load = sizes.layers.at(layer_of(*keys.view_src).value_or(0));
    load.attention_bytes += cells * static_cast<double>(cell_bytes);
    load.attention_products +=
        cells * static_cast<double>(node->ne[1] * (keys.ne[0] + values.ne[0]));
  }
}

/// From the graphs for two sizes of pool and few sequences, since each may allocate a state.
ContextSizes size_context(llama_model& model, llama_context_params params, const Survey& survey) {
  ContextSizes sizes;
  const bool has_windows = params.kv_unified && !params.swa_full;
  if (has_windows) {
    sizes.window_cells = round_up(
        (survey.window * static_cast<int>(params.n_seq_max)) + static_cast<int>(params.n_ubatch),
        kCellPadding);
  }
  // A compressed cache of a stream is no smaller than that for 32,768 cells.
  const int cells = std::max(survey.has_streams ? 32768 : StageLimits::kMaxStepRows,
                             sizes.window_cells + kCellPadding);
  // A graph may also gather the cells of all the streams in a batch.
  const int built = survey.has_streams ? std::min(static_cast<int>(params.n_seq_max), 8) : 1;
  const double more = static_cast<double>(params.n_seq_max) / built;
  if (!has_windows) params.n_seq_max = built;
  for (const int times : {1, 2}) {
    // The line through the two points.
    const auto add = [&](Load& load, double bytes) {
      load.other_bytes += times == 1 ? 2 * bytes : -bytes;
      load.cell_bytes += (times == 1 ? -bytes : bytes) / cells;
    };
    params.n_ctx = times * cells * built;
    const llama_context_ptr context = make_context(model, params);
    ggml_cgraph& graph = build_graph(*context, {static_cast<int>(params.n_ubatch), built, built});
    std::set<const ggml_tensor*> windows;
    for (const ggml_tensor* cache : caches_used(graph)) {
      const bool is_shared = params.kv_unified && std::cmp_equal(cache->ne[1], params.n_ctx);
      const int layer = layer_of(*cache).value_or(0);
      if (has_windows && !is_shared) {
        windows.insert(cache);
        if (times == 1)
          sizes.layers.at(layer).window_cell_bytes += static_cast<double>(cache->nb[1]);
        continue;
      }
      const double bytes = static_cast<double>(ggml_nbytes(cache)) * (is_shared ? 1 : more);
      add(sizes.layers.at(layer), bytes);
      if (times == 1 && params.kv_unified && !is_shared)
        sizes.state_bytes.at(layer) += bytes / more;
      if (times == 1 && cache->data != nullptr) sizes.allocated += bytes;
    }
    if (times == 1) add_attention(graph, survey.window, windows, sizes);
    sizes.operations = static_cast<double>(std::ranges::count_if(
        nodes_of(graph), [](const ggml_tensor* node) { return !is_view(*node); }));
    const ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
    std::size_t bytes = 0;
    ggml_gallocr_reserve_n_size(allocator.get(), &graph, nullptr, nullptr, &bytes);
    add(sizes.compute, static_cast<double>(bytes) * (survey.has_streams ? more : 1));
  }
  sizes.compute.other_bytes = std::max(0.0, sizes.compute.other_bytes);
  sizes.compute.cell_bytes = std::max(0.0, sizes.compute.cell_bytes);
  return sizes;
}

ContextSizes size_stage(const ByteSource& slice, const StageLimits& limits) {
  const Survey survey = survey_slice(slice, context_params(limits, {.threads = 1}));
  llama_context_params params = context_params(limits, {.threads = 1}, survey.has_streams);
  params.flash_attn_type = survey.flash_attention;
  return size_context(*SliceLoader(slice).load(), params, survey);
}

void add_caches(const ModelFile& model, const FootprintOptions& options, ModelCosts& costs) {
  const LlamaGuard guard;
  StageLimits limits = options.limits;
  limits.context_tokens = 1;
  const Slice all(model, limits.step_rows);
  const ContextSizes sizes = size_stage(all, limits);
  costs.compute_bytes = sizes.compute.other_bytes;
  costs.compute_cell_bytes = sizes.compute.cell_bytes;
  costs.start_bytes = sizes.allocated;
  costs.window_cells = sizes.window_cells;
  // A model that loops over its layers has caches beyond the last.
  for (int layer = 0; layer < kMaxLayers; ++layer) {
    Load& load = costs.layers[std::min(layer, model.main_layers() - 1)].add(sizes.layers[layer]);
    load.attention_bytes += sizes.state_bytes[layer];
    load.operations = sizes.operations / model.main_layers();
    if (!limits.stores) continue;
    // A tail is copied out all at once.
    load.other_bytes += sizes.state_bytes[layer];
    if (limits.windows > 0)
      load.window_cell_bytes += sizes.layers[layer].window_cell_bytes / limits.windows;
  }
  if (!options.predicts) return;
  if (const File* const assistant = model.assistant()) {
    // The predictor's graph has a small batch's logits, and attends to the cells as the last layers
    // do.
    const double rows = Predictor::params_for(limits, {.threads = 1}).n_ubatch;
    costs.layers.back().add(
        {.cell_bytes = sizes.compute.cell_bytes * rows / limits.step_rows,
         .other_bytes = static_cast<double>(assistant->size()) +
                        ((kBytesPerToken + (sizeof(float) * rows)) * model.vocabulary_size())});
    return;
  }
  const ContextSizes own = size_context(*SliceLoader(all).load(cpu_model_params(), true),
                                        Predictor::params_for(limits, {.threads = 1}), {});
  costs.layers.back().add(own.layers.at(model.main_layers())).add(own.compute);
}

void add_weights(const ModelFile& model, const FootprintOptions& options, ModelCosts& costs) {
  const StoredTensor* const own_output = model.find_tensor(kOutputTensor);
  const StoredTensor& output = own_output != nullptr ? *own_output : model.embedding();
  double all_weights = 0;
  for (const StoredTensor& tensor : model.tensors()) {
    const auto bytes = static_cast<double>(tensor.bytes());
    const auto weights = static_cast<double>(ggml_nelements(tensor.info));
    const int layer = &tensor == &output ? model.main_layers() : tensor.layer().value_or(-1);
    all_weights += weights;
    const bool is_held = layer >= 0 && (layer < model.main_layers() || &tensor == &output);
    if (is_token_table(tensor.name()) && &tensor != &output) {
      if (&tensor == &model.embedding()) costs.whole_table_bytes = bytes;
    } else if (layer < 0) {
      costs.process_bytes += bytes;
    } else if (is_held) {
      const Load load = is_of_experts(tensor.name())
                            ? Load{.expert_bytes = bytes, .expert_weights = weights}
                            : Load{.dense_bytes = bytes, .dense_weights = weights};
      costs.layers[layer].add(load);
      costs.weights.push_back({std::string(tensor.name()), layer, load, axis_of(model, tensor)});
    } else if (options.predicts && layer == model.main_layers()) {
      costs.layers.back().other_bytes += bytes;
    }
    if (is_of_experts(tensor.name())) {
      const auto buffer = static_cast<double>(kernels::GpuExperts::buffer_bytes(tensor.bytes()));
      costs.expert_buffer_bytes = std::max(costs.expert_buffer_bytes, buffer);
    }
  }
  for (const Adapter& adapter : model.adapters()) {
    for (const Adapter::Pair& pair : adapter.pairs) {
      const int layer = std::min(pair.a->layer().value_or(kMaxLayers), model.main_layers());
      costs.layers[layer].other_bytes += static_cast<double>(pair.a->bytes() + pair.b->bytes());
    }
  }
  costs.bits_per_weight = 8 * static_cast<double>(model.weight_bytes()) / all_weights;
  costs.output_bytes = static_cast<double>(output.bytes());
  if (const auto experts = static_cast<double>(model.parameter("expert_count").value_or(0));
      experts > 0) {
    const auto used = static_cast<double>(model.parameter("expert_used_count").value_or(1));
    costs.experts_used = std::min(1.0, used / experts);
  }
}

ModelCosts own_costs(const ModelFile& model, const FootprintOptions& options) {
  ModelCosts costs{.layers = std::vector<Load>(model.main_layers() + 1)};
  for (const int width : options.cut_widths)
    costs.row_bytes.push_back(static_cast<double>(sizeof(float)) * width);
  add_caches(model, options, costs);
  add_weights(model, options, costs);
  // A sampled row's logits are in the graph, in libllama's output, and in the step.
  const int logit_rows =
      std::max(options.limits.sequences, options.sampled_rows) + (3 * options.sampled_rows);
  costs.logit_bytes = static_cast<double>(sizeof(float)) * model.vocabulary_size();
  costs.head_bytes = costs.logits_memory_bytes = costs.logit_bytes * logit_rows;
  costs.sum_bytes = static_cast<double>(kernels::halved_bytes(model.width()));
  costs.predicts = options.predicts;
  const StageLimits& limits = options.limits;
  const double outputs = limits.sampled_rows > 0 ? limits.sampled_rows : limits.step_rows;
  costs.output_compute_bytes =
      sizeof(float) * outputs * (model.width() + (model.pools() ? 0 : model.vocabulary_size()));
  // libllama keeps logits for each row of a prompt that it reads at once.
  if (const double rows = options.limits.step_rows; model.kind() != ModelKind::kDecoder)
    costs.head_bytes = 2 * sizeof(float) * rows * (model.pools() ? rows : model.vocabulary_size());
  return costs;
}

}  // namespace

ModelCosts measure_footprint(const ModelFile& model, const FootprintOptions& options) {
  ModelCosts costs = own_costs(model, options);
  costs.process_bytes +=
      kProgramBytes + (kStepCopies * options.limits.step_rows * std::ranges::max(costs.row_bytes));
  if (options.limits.stores) costs.process_bytes += kStoreBytes;
  costs.head_bytes += kHeadBytes + (kBytesPerToken * model.vocabulary_size());
  if (const std::string& projector = options.images.projector; !projector.empty()) {
    (options.images.uses_gpu ? costs.projector_bytes : costs.head_bytes) +=
        kImageBytes + static_cast<double>(File::open(projector).size());
  }
  if (options.draft == nullptr) return costs;

  StageLimits limits = options.limits;
  limits.windows = 0;
  limits.stores = false;
  const ModelCosts draft = own_costs(*options.draft, {limits, options.sampled_rows});
  Load all;
  for (const Load& layer : draft.layers) all.add(layer);
  costs.layers.back().add(
      {.cell_bytes = all.cell_bytes + draft.compute_cell_bytes,
       .other_bytes = all.dense_bytes + all.expert_bytes + all.other_bytes + draft.compute_bytes});
  costs.output_compute_bytes += draft.output_compute_bytes;
  costs.head_bytes += draft.head_bytes + draft.whole_table_bytes + draft.process_bytes;
  return costs;
}

double least_stage_bytes(const ByteSource& slice, LayerRange layers, const StageLimits& limits) {
  const LlamaGuard guard;
  const ContextSizes sizes = size_stage(slice, limits);
  Load held;
  for (int layer = layers.begin; layer < layers.end; ++layer) held.add(sizes.layers.at(layer));
  // Below the sizes that were measured, the working memory may be less than their line says.
  if (limits.context_tokens >= std::max(StageLimits::kMaxStepRows, sizes.window_cells))
    held.add(sizes.compute);
  held.other_bytes += held.window_cell_bytes * std::min(limits.context_tokens, sizes.window_cells);
  return std::max(sizes.allocated, static_cast<double>(slice.size()) + held.other_bytes +
                                       (held.cell_bytes * limits.context_tokens));
}

}  // namespace baton
