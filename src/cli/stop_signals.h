#pragma once

namespace baton::cli {

/// Waits for SIGINT or SIGTERM. Until it is called, and again after the first, they end the
/// process at once, which is safe: files are published whole, and workers notice.
void wait_for_stop_signal();

}  // namespace baton::cli
