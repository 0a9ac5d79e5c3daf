#pragma once

namespace baton {

// The whole process has one log, on standard error.

enum class LogLevel { kDebug, kInfo, kWarning, kError };
enum class LogFormat { kText, kJson };

void set_log_level(LogLevel level);
void set_log_format(LogFormat format);

}  // namespace baton
