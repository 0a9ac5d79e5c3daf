#include "llama/internals.h"

#include <cstddef>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "llama/context.h"
#include "llama/runtime.h"

ggml_cgraph* llama_graph_reserve(llama_context* context, std::uint32_t tokens,
                                 std::uint32_t sequences, std::uint32_t outputs);

const std::vector<std::pair<std::string, ggml_tensor*>>& llama_internal_get_tensor_map(
    const llama_model* model);

namespace baton {
namespace {

/// What ggml puts before each object in a context.
struct ObjectHeader {
  /// The object's place in the context.
  std::size_t offset;
  std::size_t size;
  ObjectHeader* next;
  ggml_object_type type;

  template <typename Object>
  Object* object() {
    return reinterpret_cast<Object*>(this + 1);
  }
};

ObjectHeader* first_object(const ggml_tensor& tensor) {
  if (ggml_tensor_overhead() != sizeof(ObjectHeader) + sizeof(ggml_tensor))
    fail(ErrorKind::kInternal, "this ggml lays its contexts out in an unknown way");
  auto* const bytes = reinterpret_cast<char*>(const_cast<ggml_tensor*>(&tensor));
  const ObjectHeader& own = reinterpret_cast<const ObjectHeader*>(bytes)[-1];
  return reinterpret_cast<ObjectHeader*>(bytes - own.offset);
}

}  // namespace

ggml_cgraph& build_graph(llama_context& context, BatchShape shape) {
  const LlamaGuard guard;
  ggml_cgraph* graph = nullptr;
  survive_division(
      [&] { graph = llama_graph_reserve(&context, shape.rows, shape.sequences, shape.outputs); });
  if (graph == nullptr) throw Error(ErrorKind::kBadModel, guard.reason());
  return *graph;
}

ggml_cgraph& build_step_graph(llama_context& context) {
  const auto sequences = static_cast<int>(llama_n_seq_max(&context));
  const bool pools = llama_pooling_type(&context) != LLAMA_POOLING_TYPE_NONE;
  return build_graph(context, {sequences, sequences, pools ? sequences : 1});
}

void reserve_working_memory(llama_context& context, int outputs) {
  const LlamaGuard guard;
  context.sched_reserve();
  const auto sequences = static_cast<int>(llama_n_seq_max(&context));
  // Were libllama to round them, it would make every row an output.
  const int rows = round_up(static_cast<int>(llama_n_ubatch(&context)), sequences);
  build_graph(context, {rows, sequences, outputs > 0 ? outputs : rows});
}

void finish_copies(llama_context& context) { context.memory_update(false); }

std::vector<ggml_tensor*> weights_of(const llama_model& model) {
  std::vector<ggml_tensor*> weights;
  for (const auto& [name, tensor] : llama_internal_get_tensor_map(&model))
    weights.push_back(tensor);
  return weights;
}

std::span<ggml_tensor* const> nodes_of(ggml_cgraph& graph) {
  return {ggml_graph_nodes(&graph), static_cast<std::size_t>(ggml_graph_n_nodes(&graph))};
}

std::vector<ggml_tensor*> tensors_beside(const ggml_tensor& tensor) {
  std::vector<ggml_tensor*> tensors;
  for (ObjectHeader* header = first_object(tensor); header != nullptr; header = header->next) {
    if (header->type == GGML_OBJECT_TYPE_TENSOR) tensors.push_back(header->object<ggml_tensor>());
  }
  return tensors;
}

ggml_cgraph* graph_of(const ggml_tensor& node) {
  ObjectHeader& first = *first_object(node);
  return first.type == GGML_OBJECT_TYPE_GRAPH ? first.object<ggml_cgraph>() : nullptr;
}

}  // namespace baton
