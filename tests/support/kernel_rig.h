#pragma once

#include <ggml-cpp.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "kernels/gpu_experts.h"
#include "kernels/kernels.h"
#include "support/testing.h"

namespace baton {

/// Runs a test once for each instruction set that this CPU has.
class EveryTarget : public testing::TestWithParam<std::int64_t> {
 public:
  static std::vector<std::int64_t> targets();
  static std::string name(const testing::TestParamInfo<std::int64_t>& target);

 protected:
  void SetUp() override;
  void TearDown() override;

  /// Whether `compute` gives `actual`, bit for bit, on this CPU's best instruction set. One that
  /// cannot fuse a product with a sum need not.
  static testing::AssertionResult is_as_on_best_target(
      const std::vector<float>& actual, const std::function<std::vector<float>()>& compute);
};

/// Holds tensors as a model does, and computes a node with the kernels as a stage would.
class KernelRig {
 public:
  struct Filled {
    ggml_tensor* tensor;
    /// What the tensor really holds after rounding, according to ggml.
    std::vector<float> values;
  };

  KernelRig();

  ggml_context* context() const { return context_.get(); }
  Filled add(ggml_type type, std::initializer_list<std::int64_t> shape,
             std::span<const float> values);
  /// Any bits that make values of a moderate size, so that a quantized type shows all that it can.
  Filled add_random(ggml_type type, std::initializer_list<std::int64_t> shape, Dice& dice);
  ggml_tensor* add_ids(std::initializer_list<std::int64_t> shape, std::span<const std::int32_t> ids,
                       ggml_type type = GGML_TYPE_I32);

  /// Has the node computed before the one that is given to `compute`.
  void schedule(ggml_tensor* node) { ggml_build_forward_expand(graph_, node); }

  /// Fails the test unless the kernels adopt `node`. The weights may be packed afterwards.
  std::vector<float> compute(ggml_tensor* node, int threads,
                             std::unique_ptr<kernels::GpuExperts> gpu = nullptr,
                             const kernels::SumHooks& hooks = {});
  std::vector<float> compute_with_ggml(ggml_tensor* node);

  /// What a contiguous tensor holds now.
  static std::vector<float> values_of(const ggml_tensor& tensor);

 private:
  ggml_tensor* allocate(ggml_type type, std::initializer_list<std::int64_t> shape);
  void allocate_graph(ggml_tensor* last);
  void run_graph(int threads);

  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

/// Puts a node into another tensor's memory, as ggml does with memory that is no longer needed.
ggml_tensor* place_at(ggml_tensor* node, const ggml_tensor& memory, std::size_t offset);

std::vector<float> normal_values(Dice& dice, std::int64_t count);

}  // namespace baton
