#include "kernels/bit_map.h"

#include <ggml.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace baton::kernels {

BitMap::BitMap(std::size_t bytes, const std::function<std::uint64_t(std::uint64_t)>& definition)
    : tables_(bytes) {
  for (std::size_t byte = 0; byte < bytes; ++byte) {
    for (std::uint64_t value = 0; value < 256; ++value)
      tables_[byte][value] = definition(value << (8 * byte));
  }
}

std::uint64_t BitMap::map(std::uint64_t bits) const {
  std::uint64_t result = 0;
  for (const auto& table : tables_) result ^= table[std::exchange(bits, bits >> 8) & 255];
  return result;
}

BitMap BitMap::inverse() const {
  // Gauss-Jordan elimination on pairs of a result and its source, until result i is bit i alone.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> pairs;
  pairs.reserve(8 * tables_.size());
  for (std::size_t i = 0; i < 8 * tables_.size(); ++i)
    pairs.emplace_back(map(1ULL << i), 1ULL << i);
  for (auto own = pairs.begin(); own != pairs.end(); ++own) {
    const auto has_bit = [&](const auto& pair) {
      return (pair.first >> (own - pairs.begin()) & 1) != 0;
    };
    const auto pivot = std::find_if(own, pairs.end(), has_bit);
    GGML_ASSERT(pivot != pairs.end());
    std::iter_swap(own, pivot);
    for (auto& other : pairs) {
      if (&other != &*own && has_bit(other))
        other = {other.first ^ own->first, other.second ^ own->second};
    }
  }
  return {tables_.size(), [&](std::uint64_t bits) {
            std::uint64_t source = 0;
            for (std::size_t i = 0; i < pairs.size(); ++i)
              source ^= (bits >> i & 1) * pairs[i].second;
            return source;
          }};
}

void BitMap::apply(std::uint8_t* bytes, std::size_t count) const {
  const auto apply_as = [&]<typename Bits>(Bits bits) {
    for (std::size_t at = 0; at + sizeof bits <= count; at += sizeof bits) {
      std::memcpy(&bits, bytes + at, sizeof bits);
      bits = static_cast<Bits>(map(bits));
      std::memcpy(bytes + at, &bits, sizeof bits);
    }
  };
  tables_.size() == 4 ? apply_as(std::uint32_t{}) : apply_as(std::uint64_t{});
}

}  // namespace baton::kernels
