#pragma once

#include <ggml-cpp.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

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
  ggml_tensor* add_ids(std::initializer_list<std::int64_t> shape,
                       std::span<const std::int32_t> ids);

  /// Fails the test unless the kernels adopt `node`. The weights may be packed afterwards.
  std::vector<float> compute(ggml_tensor* node, int threads);

 private:
  ggml_tensor* allocate(ggml_type type, std::initializer_list<std::int64_t> shape);

  ggml_context_ptr context_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

std::vector<float> normal_values(Dice& dice, std::int64_t count);

}  // namespace baton
