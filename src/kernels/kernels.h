#pragma once

#include <ggml.h>

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "kernels/cell_order.h"

namespace baton::kernels {

class GpuExperts;

/// Lets a prompt's rows travel between the members of a group while others are computed.
struct SumHooks {
  /// For the node's first so many rows. It is called on the thread that runs the graph.
  using OnRows = std::function<void(const ggml_tensor& node, std::size_t rows)>;

  /// Marks the nodes whose rows the members add up. The kernels clear it where they will call
  /// `needed`, which leaves the caller nothing to do at that node.
  int flag = 0;
  /// Marks the nodes that the caller reads, and so must add up by itself.
  int read_flag = 0;
  OnRows made;
  OnRows needed;
};

/// The instruction set that the kernels use on this CPU, such as "AVX2".
std::string target_name();

/// The weights that `graph` uses only in ways that the kernels can serve from panels.
std::set<std::string> packable_weights(ggml_cgraph& graph);

/// Takes the hot operations of one context's graphs over from ggml's CPU back end. An adopted
/// node becomes a custom op, so it runs in ggml's thread pool and survives the graph's reuse.
class Kernels {
 public:
  /// Weights named in `packable` are rearranged in place when they are first seen, and from then
  /// on only this object can read them.
  explicit Kernels(std::set<std::string> packable);
  ~Kernels();

  /// Adopts an allocated node if it runs on the CPU and there is a kernel for it. Each time
  /// that a graph is run, call it for every node in turn, before the node is computed. Throws if a
  /// packed weight would reach ggml.
  void adopt(ggml_tensor& node);

  void use_hooks(SumHooks hooks);

  /// Null leaves all experts in RAM to the CPU.
  void offload_experts(std::unique_ptr<GpuExperts> gpu);

  /// Must hear, between graphs, of each sequence that libllama copies, and of the cells that are
  /// taken without being computed.
  CellOrder& cell_order();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::kernels
