#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

namespace baton {

using Clock = std::chrono::steady_clock;

inline double in_seconds(std::chrono::duration<double> time) { return time.count(); }

/// Names one sequence in every stage's KV cache.
enum class SequenceId : std::int32_t {};
/// A token's place in its sequence, from 0.
enum class Position : std::int32_t {};
/// Names a request inside the engine. Later requests have larger ids.
enum class RequestId : std::uint64_t {};

template <typename Strong>
constexpr std::underlying_type_t<Strong> raw(Strong value) {
  return static_cast<std::underlying_type_t<Strong>>(value);
}

/// The layers [begin, end).
struct LayerRange {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool contains(int layer) const { return begin <= layer && layer < end; }
  bool operator==(const LayerRange&) const = default;
};

/// `count` items in a row, from the one at `begin` on.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t count = 0;

  bool operator==(const Extent&) const = default;
};

inline std::int64_t total_of(std::span<const Extent> runs) {
  std::int64_t total = 0;
  for (const Extent& run : runs) total += run.count;
  return total;
}

/// `a / b`, rounded up.
template <typename Integer>
constexpr Integer divide_up(Integer a, std::type_identity_t<Integer> b) {
  return (a + b - 1) / b;
}

/// The first multiple of `b` that is not below `a`.
template <typename Integer>
constexpr Integer round_up(Integer a, std::type_identity_t<Integer> b) {
  return divide_up(a, b) * b;
}

/// The value of an optional that an invariant says is there. If it is not, one request fails.
template <typename Optional>
auto& present(Optional& optional) {
  if (!optional) throw std::bad_optional_access();
  return *optional;
}

}  // namespace baton
