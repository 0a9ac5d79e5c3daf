#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace baton::kernels {

/// A one-to-one map of the bits in 4 or 8 bytes, in which each bit of the result is the XOR of
/// some of the given ones. Tables make it quick, however slow its definition is.
class BitMap {
 public:
  BitMap(std::size_t bytes, const std::function<std::uint64_t(std::uint64_t)>& definition);

  BitMap inverse() const;

  /// Maps each whole 4 or 8 of `count` bytes in place.
  void apply(std::uint8_t* bytes, std::size_t count) const;

 private:
  std::uint64_t map(std::uint64_t bits) const;

  /// For each byte, what each of its values contributes.
  std::vector<std::array<std::uint64_t, 256>> tables_;
};

}  // namespace baton::kernels
