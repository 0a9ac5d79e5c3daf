#include "base/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/text.h"

namespace baton::log {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S %^%l%$ %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})";

struct State {
  State() { logger.set_pattern(kTextPattern); }

  spdlog::logger logger{"baton", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  std::mutex mutex;
  bool is_json = false;
  bool is_clogged = false;
  std::atomic<std::uint64_t> dropped = 0;
};

State& state() {
  // Never destroyed: llama.cpp logs from its own static destructors.
  static auto* const instance = new State;
  return *instance;
}

spdlog::level::level_enum translate(Level level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

std::string spell(std::string_view text, bool is_json) {
  if (!is_json) return printable(text);
  std::string quoted = "\"";
  for (const char c : printable(text))
    quoted.append(c == '"' || c == '\\' ? 1 : 0, '\\').push_back(c);
  return quoted + '"';
}

std::string spell(std::int64_t number, bool /*is_json*/) { return std::to_string(number); }

std::string spell(double number, bool /*is_json*/) { return fmt::format("{:.4f}", number); }

/// A pipe that nobody empties would otherwise stop every thread that logs.
bool has_room(bool& is_clogged) {
  constexpr int kPatienceMs = 200;
  pollfd output{STDERR_FILENO, POLLOUT, 0};
  is_clogged = ::poll(&output, 1, is_clogged ? 0 : kPatienceMs) == 0;
  return !is_clogged;
}

}  // namespace

std::uint64_t lines_dropped() { return state().dropped; }

void write(Level level, std::string_view message, std::span<const Field> fields) {
  State& log = state();
  if (!log.logger.should_log(translate(level))) return;
  const std::scoped_lock lock(log.mutex);
  if (!has_room(log.is_clogged)) {
    ++log.dropped;
    return;
  }
  std::string line = (log.is_json ? R"("message":)" : "") + spell(message, log.is_json);
  for (const Field& field : fields) {
    line += log.is_json ? fmt::format(R"(,"{}":)", field.name) : fmt::format(" {}=", field.name);
    line += std::visit([&](auto value) { return spell(value, log.is_json); }, field.value);
  }
  log.logger.log(translate(level), line);
}

}  // namespace baton::log

namespace baton {

void set_log_level(LogLevel level) { log::state().logger.set_level(log::translate(level)); }

void set_log_format(LogFormat format) {
  log::State& state = log::state();
  const std::scoped_lock lock(state.mutex);
  state.is_json = format == LogFormat::kJson;
  state.logger.set_pattern(
      state.is_json ? log::kJsonPattern : log::kTextPattern,
      state.is_json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local);
}

}  // namespace baton
