#pragma once

#include <ggml.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/attention_tile.h"
#include "kernels/team.h"

namespace baton::kernels {

/// Computes FLASH_ATTN_EXT nodes: groups the tokens into tiles by the cells that they see, so
/// that other sequences' cells cost one bit each, and shares the tiles out.
class Attention {
 public:
  static bool supports(const ggml_tensor& node);

  /// Makes room for a node. Not while a node is being computed.
  void reserve(const ggml_tensor& node);

  /// Every member of the team calls this for the same node.
  void compute(const ggml_tensor& node, const AttentionParameters& parameters,
               const Member& member);

 private:
  void plan_tiles(const ggml_tensor& node);

  /// A row of bits for each token, as in `AttentionTile`. A tile's are merged into its first.
  std::vector<std::uint64_t> seen_;
  std::vector<std::uint64_t> clear_;
  std::vector<AttentionTile> tiles_;
};

}  // namespace baton::kernels
