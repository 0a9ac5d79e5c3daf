#pragma once

#include <CLI/CLI.hpp>
#include <cctype>
#include <chrono>
#include <cmath>
#include <functional>
#include <string>

#include "base/log.h"
#include "base/text.h"

namespace baton::cli {

/// Adds flags to a command, each with the variable that its long name implies.
class Flags {
 public:
  explicit Flags(CLI::App& command) : command_(command) {}

  template <typename Value>
  CLI::Option* add(const std::string& names, Value& value, const std::string& help) {
    return finish(command_.add_option(names, value, help)->capture_default_str());
  }

  template <typename Value, typename Store>
  CLI::Option* add_with(const std::string& names, const Store& store, const std::string& help) {
    CLI::Option* const option = command_.add_option(names)->description(help);
    return finish(option->type_name(std::is_arithmetic_v<Value> ? "NUMBER" : "TEXT")
                      ->each([store](const std::string& text) {
                        Value value{};
                        if (!CLI::detail::lexical_cast(text, value))
                          throw CLI::ValidationError(text + " is not a number");
                        store(value);
                      }));
  }

  template <typename Duration>
  CLI::Option* add_seconds(const std::string& names, Duration& value, const std::string& help) {
    const auto store = [&value](double seconds) {
      if (std::isnan(seconds) || seconds < 0 || seconds > 86400)
        throw CLI::ValidationError("must be from 0 to 86400 seconds");
      value = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
    };
    return add_with<double>(names, store, help)->type_name("SECONDS");
  }

  CLI::Option* add_switch(const std::string& names, bool& value, const std::string& help) {
    return add_with<std::string>(
               names, [&value](const std::string& word) { value = word == "on"; }, help)
        ->check(CLI::IsMember({"on", "off"}))
        ->default_str(value ? "on" : "off");
  }

  CLI::Option* add_size(const std::string& names, std::uint64_t& value, const std::string& help) {
    const auto store = [&value](const std::string& text) {
      const std::optional<std::uint64_t> bytes = parse_bytes(text);
      if (!bytes) throw CLI::ValidationError("must be a size, such as 512M or 1.5GiB");
      value = *bytes;
    };
    CLI::Option* const option = add_with<std::string>(names, store, help)->type_name("SIZE");
    return value == 0 ? option : option->default_str(format_bytes(value));
  }

  void add_flag(const std::string& names, const std::function<void()>& set,
                const std::string& help) {
    finish(command_.add_flag_callback(names, set, help));
  }

  void add_verbose() {
    add_flag(
        "-v,--verbose", [] { log::set_level(log::Level::kDebug); }, "Log llama.cpp's messages too");
  }

 private:
  static CLI::Option* finish(CLI::Option* option) {
    std::string variable = "BATON_" + option->get_lnames().front();
    for (char& c : variable) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
    // As in llama-server, the last of a repeated flag counts.
    if (option->get_items_expected_max() == 1) option->take_last();
    return option->envname(variable);
  }

  CLI::App& command_;
};

}  // namespace baton::cli
