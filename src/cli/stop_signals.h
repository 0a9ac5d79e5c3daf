#pragma once

namespace baton::cli {

enum class Stop { kDrain, kAtOnce };

/// Until `wait_for_stop_signal`, SIGTERM ends the process at once with status 0. That is safe:
/// files are published whole, and workers notice. A container's first process would else ignore it.
void exit_on_terminate();

/// Waits for SIGTERM or SIGHUP, which ask for a drain, or SIGINT. A further SIGTERM or SIGINT ends
/// the process.
Stop wait_for_stop_signal();

}  // namespace baton::cli
