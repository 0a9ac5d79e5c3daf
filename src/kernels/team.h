#pragma once

#include <ggml.h>
#include <hwy/cache_control.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace baton::kernels {

/// What the threads of ggml's pool share while they compute one node.
struct Team {
  alignas(64) std::atomic<int> arrived{0};
  std::atomic<unsigned> round{0};
  alignas(64) std::atomic<std::size_t> next_task{0};
};

/// One of those threads.
struct Member {
  Team& team;
  int index;
  int count;

  bool leads() const { return index == 0; }

  /// Waits for all the others, and starts the numbering of tasks again.
  void meet() const {
    const unsigned round = team.round.load(std::memory_order_acquire);
    if (team.arrived.fetch_add(1, std::memory_order_acq_rel) == count - 1) {
      team.arrived.store(0, std::memory_order_relaxed);
      team.next_task.store(0, std::memory_order_relaxed);
      team.round.store(round + 1, std::memory_order_release);
      return;
    }
    for (int spins = 0; team.round.load(std::memory_order_acquire) == round; ++spins) {
      // With more threads than cores, the one that is awaited may need this core.
      spins < 1000 ? hwy::Pause() : std::this_thread::yield();
    }
  }

  /// A task number that no other thread gets. Only after `meet`.
  std::size_t claim() const { return team.next_task.fetch_add(1, std::memory_order_relaxed); }

  /// This thread's even share of `total` items is [share_begin, share_end).
  std::size_t share_begin(std::size_t total) const { return total * index / count; }
  std::size_t share_end(std::size_t total) const { return total * (index + 1) / count; }
};

/// Computes a node. Every member of the team calls it.
using Kernel = std::function<void(const ggml_tensor& node, const Member& member)>;
using NodeKernels = std::vector<std::pair<ggml_tensor*, Kernel>>;

/// For a node whose work another has done.
inline void do_nothing(const ggml_tensor& /*node*/, const Member& /*member*/) {}

}  // namespace baton::kernels
