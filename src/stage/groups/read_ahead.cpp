#include "stage/groups/read_ahead.h"

#include <algorithm>
#include <utility>

#include "kernels/tensors.h"
#include "stage/tensor_roles.h"

namespace baton {

void ReadAhead::prepare(std::span<ggml_tensor* const> nodes) {
  *this = {};
  std::size_t bytes = 0;
  for (const ggml_tensor* node : nodes) {
    const ggml_tensor* const matrix = node->src[0];
    if (node->op == GGML_OP_MUL_MAT && is_computed(*node) && kernels::is_weight(*matrix) &&
        matrix->op == GGML_OP_NONE) {
      weights_.push_back(
          {static_cast<const char*>(matrix->data), bytes, bytes + ggml_nbytes(matrix)});
      bytes = weights_.back().end;
    }
    if ((node->flags & kSummed) != 0) after_sum_[node] = bytes;
  }
}

void ReadAhead::pass(const ggml_tensor& sum) {
  computed_ = after_sum_.at(&sum);
  read_ = std::max(read_, computed_);
}

void ReadAhead::rewind() { computed_ = read_ = 0; }

std::span<const char> ReadAhead::next() {
  // A wait on a cable is over before more has been read.
  constexpr std::size_t kMostBytes = 12 << 20;
  constexpr std::size_t kBytesAtOnce = 64 << 10;
  const auto weight = std::ranges::upper_bound(weights_, read_, {}, &Weight::end);
  if (weight == weights_.end() || read_ >= computed_ + kMostBytes) return {};
  const std::size_t begin = std::exchange(read_, std::min(weight->end, read_ + kBytesAtOnce));
  return {weight->data + (begin - weight->begin), read_ - begin};
}

bool ReadAhead::read() {
  constexpr std::size_t kLineBytes = 64;
  constexpr std::size_t kLeadBytes = 8 << 10;
  const std::span<const char> bytes = next();
  if (bytes.empty()) return false;
  // The lead may reach past these bytes, but not past their weight.
  const std::size_t left =
      bytes.size() + std::ranges::lower_bound(weights_, read_, {}, &Weight::end)->end - read_;
  // A prefetch alone would be dropped when many are waiting.
  for (std::size_t at = 0; at < bytes.size(); at += kLineBytes) {
    if (at + kLeadBytes < left) __builtin_prefetch(bytes.data() + at + kLeadBytes, 0, 2);
    static_cast<void>(char{static_cast<const volatile char&>(bytes[at])});
  }
  return true;
}

}  // namespace baton
