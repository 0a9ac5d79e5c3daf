#pragma once

#include <ggml.h>

#include <cstddef>
#include <map>
#include <span>
#include <vector>

namespace baton {

/// Decoding waits for memory, so a member that must wait for the network brings the weights that
/// it needs next into the processor's cache meanwhile.
class ReadAhead {
 public:
  /// `nodes` are a new graph's, in the order in which they run, before any has been adopted.
  void prepare(std::span<ggml_tensor* const> nodes);
  /// The member has computed this sum, and so needs no weight before it.
  void pass(const ggml_tensor& sum);
  /// The graph has ended. The next is likely to read the same weights.
  void rewind();
  /// The next bytes to read, a few microseconds' worth. None once it is far enough ahead.
  std::span<const char> next();
  /// Reads those. False if there are none.
  bool read();

 private:
  struct Weight {
    const char* data;
    /// Its places among the bytes of all the weights.
    std::size_t begin;
    std::size_t end;
  };

  std::vector<Weight> weights_;
  std::map<const ggml_tensor*, std::size_t> after_sum_;
  /// How far the member has computed, and how far this has read.
  std::size_t computed_ = 0;
  std::size_t read_ = 0;
};

}  // namespace baton
