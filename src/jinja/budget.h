#pragma once

// What one parse or one render may use. The account is the thread's, so that every string and list
// charges it without being handed anything.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace baton::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxStackBytes = std::size_t{256} << 10;
/// Of any string, and so of the output.
inline constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;
inline constexpr std::size_t kMaxItems = 4'000'000;
inline constexpr std::int64_t kMaxMemoryBytes = std::int64_t{1} << 30;
/// As in jinja2's sandbox.
inline constexpr std::int64_t kMaxRange = 100'000;

/// A step is about one node of the tree. Some templates are quadratic in the number of messages, so
/// a larger input earns more.
inline constexpr std::int64_t kBaseSteps = 50'000'000;
inline constexpr std::int64_t kStepsPerInputValue = 20'000;
inline constexpr std::int64_t kStepsPerInputByte = 8;
inline constexpr std::int64_t kMaxSteps = 600'000'000;

struct Budget {
  std::int64_t steps_granted = 0;
  std::int64_t steps_taken = 0;
  std::int64_t memory_bytes = 0;
  std::uintptr_t stack_floor = 0;
  /// The step at which to look at the grant and at `is_cancelled` again. That may be null.
  std::int64_t next_check = 0;
  const std::function<bool()>* is_cancelled = nullptr;
};

inline constinit thread_local Budget thread_budget;

/// Throws `kInvalidArgument`. The parser and the evaluator add the line.
template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::kInvalidArgument, format, std::forward<Args>(args)...);
}

/// Opens the thread's account, measuring the stack from here.
void reset_budget(const std::function<bool()>* is_cancelled = nullptr);
void grant(std::int64_t steps);

/// Throws if the steps have run out, or with `kUnavailable` if the render is cancelled.
void check_steps();
[[noreturn]] void out_of_stack();
void charge_memory(std::size_t bytes);
void check_item_count(std::size_t count);

inline void spend(std::size_t steps) {
  thread_budget.steps_taken += static_cast<std::int64_t>(steps);
  if (thread_budget.steps_taken > thread_budget.next_check) check_steps();
}

/// For bytes that are copied or compared in bulk.
inline void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 64); }

/// Every recursion calls this. It measures bytes, since the size of a frame is the compiler's
/// choice.
inline void check_depth() {
  if (reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) < thread_budget.stack_floor)
    out_of_stack();
}

/// An allocator that charges the account.
template <typename T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <typename Other>
  Metered(const Metered<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    charge_memory(bytes(count));
    return std::allocator<T>().allocate(count);
  }

  void deallocate(T* memory, std::size_t count) {
    thread_budget.memory_bytes -= static_cast<std::int64_t>(bytes(count));
    std::allocator<T>().deallocate(memory, count);
  }

  bool operator==(const Metered&) const = default;

 private:
  /// With what malloc adds.
  static std::size_t bytes(std::size_t count) {
    return count * sizeof(T) + 16;  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
  }
};

template <typename T>
using Vector = std::vector<T, Metered<T>>;

}  // namespace baton::jinja
