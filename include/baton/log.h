#pragma once

namespace baton {

// The whole process has one log, on standard error. Any thread may add a line at any time, so an
// application that shares the stream should write each of its own lines in one piece.

enum class LogLevel { kDebug, kInfo, kWarning, kError };
enum class LogFormat { kText, kJson };

void set_log_level(LogLevel level);
void set_log_format(LogFormat format);

}  // namespace baton
