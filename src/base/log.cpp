#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#include <memory>

#include "base/text.h"

namespace baton::log {
namespace {

spdlog::logger& logger() {
  // Never destroyed: llama.cpp logs from its own static destructors.
  static spdlog::logger* const instance = [] {
    auto* made =
        new spdlog::logger("baton", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%H:%M:%S %^%l%$ %v");
    return made;
  }();
  return *instance;
}

spdlog::level::level_enum translate(Level level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

}  // namespace

void set_level(Level level) { logger().set_level(translate(level)); }

void write(Level level, std::string_view message) {
  if (logger().should_log(translate(level))) logger().log(translate(level), printable(message));
}

}  // namespace baton::log
