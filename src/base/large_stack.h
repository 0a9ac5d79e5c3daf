#pragma once

#include <cstddef>
#include <functional>

namespace baton {

/// Runs `work` on a thread with a stack of this size, waits for it, and passes on what it throws.
void run_on_large_stack(std::size_t bytes, std::function<void()> work);

}  // namespace baton
