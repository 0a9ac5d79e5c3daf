#include "cluster/footprint.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <numeric>
#include <string_view>

#include "model/llama_runtime.h"
#include "model/slice.h"
#include "stage/slice_loader.h"
#include "stage/weightless.h"

namespace baton {
namespace {

constexpr double kMebibyte = 1 << 20;
/// The program and its libraries, the threads' stacks, and pieces of layers in transit.
constexpr double kProgramBytes = 96 * kMebibyte;
/// A step is copied on its way in and out, and a few are in flight.
constexpr double kStepCopies = 12;
/// The head's remembered logits and replies, and its connections.
constexpr double kHeadBytes = 48 * kMebibyte;
/// An allowance for an image's pixels and the projector's graph, which follow the image's size.
constexpr double kImageBytes = 384 * kMebibyte;
/// libllama's tokenizer, and the model's header.
constexpr double kBytesPerToken = 600;

struct GraphSizes {
  /// For each layer: its KV cache, and one sequence's recurrent state.
  std::vector<double> cache;
  std::vector<double> state;
  double compute = 0;
};

GraphSizes size_graph(llama_model& model, StageLimits limits, int context) {
  limits.context_tokens = context;
  // Recurrent states are allocated even without weights.
  limits.sequences = 1;
  const llama_context_ptr owner = make_context(model, context_params(limits, {.threads = 1}));
  ggml_cgraph& graph = build_graph(*owner, {limits.step_rows, 1, 1});

  const auto layers = static_cast<std::size_t>(llama_model_n_layer(&model));
  GraphSizes sizes{std::vector<double>(layers), std::vector<double>(layers)};
  for (const ggml_tensor* held : caches_of(graph)) {
    (cache_kind(*held) == CacheKind::kState ? sizes.state : sizes.cache)
        .at(layer_of(*held).value_or(0)) += static_cast<double>(ggml_nbytes(held));
  }
  const ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
  std::size_t bytes = 0;
  ggml_gallocr_reserve_n_size(allocator.get(), &graph, nullptr, nullptr, &bytes);
  sizes.compute = static_cast<double>(bytes);
  return sizes;
}

void add_caches(const ModelFile& model, const FootprintOptions& options, ModelCosts& costs) {
  constexpr int kCells = StageLimits::kMaxStepRows;
  const LlamaGuard guard;
  const llama_model_ptr weightless =
      load_weightless(Slice(model, {0, model.layers()}, options.limits.step_rows));
  const GraphSizes small = size_graph(*weightless, options.limits, kCells);
  const GraphSizes large = size_graph(*weightless, options.limits, 2 * kCells);
  costs.compute_cell_bytes = std::max(0.0, large.compute - small.compute) / kCells;
  costs.compute_bytes = std::max(0.0, small.compute - (kCells * costs.compute_cell_bytes));
  for (int layer = 0; layer < model.main_layers(); ++layer) {
    costs.layers[layer].cell_bytes = small.cache[layer] / kCells;
    costs.layers[layer].other_bytes = small.state[layer] * options.limits.sequences;
  }
  // A prediction layer has a context of its own, with the cache of an attention layer.
  if (options.predicts) {
    costs.layers.back().cell_bytes +=
        (std::ranges::max(small.cache) / kCells) + costs.compute_cell_bytes;
  }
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
    if (layer < 0) {
      (&tensor == &model.embedding() ? costs.whole_table_bytes : costs.process_bytes) += bytes;
    } else if (layer >= model.main_layers() && &tensor != &output) {
      costs.layers.back().other_bytes += bytes;
    } else if (tensor.name().find("exps.") != std::string_view::npos) {
      costs.layers[layer].add({.expert_bytes = bytes, .expert_weights = weights});
    } else {
      costs.layers[layer].add({.dense_bytes = bytes, .dense_weights = weights});
    }
  }
  costs.bits_per_weight = 8 * static_cast<double>(model.weight_bytes()) / all_weights;
  costs.output_bytes = static_cast<double>(output.bytes());
  if (!options.ties_output) {
    costs.split_table_bytes =
        static_cast<double>(blank_table_bytes(model, model.vocabulary_size()));
  }
  if (const auto experts = static_cast<double>(model.parameter("expert_count").value_or(0));
      experts > 0) {
    const auto used = static_cast<double>(model.parameter("expert_used_count").value_or(1));
    costs.experts_used = std::min(1.0, used / experts);
  }
}

ModelCosts own_costs(const ModelFile& model, const FootprintOptions& options) {
  ModelCosts costs{.layers = std::vector<Load>(model.main_layers() + 1),
                   .row_bytes = static_cast<double>(sizeof(float)) * model.width()};
  add_caches(model, options, costs);
  add_weights(model, options, costs);
  // A sampled row's logits are in the graph, in libllama's output, and in the step.
  const int logit_rows =
      std::max(options.limits.sequences, options.sampled_rows) + (3 * options.sampled_rows);
  costs.head_bytes = static_cast<double>(sizeof(float)) * model.vocabulary_size() * logit_rows;
  // libllama keeps logits for each row of a prompt that it reads at once.
  if (const double rows = options.limits.step_rows; model.kind() != ModelKind::kDecoder)
    costs.head_bytes = 2 * sizeof(float) * rows * (model.pools() ? rows : model.vocabulary_size());
  return costs;
}

}  // namespace

ModelCosts measure_footprint(const ModelFile& model, const FootprintOptions& options) {
  ModelCosts costs = own_costs(model, options);
  costs.process_bytes += kProgramBytes + (kStepCopies * options.limits.step_rows * costs.row_bytes);
  costs.head_bytes += kHeadBytes + (kBytesPerToken * model.vocabulary_size());
  if (!options.projector.empty())
    costs.head_bytes += kImageBytes + static_cast<double>(File::open(options.projector).size());
  if (options.draft == nullptr) return costs;

  const ModelCosts draft = own_costs(*options.draft, {options.limits, options.sampled_rows});
  Load all;
  for (const Load& layer : draft.layers) all.add(layer);
  costs.layers.back().add(
      {.cell_bytes = all.cell_bytes + draft.compute_cell_bytes,
       .other_bytes = all.dense_bytes + all.expert_bytes + all.other_bytes + draft.compute_bytes});
  costs.head_bytes += draft.head_bytes + draft.whole_table_bytes + draft.process_bytes;
  return costs;
}

double least_stage_bytes(const ByteSource& slice, const StageLimits& limits) {
  constexpr int kCells = StageLimits::kMaxStepRows;
  const LlamaGuard guard;
  const double cells = context_params(limits, {.threads = 1}).n_ctx;
  const GraphSizes sizes = size_graph(*load_weightless(slice), limits, kCells);
  const double cache = std::reduce(sizes.cache.begin(), sizes.cache.end());
  const double state = std::reduce(sizes.state.begin(), sizes.state.end());
  // Attention's mask has a number for each row and cell.
  const double mask = cache > 0 ? 2.0 * limits.step_rows * kCells : 0;
  const double compute = cells < kCells ? 0 : std::max(0.0, sizes.compute - mask);
  return static_cast<double>(slice.size()) + ((cache + mask) * cells / kCells) +
         (state * limits.sequences) + compute;
}

}  // namespace baton
