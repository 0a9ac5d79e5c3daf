#pragma once

#include <ggml.h>

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/attention_tile.h"
#include "kernels/cell_order.h"
#include "kernels/team.h"

namespace baton::kernels {

/// Computes FLASH_ATTN_EXT nodes. It groups the tokens by the cells that they see, so that other
/// sequences' cells cost one bit each, divides the groups into tiles, and shares those out.
class Attention {
 public:
  static bool supports(const ggml_tensor& node);

  /// Makes room for a node. Not while a node is being computed.
  void reserve(const ggml_tensor& node);

  /// Until this is called again, a mask keeps its values, and layers share what is learnt from it.
  void start_graph();

  /// To be told of every write to a cache.
  CellOrder& cell_order() { return cell_order_; }

  /// Every member of the team calls this for the same node.
  void compute(const ggml_tensor& node, const AttentionParameters& parameters,
               const Member& member);

 private:
  /// Neighbouring tokens of one stream that see much the same cells.
  struct Group {
    /// Counted through all streams.
    std::size_t first_token = 0;
    std::size_t tokens = 0;
    /// All that any of them sees, oldest first.
    std::vector<std::uint32_t> cells;
  };

  /// What a mask says.
  struct Plan {
    const ggml_tensor* mask = nullptr;
    /// A row of bits for each token, as in `AttentionTile`.
    std::vector<std::uint64_t> seen;
    std::vector<std::uint64_t> clear;
    std::vector<Group> groups;
  };

  void make_plan(const ggml_tensor& node, const Member& member);
  void group_tokens(const ggml_tensor& node);
  void list_cells(const ggml_tensor& node, Group& group) const;
  void plan_tiles(const ggml_tensor& node, std::size_t threads);

  CellOrder cell_order_;
  /// The present node's is first. Layers with a sliding window alternate with those without.
  std::array<Plan, 2> plans_;
  bool shares_plans_ = false;
  bool has_plan_ = false;
  std::vector<AttentionTile> tiles_;
};

}  // namespace baton::kernels
