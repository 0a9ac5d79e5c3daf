#include "kernels/gpu_experts.h"

#include <ggml-alloc.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/log.h"
#include "kernels/panels.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

/// As in llama.cpp. Fewer rows are a decoding step, which must not wait for a trial.
constexpr std::int64_t kLeastRows = 32;
/// The first run on a GPU also compiles its shaders.
constexpr int kTrials = 3;

}  // namespace

std::size_t GpuExperts::buffer_bytes(std::size_t largest_tensor) {
  return std::clamp<std::size_t>(2 * largest_tensor, 1 << 20, 128 << 20);
}

GpuExperts::GpuExperts(ggml_backend_dev_t device, std::size_t bytes, bool is_forced)
    : is_forced_(is_forced), bytes_(bytes), backend_(ggml_backend_dev_init(device, nullptr)) {
  if (!backend_) return;
  buffer_.reset(ggml_backend_alloc_buffer(backend_.get(), bytes));
  ggml_backend_buffer_type* const pinned = ggml_backend_dev_host_buffer_type(device);
  staging_.reset(ggml_backend_buft_alloc_buffer(
      pinned != nullptr ? pinned : ggml_backend_cpu_buffer_type(), bytes));
}

bool GpuExperts::begin(const ggml_tensor& node, std::span<const std::vector<Column>> columns) {
  const ggml_tensor& weights = *node.src[0];
  race_ = nullptr;
  if (has_failed_ || node.ne[2] < kLeastRows) return false;
  began_ = Clock::now();
  rows_ = static_cast<double>(node.ne[2]);
  race_ = &races_[{weights.type, ggml_nbytes(&weights),
                   static_cast<std::size_t>(std::bit_width(static_cast<std::size_t>(node.ne[2])))}];
  const auto& [runs, seconds] = *race_;
  const bool is_wanted = runs[1] < kTrials ? runs[1] < runs[0] : seconds[1] < seconds[0];
  is_on_gpu_ = (is_forced_ || is_wanted) && divide(weights, columns);
  return is_on_gpu_;
}

void GpuExperts::end() {
  if (race_ == nullptr) return;
  const std::size_t way = is_on_gpu_ ? 1 : 0;
  if (race_->runs.at(way) == kTrials) return;
  double& best = race_->seconds.at(way);
  best = std::min(best, in_seconds(Clock::now() - began_) / rows_);
  if (++race_->runs.at(way) < kTrials || !is_on_gpu_) return;
  log::write(log::Level::kDebug,
             fmt::format("for {} rows, experts in RAM take {:.2g} ms on the GPU{}", rows_,
                         1000 * best * rows_,
                         is_forced_ ? ""
                                    : fmt::format(", and {:.2g} ms on the CPU",
                                                  1000 * race_->seconds[0] * rows_)));
}

std::size_t GpuExperts::room_for(const ggml_tensor& tensor) const {
  return round_up(ggml_backend_buffer_get_alloc_size(buffer_.get(), &tensor),
                  ggml_backend_buffer_get_alignment(buffer_.get()));
}

std::uint8_t* GpuExperts::staged(const ggml_tensor& tensor) const {
  const auto base_of = [](const ggml_backend_buffer_ptr& buffer) {
    return static_cast<std::uint8_t*>(ggml_backend_buffer_get_base(buffer.get()));
  };
  return base_of(staging_) + (static_cast<std::uint8_t*>(tensor.data) - base_of(buffer_));
}

/// Makes the batches, and gives their tensors places in the buffer. False if it cannot be done.
bool GpuExperts::divide(const ggml_tensor& weights, std::span<const std::vector<Column>> columns) {
  const auto length = static_cast<std::size_t>(weights.ne[0]);
  const auto height = static_cast<std::size_t>(weights.ne[1]);
  // A piece's weights take at most half of the buffer, and its columns a quarter.
  const std::size_t most_rows = std::min(height, rows_in_panels(bytes_ / 2 / weights.nb[1]));
  const std::size_t most_columns = bytes_ / 4 / (sizeof(float) * (length + most_rows));
  if (most_rows == 0 || most_columns == 0) return false;
  columns = columns.first(static_cast<std::size_t>(weights.ne[2]));
  std::size_t pieces = 0;
  for (const std::vector<Column>& chosen : columns)
    pieces += divide_up(chosen.size(), most_columns) * divide_up(height, most_rows);
  tensors_.reset(ggml_init(
      {.mem_size = 3 * pieces * ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}));

  batches_.clear();
  ggml_tallocr places{};
  std::size_t left = 0;
  for (std::size_t expert = 0; expert < columns.size(); ++expert) {
    for (std::span<const Column> rest = columns[expert]; !rest.empty();) {
      const std::span<const Column> some = rest.first(std::min(rest.size(), most_columns));
      rest = rest.subspan(some.size());
      for (std::size_t row = 0; row < height; row += most_rows) {
        const auto rows = static_cast<std::int64_t>(std::min(most_rows, height - row));
        ggml_tensor* const product = ggml_mul_mat(
            tensors_.get(), ggml_new_tensor_2d(tensors_.get(), weights.type, weights.ne[0], rows),
            ggml_new_tensor_2d(tensors_.get(), GGML_TYPE_F32, weights.ne[0], std::ssize(some)));
        if (!ggml_backend_supports_op(backend_.get(), product)) return false;
        const std::size_t room =
            room_for(*product->src[0]) + room_for(*product->src[1]) + room_for(*product);
        if (room > left) {
          batches_.emplace_back();
          places = ggml_tallocr_new(buffer_.get());
          left = bytes_ - places.offset;
        }
        left -= room;
        for (ggml_tensor* tensor : {product->src[0], product->src[1], product})
          ggml_tallocr_alloc(&places, tensor);
        batches_.back().push_back({expert, row, some, product});
      }
    }
  }
  return true;
}

void GpuExperts::stage(const ggml_tensor& weights, bool packed, const Piece& piece) const {
  const ggml_tensor& matrix = *piece.product->src[0];
  const ggml_tensor& inputs = *piece.product->src[1];
  const auto* const rows =
      row_of<const std::uint8_t>(weights, (piece.expert * weights.ne[1]) + piece.first_row);
  const std::size_t in_panels = packed ? rows_in_panels(matrix.ne[1]) * matrix.nb[1] : 0;
  std::uint8_t* const out = staged(matrix);
  for (std::size_t at = 0; at < in_panels; at += kPanelRows * matrix.nb[1])
    unpack_panel(matrix.type, rows + at, matrix.nb[1], out + at);
  std::memcpy(out + in_panels, rows + in_panels, ggml_nbytes(&matrix) - in_panels);
  // CUDA reads a little past quantized weights, and needs zeros there.
  std::memset(out + ggml_nbytes(&matrix), 0, room_for(matrix) - ggml_nbytes(&matrix));
  for (std::size_t i = 0; i < piece.columns.size(); ++i)
    std::memcpy(staged(inputs) + (i * inputs.nb[1]), piece.columns[i].values, inputs.nb[1]);
}

void GpuExperts::run(const Batch& batch) noexcept try {
  const std::size_t nodes = 3 * batch.size();
  const ggml_context_ptr memory(ggml_init({.mem_size = ggml_graph_overhead_custom(nodes, false),
                                           .mem_buffer = nullptr,
                                           .no_alloc = true}));
  ggml_cgraph* const graph = ggml_new_graph_custom(memory.get(), nodes, false);
  for (const Piece& piece : batch) {
    // The zeros after the weights go too, which only a taller tensor may be given.
    ggml_tensor padded = *piece.product->src[0];
    const std::size_t bytes = room_for(padded);
    padded.ne[1] = static_cast<std::int64_t>(divide_up(bytes, padded.nb[1]));
    ggml_backend_tensor_set_async(backend_.get(), &padded, staged(padded), 0, bytes);
    ggml_tensor& inputs = *piece.product->src[1];
    ggml_backend_tensor_set_async(backend_.get(), &inputs, staged(inputs), 0, ggml_nbytes(&inputs));
    ggml_build_forward_expand(graph, piece.product);
  }
  if (ggml_backend_graph_compute(backend_.get(), graph) != GGML_STATUS_SUCCESS)
    throw std::runtime_error("it failed to compute");
  for (const Piece& piece : batch) {
    ggml_backend_tensor_get_async(backend_.get(), piece.product, staged(*piece.product), 0,
                                  ggml_nbytes(piece.product));
  }
  ggml_backend_synchronize(backend_.get());
} catch (const std::exception& error) {
  has_failed_ = true;
  log::write(log::Level::kWarning, error.what());
  log::write(log::Level::kWarning, "experts in RAM are multiplied on the CPU from now on");
}

bool GpuExperts::compute(const ggml_tensor& weights, bool packed, const Member& member) {
  for (const Batch& batch : batches_) {
    for (std::size_t i = member.claim(); i < batch.size(); i = member.claim())
      stage(weights, packed, batch[i]);
    member.meet();
    if (member.leads()) run(batch);
    member.meet();
    if (has_failed_) return false;
    for (std::size_t i = member.claim(); i < batch.size(); i = member.claim()) {
      const auto& [expert, first_row, columns, product] = batch[i];
      for (std::size_t column = 0; column < columns.size(); ++column) {
        std::memcpy(columns[column].out + first_row, staged(*product) + (column * product->nb[1]),
                    product->nb[1]);
      }
    }
    member.meet();
  }
  return true;
}

}  // namespace baton::kernels
