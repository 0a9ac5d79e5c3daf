#pragma once

#include <ggml.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kernels/gpu_experts.h"
#include "kernels/product.h"
#include "kernels/team.h"

namespace baton::kernels {

/// Computes MUL_MAT and MUL_MAT_ID nodes: divides one into tasks, and shares those out.
class Matmul {
 public:
  static bool supports(const ggml_tensor& node);

  /// Makes room for a node whose weights are packed. Not while a node is being computed.
  void reserve(const ggml_tensor& node);

  void use(std::unique_ptr<GpuExperts> gpu) { gpu_ = std::move(gpu); }

  /// Every member of the team calls this for the same node.
  void compute(const ggml_tensor& node, bool packed, const Member& member);

  static bool can_go_in_parts(const ggml_tensor& node);
  /// The fewest inputs that are multiplied nearly as fast as many.
  static std::size_t part_rows(const ggml_tensor& node);
  /// The same, with the same bits, in order of the inputs. After each part but the last, the leader
  /// tells how many inputs are done.
  void compute_in_parts(const ggml_tensor& node, bool packed, const Member& member,
                        const std::function<void(std::size_t)>& on_done);

 private:
  struct Task {
    Rows rows;
    bool in_panels = false;
    std::span<const Column> columns;
  };

  Column column(const ggml_tensor& node, std::size_t input, std::size_t output, bool packed);
  void gather_columns(const ggml_tensor& node, bool packed);
  void plan_tasks(const ggml_tensor& weights, bool packed, int threads);

  std::vector<InputBlock> rounded_;
  /// For each matrix of the weights (an expert, say), the inputs that it multiplies.
  std::vector<std::vector<Column>> columns_;
  std::vector<Task> tasks_;
  /// May be null.
  std::unique_ptr<GpuExperts> gpu_;
  bool is_on_gpu_ = false;
};

}  // namespace baton::kernels
