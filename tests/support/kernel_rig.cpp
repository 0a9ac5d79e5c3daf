#include "support/kernel_rig.h"

#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/kernels.h"
#include "llama/internals.h"
#include "llama/runtime.h"

namespace baton {

std::vector<std::int64_t> EveryTarget::targets() { return hwy::SupportedAndGeneratedTargets(); }

std::string EveryTarget::name(const testing::TestParamInfo<std::int64_t>& target) {
  return hwy::TargetName(target.param);
}

void EveryTarget::SetUp() {
  hwy::SetSupportedTargetsForTest(GetParam());
  RecordProperty("kernels", kernels::target_name());
}

void EveryTarget::TearDown() { hwy::SetSupportedTargetsForTest(0); }

testing::AssertionResult EveryTarget::is_as_on_best_target(
    const std::vector<float>& actual, const std::function<std::vector<float>()>& compute) {
  if ((GetParam() & (HWY_SSE2 | HWY_EMU128 | HWY_SCALAR)) != 0) return testing::AssertionSuccess();
  hwy::SetSupportedTargetsForTest(0);
  const std::vector<float> best = compute();
  hwy::SetSupportedTargetsForTest(GetParam());
  return best == actual ? testing::AssertionSuccess()
                        : testing::AssertionFailure() << "the instruction set matters";
}

KernelRig::KernelRig()
    : context_(ggml_init({.mem_size = 1 << 20, .mem_buffer = nullptr, .no_alloc = true})),
      graph_(ggml_new_graph(context())) {}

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
  ggml_tensor* const tensor = allocate(type, shape);
  ggml_quantize_chunk(type, values.data(), tensor->data, 0, ggml_nrows(tensor), tensor->ne[0],
                      nullptr);
  return {tensor, values_of(*tensor)};
}

KernelRig::Filled KernelRig::add_random(ggml_type type, std::initializer_list<std::int64_t> shape,
                                        Dice& dice) {
  if (!ggml_is_quantized(type)) {
    return add(type, shape,
               normal_values(dice, std::reduce(shape.begin(), shape.end(), 1L, std::multiplies())));
  }
  ggml_tensor* const tensor = allocate(type, shape);
  std::vector<float> values(ggml_blck_size(type));
  const auto is_moderate = [](float value) { return std::abs(value) < 4; };
  for (std::size_t at = 0; at < ggml_nbytes(tensor); at += ggml_type_size(type)) {
    const std::span block(static_cast<std::uint8_t*>(tensor->data) + at, ggml_type_size(type));
    do {
      for (std::uint8_t& byte : block) byte = dice.between(0, 255);
      ggml_get_type_traits(type)->to_float(block.data(), values.data(), std::ssize(values));
    } while (!std::ranges::all_of(values, is_moderate) || std::ranges::max(values) < 0.05F);
  }
  return {tensor, values_of(*tensor)};
}

ggml_tensor* KernelRig::add_ids(std::initializer_list<std::int64_t> shape,
                                std::span<const std::int32_t> ids, ggml_type type) {
  ggml_tensor* const tensor = allocate(type, shape);
  if (type == GGML_TYPE_I32) {
    std::ranges::copy(ids, static_cast<std::int32_t*>(tensor->data));
  } else {
    std::ranges::copy(ids, static_cast<std::int64_t*>(tensor->data));
  }
  return tensor;
}

std::vector<float> KernelRig::values_of(const ggml_tensor& tensor) {
  std::vector<float> values(ggml_nelements(&tensor));
  if (tensor.type == GGML_TYPE_F32) {
    std::copy_n(static_cast<const float*>(tensor.data), values.size(), values.begin());
  } else {
    ggml_get_type_traits(tensor.type)->to_float(tensor.data, values.data(), std::ssize(values));
  }
  return values;
}

void KernelRig::allocate_graph(ggml_tensor* last) {
  schedule(last);
  buffers_.emplace_back(
      ggml_backend_alloc_ctx_tensors_from_buft(context(), ggml_backend_cpu_buffer_type()));
  for (ggml_tensor* node : nodes_of(*graph_)) {
    if (node->buffer == nullptr) node->buffer = node->view_src->buffer;
  }
  // All ones is NaN, which shows what is never written.
  if (last->view_src == nullptr) std::memset(last->data, 0xFF, ggml_nbytes(last));
}

void KernelRig::run_graph(int threads) {
  // The back end may be a plug-in, which starting llama.cpp loads.
  const LlamaGuard started;
  const ggml_backend_ptr backend(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
      ggml_backend_reg_by_name("CPU"), "ggml_backend_set_n_threads"))(backend.get(), threads);
  EXPECT_EQ(ggml_backend_graph_compute(backend.get(), graph_), GGML_STATUS_SUCCESS);
  ggml_graph_clear(graph_);
}

std::vector<float> KernelRig::compute(ggml_tensor* node, int threads,
                                      std::unique_ptr<kernels::GpuExperts> gpu,
                                      const kernels::SumHooks& hooks) {
  allocate_graph(node);
  kernels::Kernels kernels(kernels::packable_weights(*graph_));
  kernels.offload_experts(std::move(gpu));
  kernels.use_hooks(hooks);
  for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) kernels.adopt(*ggml_graph_node(graph_, i));
  EXPECT_EQ(node->op, GGML_OP_CUSTOM) << "the kernels left the node to ggml";
  run_graph(threads);
  return values_of(*node);
}

std::vector<float> KernelRig::compute_with_ggml(ggml_tensor* node) {
  allocate_graph(node);
  run_graph(1);
  return values_of(*node);
}

ggml_tensor* place_at(ggml_tensor* node, const ggml_tensor& memory, std::size_t offset) {
  EXPECT_EQ(
      ggml_backend_tensor_alloc(memory.buffer, node, static_cast<char*>(memory.data) + offset),
      GGML_STATUS_SUCCESS);
  return node;
}

std::vector<float> normal_values(Dice& dice, std::int64_t count) {
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) value = dice.normal();
  return values;
}

}  // namespace baton
