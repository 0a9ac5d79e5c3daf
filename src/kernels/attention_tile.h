#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/tensors.h"

namespace baton::kernels {

/// A FLASH_ATTN_EXT node's own parameters, as ggml stores them.
struct AttentionParameters {
  float scale;
  /// ALiBi's largest bias, or 0.
  float max_bias;
  /// Scores are squashed to within this bound, unless it is 0.
  float soft_cap;
};

/// Queries that share one head of keys and values, and see much the same cells.
struct AttentionTile {
  static constexpr std::size_t kMaxQueries = 64;

  std::size_t stream = 0;
  /// Each of the tokens asks with each of the heads.
  std::size_t first_token = 0;
  std::size_t tokens = 0;
  std::size_t first_head = 0;
  std::size_t heads = 0;
  /// The order in which cells are added. It has all that the tokens see, and may have more.
  const std::vector<std::uint32_t>* cells = nullptr;
  /// For each token, whole words with a bit for each cell: whether it sees the cell, and whether
  /// its mask there is 0.
  const std::uint64_t* seen = nullptr;
  const std::uint64_t* clear = nullptr;
};

inline const std::uint16_t* mask_row(const ggml_tensor& node, std::size_t stream,
                                     std::size_t token) {
  const ggml_tensor& mask = *node.src[3];
  return row_at<const std::uint16_t>(mask, token, 0, stream % mask.ne[3]);
}

/// Sets a bit in `seen` for each F16 value of `mask` that is not minus infinity, and in `clear`
/// for each that is 0.
void scan_mask(std::span<const std::uint16_t> mask, std::uint64_t* seen, std::uint64_t* clear);

/// Computes the tile's part of the node's output. It reads no cell that the tile does not see.
void attend(const ggml_tensor& node, const AttentionParameters& parameters,
            const AttentionTile& tile);

}  // namespace baton::kernels
