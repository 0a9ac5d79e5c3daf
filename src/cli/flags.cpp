#include "cli/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "base/types.h"

namespace baton::cli {
namespace {

[[noreturn]] void reject_value(std::string_view expected, std::string_view text) {
  fail(ErrorKind::kInvalidArgument, "must be {}, not '{:.100}'", expected, text);
}

std::optional<bool> parse_bool(const std::string& text) {
  constexpr std::array kYes = {"on", "true", "enabled", "yes", "1"};
  constexpr std::array kNo = {"off", "false", "disabled", "no", "0"};
  const std::string word = lower_case(trim(text));
  if (std::ranges::find(kYes, word) != kYes.end()) return true;
  if (std::ranges::find(kNo, word) != kNo.end()) return false;
  return std::nullopt;
}

std::chrono::milliseconds to_duration(const std::string& text) {
  const double seconds = to_number(text);
  if (seconds < 0 || seconds > 86400) reject_value("from 0 to 86400 seconds", text);
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

/// Exactly, in the largest unit that allows it.
std::string size_text(std::uint64_t bytes) {
  constexpr std::array kUnits = {"", "K", "M", "G"};
  std::size_t unit = 0;
  for (; unit + 1 < kUnits.size() && bytes % 1024 == 0; ++unit) bytes /= 1024;
  return fmt::format("{}{}", bytes, kUnits.at(unit));
}

std::string_view placeholder(ValueKind kind) {
  constexpr std::array kByKind = {"",       " N",    " N",   " TEXT", " PATH",
                                  " VALUE", " JSON", " A,B", " VALUE"};
  return kByKind.at(static_cast<std::size_t>(kind));
}

}  // namespace

int to_int(const std::string& text) {
  const std::optional<std::int64_t> value = parse_integer(trim(text));
  if (!value) reject_value("a whole number", text);
  if (!std::in_range<int>(*value)) reject_value("a whole number of 32 bits", text);
  return static_cast<int>(*value);
}

double to_number(const std::string& text) {
  const std::string digits(trim(text));
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (digits.empty() || *end != '\0' || !std::isfinite(value)) reject_value("a number", text);
  return value;
}

bool to_bool(const std::string& text) {
  const std::optional<bool> value = parse_bool(text);
  if (!value) reject_value("on or off", text);
  return *value;
}

std::optional<bool> to_bool_or_auto(const std::string& text) {
  const std::optional<bool> value = parse_bool(text);
  if (!value && text != "auto" && text != "-1") reject_value("on, off or auto", text);
  return value;
}

std::size_t to_choice(const std::string& text, std::span<const std::string> words) {
  const auto found = std::ranges::find(words, text);
  if (found == words.end()) {
    reject_value(
        fmt::format("{} or {}", fmt::join(words.first(words.size() - 1), ", "), words.back()),
        text);
  }
  return static_cast<std::size_t>(found - words.begin());
}

Flag& Flag::by_default(std::string text) {
  default_text = std::move(text);
  return *this;
}

Flag& Flag::require(std::function<bool()> holds, std::string problem) {
  store = [plain = std::move(store), holds = std::move(holds),
           problem = std::move(problem)](const std::string& text) {
    plain(text);
    if (!holds()) throw Error(ErrorKind::kInvalidArgument, problem);
  };
  return *this;
}

Flag& Flag::instead_of(std::string other) {
  rivalry = std::move(other);
  return by_default("");
}

Flag& Flag::hidden() {
  is_hidden = true;
  return *this;
}

Flag& Flag::secret() {
  is_secret = true;
  return *this;
}

Flag& Flag::positional() {
  is_positional = true;
  return *this;
}

Flag& Flags::add_with(std::string_view names, ValueKind kind, Flag::Store store, std::string help) {
  Flag flag{.kind = kind,
            .help = std::move(help),
            .store = std::move(store),
            .group = group_,
            .is_server_wide = scope_ != Scope::kModel,
            .is_stored_once = scope_ == Scope::kServerOnce};
  for (const std::string& entry : split_trimmed(names, ',')) {
    const bool is_negation = entry.starts_with('!');
    const std::string name = entry.substr(is_negation ? 1 : 0);
    if (find(name)) fail(ErrorKind::kInternal, "the flag {} is declared twice", name);
    (is_negation ? flag.negations : flag.names).push_back(name);
    if (flag.key.empty() && entry.starts_with("--")) flag.rivalry = flag.key = name.substr(2);
  }
  return flags_.emplace_back(std::move(flag));
}

Flag& Flags::add(std::string_view names, int& value, std::string help) {
  using Limits = std::numeric_limits<int>;
  return add(names, value, Limits::min(), Limits::max(), std::move(help));
}

Flag& Flags::add(std::string_view names, int& value, int low, int high, std::string help) {
  const auto store = [&value, low, high](const std::string& text) {
    value = to_int(text);
    if (value < low || value > high)
      reject_value(fmt::format("between {} and {}", low, high), text);
  };
  return add_with(names, ValueKind::kInteger, store, std::move(help))
      .by_default(std::to_string(value));
}

Flag& Flags::add(std::string_view names, double& value, std::string help) {
  const auto store = [&value](const std::string& text) { value = to_number(text); };
  return add_with(names, ValueKind::kNumber, store, std::move(help))
      .by_default(fmt::to_string(value));
}

Flag& Flags::add(std::string_view names, std::string& value, std::string help) {
  const auto store = [&value](const std::string& text) { value = text; };
  return add_with(names, ValueKind::kText, store, std::move(help)).by_default(value);
}

Flag& Flags::add(std::string_view names, std::filesystem::path& value, std::string help) {
  const auto store = [&value](const std::string& text) { value = text; };
  return add_with(names, ValueKind::kPath, store, std::move(help)).by_default(value.string());
}

Flag& Flags::add(std::string_view names, std::vector<int>& values, std::string help) {
  const auto store = [&values](const std::string& text) { values.push_back(to_int(text)); };
  return add_with(names, ValueKind::kList, store, std::move(help));
}

Flag& Flags::add(std::string_view names, std::vector<std::string>& values, std::string help) {
  const auto store = [&values](const std::string& text) { values.push_back(text); };
  return add_with(names, ValueKind::kList, store, std::move(help));
}

Flag& Flags::add(std::string_view names, std::vector<std::vector<double>>& values,
                 std::string help) {
  const auto store = [&values](const std::string& text) {
    std::ranges::transform(split_trimmed(text, ':'), std::back_inserter(values.emplace_back()),
                           to_number);
  };
  return add_with(names, ValueKind::kList, store, std::move(help));
}

Flag& Flags::add_bare(std::string_view names, bool& value, std::string help) {
  const auto store = [&value](const std::string& text) { value = to_bool(text); };
  return add_with(names, ValueKind::kBare, store, std::move(help))
      .by_default(value ? "true" : "false");
}

Flag& Flags::add_switch(std::string_view names, bool& value, std::string help) {
  const auto store = [&value](const std::string& text) { value = to_bool(text); };
  return add_with(names, ValueKind::kWord, store, std::move(help)).by_default(value ? "on" : "off");
}

Flag& Flags::add_size(std::string_view names, std::uint64_t& value, std::string help) {
  const auto store = [&value](const std::string& text) {
    const std::optional<std::uint64_t> bytes = parse_bytes(text);
    if (!bytes) reject_value("a size, such as 512M or 1.5GiB", text);
    value = *bytes;
  };
  return add_with(names, ValueKind::kWord, store, std::move(help))
      .by_default(value == 0 ? "" : size_text(value));
}

Flag& Flags::add_size_or_off(std::string_view names, std::uint64_t& value, std::string help) {
  Flag& flag = add_size(names, value, std::move(help));
  flag.store = [&value](const std::string& text) {
    // A settings file may have the boolean.
    const bool is_off = lower_case(text) == "off" || text == "false";
    const std::optional<std::uint64_t> bytes = is_off ? 0 : parse_bytes(text);
    if (!bytes) reject_value("a size, such as 512M or 1.5GiB, or off", text);
    value = *bytes;
  };
  return flag;
}

Flag& Flags::add_seconds(std::string_view names, std::chrono::milliseconds& value,
                         std::string help) {
  const auto store = [&value](const std::string& text) { value = to_duration(text); };
  return add_with(names, ValueKind::kNumber, store, std::move(help))
      .by_default(fmt::to_string(in_seconds(value)));
}

Flag& Flags::add_seconds(std::string_view names, std::optional<std::chrono::milliseconds>& value,
                         std::string help) {
  const auto store = [&value](const std::string& text) {
    const std::chrono::milliseconds duration = to_duration(text);
    value = duration.count() == 0 ? std::nullopt : std::optional(duration);
  };
  return add_with(names, ValueKind::kNumber, store, std::move(help));
}

std::optional<Flags::Match> Flags::find(std::string_view name) const {
  for (const Flag& flag : flags_) {
    if (std::ranges::find(flag.names, name) != flag.names.end()) return Match{&flag, false};
    if (std::ranges::find(flag.negations, name) != flag.negations.end()) return Match{&flag, true};
  }
  return std::nullopt;
}

void Flags::hide_all_but(const std::vector<std::string>& keys) {
  for (Flag& flag : flags_) flag.is_hidden = std::ranges::count(keys, flag.key) == 0;
}

std::string Flags::describe() const {
  std::vector<std::pair<std::string, std::string>> groups;
  for (const Flag& flag : flags_) {
    if (flag.is_hidden) continue;
    auto group = std::ranges::find(groups, flag.group, &decltype(groups)::value_type::first);
    if (group == groups.end()) group = groups.emplace(group, flag.group, "");
    std::string& text = group->second;
    std::vector<std::string> names = flag.names;
    names.insert(names.end(), flag.negations.begin(), flag.negations.end());
    text += fmt::format("  {}{}\n        {}", fmt::join(names, ", "), placeholder(flag.kind),
                        flag.help);
    if (!flag.default_text.empty() && flag.kind != ValueKind::kBare)
      text += fmt::format(" (default: {})", flag.default_text);
    text += '\n';
  }
  std::string all;
  for (const auto& [heading, text] : groups) all += fmt::format("\n{}:\n{}", heading, text);
  return all;
}

}  // namespace baton::cli
