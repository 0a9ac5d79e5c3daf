#pragma once

// Has a GPU multiply a prompt with experts that stay in RAM.
//
// ggml's scheduler does that by copying weights as they lie, which ours cannot be, since they are
// in panels. It would also copy those of other stages' layers. So the kernel does it itself: the
// team unpacks a bufferful of experts, and the GPU multiplies each with the rows that chose it.

#include <ggml-cpp.h>

#include <array>
#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "base/types.h"
#include "kernels/product.h"
#include "kernels/team.h"

namespace baton::kernels {

class GpuExperts {
 public:
  /// What it takes on the GPU, and again in RAM, for a model with such a largest tensor of experts.
  static std::size_t buffer_bytes(std::size_t largest_tensor);

  /// Unless it `is_forced`, it times both ways, since which is faster depends on the bus.
  GpuExperts(ggml_backend_dev_t device, std::size_t bytes, bool is_forced);

  /// False if the device could not give the memory.
  bool is_ready() const { return buffer_ && staging_; }

  /// The leader calls these two around each MUL_MAT_ID. `columns` has each expert's inputs, and
  /// must stay until `end`. True if the GPU is to compute the node.
  bool begin(const ggml_tensor& node, std::span<const std::vector<Column>> columns);
  void end();

  /// Every member calls this if `begin` said so. False if the GPU failed, and is given up.
  bool compute(const ggml_tensor& weights, bool packed, const Member& member);

 private:
  /// Some rows of one expert, times some of its inputs.
  struct Piece {
    std::size_t expert = 0;
    std::size_t first_row = 0;
    std::span<const Column> columns;
    ggml_tensor* product = nullptr;
  };
  /// What fits the buffer at once.
  using Batch = std::vector<Piece>;

  /// For the CPU and the GPU: how often each has been timed on such nodes, and its best for a row.
  struct Race {
    std::array<int, 2> runs{};
    std::array<double, 2> seconds{1e9, 1e9};
  };

  bool divide(const ggml_tensor& weights, std::span<const std::vector<Column>> columns);
  std::size_t room_for(const ggml_tensor& tensor) const;
  std::uint8_t* staged(const ggml_tensor& tensor) const;
  void stage(const ggml_tensor& weights, bool packed, const Piece& piece) const;
  void run(const Batch& batch) noexcept;

  const bool is_forced_;
  const std::size_t bytes_;
  ggml_backend_ptr backend_;
  ggml_backend_buffer_ptr buffer_;
  /// Mirrors `buffer_`, in memory that the device reads fast if it has such.
  ggml_backend_buffer_ptr staging_;
  bool has_failed_ = false;
  /// By the weights' type and size, and the bit width of the number of rows.
  std::map<std::array<std::size_t, 3>, Race> races_;

  // Of the node in hand.
  ggml_context_ptr tensors_;
  std::vector<Batch> batches_;
  Race* race_ = nullptr;
  bool is_on_gpu_ = false;
  double rows_ = 0;
  Clock::time_point began_;
};

}  // namespace baton::kernels
