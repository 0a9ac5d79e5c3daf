#include "support/kernel_rig.h"

#include <hwy/targets.h>

#include <cstring>

#include "kernels/kernels.h"
#include "llama/runtime.h"

namespace baton {

std::vector<std::int64_t> EveryTarget::targets() { return hwy::SupportedAndGeneratedTargets(); }

std::string EveryTarget::name(const testing::TestParamInfo<std::int64_t>& target) {
  return hwy::TargetName(target.param);
}

void EveryTarget::SetUp() { hwy::SetSupportedTargetsForTest(GetParam()); }

void EveryTarget::TearDown() { hwy::SetSupportedTargetsForTest(0); }

KernelRig::KernelRig()
    : context_(ggml_init({.mem_size = 1 << 20, .mem_buffer = nullptr, .no_alloc = true})) {}

ggml_tensor* KernelRig::allocate(ggml_type type, std::initializer_list<std::int64_t> shape) {
  ggml_tensor* const tensor =
      ggml_new_tensor(context(), type, static_cast<int>(shape.size()), shape.begin());
  ggml_format_name(tensor, "tensor %zu", buffers_.size());
  buffers_.emplace_back(
      ggml_backend_alloc_ctx_tensors_from_buft(context(), ggml_backend_cpu_buffer_type()));
  ggml_backend_buffer_set_usage(buffers_.back().get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  return tensor;
}

KernelRig::Filled KernelRig::add(ggml_type type, std::initializer_list<std::int64_t> shape,
                                 std::span<const float> values) {
  Filled filled{allocate(type, shape), {values.begin(), values.end()}};
  ggml_tensor* const tensor = filled.tensor;
  ggml_quantize_chunk(type, values.data(), tensor->data, 0, ggml_nrows(tensor), tensor->ne[0],
                      nullptr);
  if (type != GGML_TYPE_F32) {
    ggml_get_type_traits(type)->to_float(tensor->data, filled.values.data(),
                                         ggml_nelements(tensor));
  }
  return filled;
}

ggml_tensor* KernelRig::add_ids(std::initializer_list<std::int64_t> shape,
                                std::span<const std::int32_t> ids) {
  ggml_tensor* const tensor = allocate(GGML_TYPE_I32, shape);
  std::memcpy(tensor->data, ids.data(), ids.size_bytes());
  return tensor;
}

std::vector<float> KernelRig::compute(ggml_tensor* node, int threads) {
  ggml_cgraph* const graph = ggml_new_graph(context());
  ggml_build_forward_expand(graph, node);
  buffers_.emplace_back(
      ggml_backend_alloc_ctx_tensors_from_buft(context(), ggml_backend_cpu_buffer_type()));
  std::memset(node->data, 0xFF, ggml_nbytes(node));

  kernels::Kernels kernels(kernels::packable_weights(*graph));
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) kernels.adopt(*ggml_graph_node(graph, i));
  EXPECT_EQ(node->op, GGML_OP_CUSTOM) << "the kernels left the node to ggml";

  // The back end may be a plug-in, which starting llama.cpp loads.
  const LlamaGuard started;
  const ggml_backend_ptr backend(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
      ggml_backend_reg_by_name("CPU"), "ggml_backend_set_n_threads"))(backend.get(), threads);
  EXPECT_EQ(ggml_backend_graph_compute(backend.get(), graph), GGML_STATUS_SUCCESS);
  const auto* const result = static_cast<const float*>(node->data);
  return {result, result + ggml_nelements(node)};
}

std::vector<float> normal_values(Dice& dice, std::int64_t count) {
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) value = dice.normal();
  return values;
}

}  // namespace baton
