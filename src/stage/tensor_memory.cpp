#include "stage/tensor_memory.h"

#include <ggml-alloc.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/memory.h"
#include "llama/internals.h"
#include "stage/device.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

/// The context's caches and their views, with those that no graph uses but libllama may clear.
std::set<ggml_tensor*> all_caches(llama_context& context) {
  std::set<ggml_tensor*> caches;
  for (ggml_tensor* used : caches_used(build_step_graph(context))) {
    if (caches.contains(used)) continue;
    std::ranges::copy(tensors_beside(*used), std::inserter(caches, caches.end()));
  }
  return caches;
}

}  // namespace

void TensorMemory::allocate(std::span<ggml_tensor* const> tensors, ggml_backend_buffer_usage usage,
                            const std::function<std::uint64_t(const ggml_tensor&)>& bytes_of) {
  std::map<ggml_backend_buffer_type_t, std::vector<ggml_tensor*>> by_type;
  for (ggml_tensor* tensor : tensors)
    by_type[ggml_backend_buffer_get_type(tensor->buffer)].push_back(tensor);
  for (const auto& [type, originals] : by_type) {
    // ggml allocates only whole contexts, so it is given one of twins.
    const ggml_context_ptr twins(ggml_init({.mem_size = originals.size() * ggml_tensor_overhead(),
                                            .mem_buffer = nullptr,
                                            .no_alloc = true}));
    for (const ggml_tensor* original : originals) {
      const std::uint64_t bytes = bytes_of(*original);
      ggml_set_name(bytes == ggml_nbytes(original)
                        ? ggml_dup_tensor(twins.get(), original)
                        : ggml_new_tensor_2d(twins.get(), original->type, original->ne[0],
                                             divide_up(bytes, original->nb[1])),
                    original->name);
    }
    ggml_backend_buffer* const buffer = ggml_backend_alloc_ctx_tensors_from_buft(twins.get(), type);
    if (buffer == nullptr) {
      throw OutOfMemory(
          fmt::format("there is not enough {} memory for its {}", ggml_backend_buft_name(type),
                      usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS ? "weights" : "KV cache"),
          !ggml_backend_buft_is_host(type));
    }
    buffers_.emplace_back(buffer);
    ggml_backend_buffer_set_usage(buffer, usage);
    if (usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS) ggml_backend_buffer_clear(buffer, 0);
    ggml_tensor* twin = ggml_get_first_tensor(twins.get());
    for (ggml_tensor* original : originals) {
      original->buffer = twin->buffer;
      original->data = twin->data;
      original->extra = twin->extra;
      twin = ggml_get_next_tensor(twins.get(), twin);
    }
  }
}

/// All absent tensors lie at one address. It can be read, since ggml may copy a part to another
/// device, and a cache can be written, since libllama may clear it.
void TensorMemory::leave_absent(std::span<ggml_tensor* const> tensors,
                                ggml_backend_buffer_usage usage) {
  std::size_t bytes = 1;
  for (const ggml_tensor* tensor : tensors) bytes = std::max(bytes, ggml_nbytes(tensor));
  void* const zeros =
      mappings_.emplace_back(map_zeros(bytes, usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS)).get();
  ggml_backend_buffer* const buffer =
      buffers_.emplace_back(ggml_backend_cpu_buffer_from_ptr(zeros, bytes)).get();
  ggml_backend_buffer_set_usage(buffer, usage);
  for (ggml_tensor* tensor : tensors) {
    tensor->buffer = buffer;
    tensor->data = zeros;
    tensor->flags |= kAbsent;
  }
}

void TensorMemory::load_weights(const llama_model& model, const SliceLoader& slice,
                                const std::function<bool(const ggml_tensor&)>& needed) {
  std::vector<ggml_tensor*> held;
  std::vector<ggml_tensor*> absent;
  for (ggml_tensor* weight : weights_of(model))
    (slice.held_bytes(*weight) > 0 && needed(*weight) ? held : absent).push_back(weight);
  leave_absent(absent, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  allocate(held, GGML_BACKEND_BUFFER_USAGE_WEIGHTS,
           [&](const ggml_tensor& weight) { return slice.held_bytes(weight); });
  // Reading in order lets the system read ahead.
  std::multimap<std::uint64_t, ggml_tensor*> by_offset;
  for (ggml_tensor* weight : held) by_offset.emplace(slice.offset_of(*weight), weight);
  std::vector<char> staging;
  for (const auto& [offset, weight] : by_offset) {
    const std::size_t bytes = slice.held_bytes(*weight);
    if (bytes < ggml_nbytes(weight)) weight->flags |= kAbsent;
    if (ggml_backend_buffer_is_host(weight->buffer)) {
      slice.bytes().read(offset, {static_cast<char*>(weight->data), bytes});
      continue;
    }
    staging.resize(bytes);
    slice.bytes().read(offset, staging);
    ggml_backend_tensor_set(weight, staging.data(), 0, bytes);
  }
}

void TensorMemory::add_caches(llama_context& context, LayerRange layers) {
  std::vector<ggml_tensor*> held;
  std::vector<ggml_tensor*> absent;
  std::vector<ggml_tensor*> views;
  for (ggml_tensor* cache : all_caches(context)) {
    const bool is_held = layers.contains(layer_of(*cache).value_or(layers.begin));
    if (cache->data == nullptr ||
        (cache->view_src != nullptr && cache->view_src->data == nullptr)) {
      (cache->view_src != nullptr ? views : is_held ? held : absent).push_back(cache);
    } else if (!is_held && ggml_backend_buffer_is_host(cache->buffer)) {
      unused_states_.emplace_back(static_cast<char*>(cache->data), ggml_nbytes(cache));
    }
  }
  release_unused();
  leave_absent(absent, GGML_BACKEND_BUFFER_USAGE_ANY);
  allocate(held, GGML_BACKEND_BUFFER_USAGE_ANY,
           [](const ggml_tensor& cache) { return ggml_nbytes(&cache); });
  for (ggml_tensor* view : views) {
    view->buffer = nullptr;
    view->data = nullptr;
    ggml_backend_view_init(view);
    // libllama copies sequences through these views, which an absent cache can do without.
    if ((view->view_src->flags & kAbsent) != 0) view->ne[1] = 0;
  }
}

void TensorMemory::release_unused() const {
  for (const std::span<char> state : unused_states_) release_pages(state.data(), state.size());
}

}  // namespace baton
