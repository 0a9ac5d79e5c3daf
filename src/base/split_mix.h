#pragma once

#include <cstdint>

namespace baton {

/// SplitMix64 adds this to its state for each number, and gives the state's `split_mix`.
inline constexpr std::uint64_t kSplitMixStep = 0x9E3779B97F4A7C15U;

constexpr std::uint64_t split_mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

}  // namespace baton
