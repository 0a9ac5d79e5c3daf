#include "head/store_settings.h"

#include <algorithm>

#include "base/machine.h"
#include "base/sha256.h"
#include "llama/versions.h"

namespace baton {
namespace {

/// Of all that a token's KV depends on, beside the tokens and the adapters' scales. It must stay as
/// it is for the same model, or what users have stored is lost to them.
std::string kv_identity(const ModelFile& model, const EngineOptions& options,
                        const ExecutorLimits& limits) {
  // libllama takes LongRoPE's long or short factors by the context's size.
  const bool has_long_rope = std::ranges::any_of(model.tensors(), [](const StoredTensor& tensor) {
    return tensor.name().find("rope_factors_long") != std::string_view::npos;
  });
  const bool is_long =
      has_long_rope && limits.stage.context_tokens >
                           model.parameter("rope.scaling.original_context_length").value_or(0);
  std::string text = fmt::format("{}\n{}\n{} {} {} {} {}", model.identity(), llama_build(),
                                 ggml_type_name(cache_type(limits.stage.cache_type_k)),
                                 ggml_type_name(cache_type(limits.stage.cache_type_v)),
                                 options.compute.kernels, limits.predicts, is_long);
  if (const ImageOptions& images = options.images; !images.projector.empty()) {
    text += fmt::format("\n{} {} {}", File::open(images.projector).identity(), images.least_tokens,
                        images.most_tokens);
  }
  return sha256(text);
}

}  // namespace

DiskStore::Settings store_settings(const ModelFile& model, const EngineOptions& options,
                                   const ExecutorLimits& limits, const KvShape& shape) {
  const std::filesystem::path& folder = options.kv_store.folder;
  return {folder.empty() ? cache_dir_or_default(options.model.cache_dir) / "kv" : folder,
          options.kv_store.most_bytes, kv_identity(model, options, limits), shape};
}

EpochTraits traits_of(const Layout& layout) {
  const std::vector<PlannedStage>& stages = layout.plan.stages;
  EpochTraits traits{.stages = static_cast<int>(layout.plan.groups.size()),
                     .row_time = Seconds(layout.plan.prompt_row_seconds)};
  const double layers = stages.back().layers.end;
  for (std::size_t i = 0; const PlannedStage& stage : stages) {
    traits.has_gpu |= stage.fit.on_gpu.cell_bytes > 0;
    if (&stage == &stages.back()) break;
    // A link carries the pieces of all the workers after it, and a group's about half of its own.
    const Machine& machine = layout.machines[stage.machine];
    const double seconds = layout.plan.leads(i++)
                               ? (stages.back().layers.begin - stage.layers.begin) /
                                     machine.from_previous.bytes_per_second
                               : stage.layers.size() / machine.from_head.bytes_per_second / 2;
    traits.link_seconds_per_byte = std::max(traits.link_seconds_per_byte, seconds / layers);
  }
  return traits;
}

}  // namespace baton
