#include "cli/config_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cli/toml.h"

namespace baton::cli {
namespace {

constexpr std::int64_t kConfigVersion = 1;

constexpr std::string_view kBackslashAdvice =
    "a backslash in double quotes begins an escape, so use single quotes or forward slashes";
constexpr std::string_view kQuoteAdvice = "replace the curly quotes with straight ones";

/// What editors and habits leave in a line that is not TOML.
constexpr auto kSyntaxAdvice = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"\u201C", kQuoteAdvice},
     {"\u201D", kQuoteAdvice},
     {"\u2018", kQuoteAdvice},
     {"\u2019", kQuoteAdvice},
     {"\u00A0", "replace the no-break space with a plain one"},
     {"```", "remove the Markdown fence"},
     {"\u2212", "replace the minus sign with a hyphen"},
     {"\u2013", "replace the dash with a hyphen"},
     {"\\", kBackslashAdvice}});

toml::table parse_toml(const std::string& path) {
  const std::string text = read_edited_text(path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const std::size_t number = std::max<std::size_t>(error.source().begin.line, 1);
    const std::vector<std::string> lines = split_trimmed(text, '\n');
    const std::string& line = lines[std::min(number, lines.size()) - 1];
    const auto* const advice = std::ranges::find_if(kSyntaxAdvice, [&](const auto& sign) {
      return line.find(sign.first) != std::string::npos;
    });
    fail(ErrorKind::kInvalidArgument, "{}, line {}: {}; {}", path, number, error.description(),
         advice != kSyntaxAdvice.end() ? advice->second
                                       : "write each key once, as key = 1 or key = \"text\"");
  }
}

/// The value as a flag would have it, if its type suits the setting.
std::optional<std::string> node_text(const toml::node& node, ValueKind kind) {
  using enum ValueKind;
  const auto is_among = [kind](auto... kinds) { return ((kind == kinds) || ...); };
  if (const auto* text = node.as_string(); text != nullptr && !is_among(kBare, kInteger, kNumber))
    return text->get();
  if (const auto* whole = node.as_integer();
      whole != nullptr && is_among(kInteger, kNumber, kWord, kList, kAnything)) {
    return std::to_string(whole->get());
  }
  if (const auto* real = node.as_floating_point();
      real != nullptr && is_among(kNumber, kList, kAnything))
    return fmt::to_string(real->get());
  if (const auto* truth = node.as_boolean(); truth != nullptr && is_among(kBare, kWord, kAnything))
    return truth->get() ? "true" : "false";
  if (!node.is_table() || kind != kJson) return std::nullopt;
  std::ostringstream json;
  json << toml::json_formatter(node);
  return json.str();
}

Given read_node(const Flags::Match& match, const toml::node& node, const std::string& origin) {
  constexpr std::array kExpected = {"true or false",    "a whole number",
                                    "a number",         "text in quotes",
                                    "a path in quotes", "text or a whole number",
                                    "a table",          "a list of text or of whole numbers",
                                    "one value"};
  const ValueKind kind = match.flag->kind;
  const auto read_one = [&](const toml::node& item) {
    const std::optional<std::string> text = node_text(item, kind);
    if (!text) {
      std::ostringstream type;
      type << item.type();
      fail(ErrorKind::kInvalidArgument, "{} must be {}, but its type is {}", origin,
           kExpected.at(static_cast<std::size_t>(kind)), type.str());
    }
    // "models\new" is valid TOML.
    if (kind == ValueKind::kPath && printable(*text) != *text)
      fail(ErrorKind::kInvalidArgument, "{} has a control character; {}", origin, kBackslashAdvice);
    return make_given(match, *text, origin);
  };
  if (kind != ValueKind::kList || !node.is_array()) return read_one(node);
  Given given{match.flag, {}, origin};
  for (const toml::node& item : *node.as_array()) {
    for (const std::string& value : read_one(item).values) given.values.push_back(value);
  }
  return given;
}

class ConfigReader {
 public:
  ConfigReader(const std::string& path, const Subcommands& all) : path_(path), all_(all) {}

  void check_version(const toml::table& file) const {
    const toml::node* const node = file.get("version");
    if (node == nullptr) return;
    const std::int64_t version = node->value_exact<std::int64_t>().value_or(0);
    if (version > kConfigVersion) {
      fail(ErrorKind::kInvalidArgument,
           "{}: version {} of the settings is newer than this Baton, which reads version {}; "
           "update Baton",
           place(*node), version, kConfigVersion);
    }
    if (version < 1) {
      fail(ErrorKind::kInvalidArgument, "{}: version must be the number {}, without quotes",
           place(*node), kConfigVersion);
    }
  }

  /// The top of the file is for all commands, so there the keys of the others are no mistake.
  std::vector<Given> read(const toml::table& table, const Subcommand& command, bool is_top) const {
    std::vector<Given> given;
    std::vector<std::string> foreign;
    const std::vector<std::string> keys = is_top ? keys_of(all_) : keys_of(command);
    for (const auto& [name, node] : table) {
      std::string key(name.str());
      if (is_top && (key == "version" || (node.is_table() && (is_command(key) || key == "models"))))
        continue;
      const std::string origin = fmt::format("{}: {:.100}", place(node), key);
      std::ranges::replace(key, '_', '-');
      if (std::ranges::find(keys, key) == keys.end()) {
        reject_key(origin, key, node.is_table() ? command_names() : keys,
                   is_top ? "" : command.name);
      }
      const std::optional<Flags::Match> match = command.flags.find("--" + key);
      if (!match) {
        foreign.push_back(key);
        continue;
      }
      if (match->flag->is_action || key == "config")
        fail(ErrorKind::kInvalidArgument, "{} cannot be set in a file", origin);
      for (const Given& other : given) {
        if (other.flag->rivalry == match->flag->rivalry) {
          fail(ErrorKind::kInvalidArgument, "{} sets the same as {}; keep one", origin,
               other.origin);
        }
      }
      given.push_back(read_node(*match, node, origin));
    }
    if (!foreign.empty()) {
      log::info("`baton {}` leaves these keys of {} to other commands: {}", command.name, path_,
                fmt::join(foreign, ", "));
    }
    return given;
  }

  ModelTables read_models(const toml::table& tables, const Subcommand& serve) const {
    ModelTables models;
    for (const auto& [name, node] : tables) {
      const toml::table* const table = node.as_table();
      if (table == nullptr || name.empty()) {
        fail(ErrorKind::kInvalidArgument, "{}: each model needs a table, such as [models.small]",
             place(node));
      }
      for (const auto& [key, inner] : *table) {
        if (inner.is_table() && !serve.flags.find("--" + replaced(key.str(), "_", "-"))) {
          fail(ErrorKind::kInvalidArgument,
               "{}: a name with a dot needs quotes, as in [models.\"{:.100}.{:.100}\"]",
               place(inner), name.str(), key.str());
        }
      }
      for (const Given& given : models[std::string(name.str())] = read(*table, serve, false)) {
        if (given.flag->is_server_wide) {
          fail(ErrorKind::kInvalidArgument,
               "{} cannot be set for one model; put it above the tables", given.origin);
        }
      }
    }
    return models;
  }

 private:
  std::string place(const toml::node& node) const {
    return fmt::format("{}, line {}", path_, node.source().begin.line);
  }

  bool is_command(const std::string& name) const {
    return std::ranges::find(all_, name, &Subcommand::name) != all_.end();
  }

  std::vector<std::string> command_names() const {
    std::vector<std::string> names = {"models"};
    for (const Subcommand& command : all_) names.push_back(command.name);
    return names;
  }

  [[noreturn]] static void reject_key(const std::string& origin, const std::string& key,
                                      std::span<const std::string> known, std::string_view owner) {
    const std::string close = nearest(key, known);
    fail(ErrorKind::kInvalidArgument, "{} is no setting{}; {}", origin,
         owner.empty() ? "" : fmt::format(" of `baton {}`", owner),
         close.empty() ? "the keys are the flags' long names, which --help lists"
                       : fmt::format("did you mean {}?", close));
  }

  const std::string& path_;
  const Subcommands& all_;
};

std::string toml_literal(const std::string& value, ValueKind kind) {
  if (kind == ValueKind::kBare) return value;
  if (kind == ValueKind::kNumber) return fmt::to_string(to_number(value));
  if (kind == ValueKind::kInteger || kind == ValueKind::kWord || kind == ValueKind::kList) {
    if (const auto whole = parse_integer(trim(value))) return std::to_string(*whole);
  }
  const toml::value<std::string> node(valid_utf8(value));
  std::ostringstream literal;
  literal << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  return literal.str();
}

std::string toml_line(const Flag& flag, std::span<const std::string> values,
                      std::string_view source) {
  std::vector<std::string> items;
  for (const std::string& value : values) items.push_back(toml_literal(value, flag.kind));
  const std::string value =
      flag.kind == ValueKind::kList ? fmt::format("[{}]", fmt::join(items, ", ")) : items.at(0);
  return fmt::format("{:<39} # {}\n", flag.key + " = " + value, printable(source));
}

}  // namespace

ConfigFile read_config_file(const std::string& path, const Subcommand& command,
                            const Subcommands& all) {
  const toml::table file = parse_toml(path);
  const ConfigReader reader(path, all);
  reader.check_version(file);
  std::vector<Given> given = reader.read(file, command, true);
  for (const Subcommand& other : all) {
    const toml::table* const table = file[other.name].as_table();
    if (table == nullptr) continue;
    // Every table is read, so that a slip in it is found whichever command runs.
    const bool applies = other.name == command.name || other.name == command.follows;
    const std::vector<Given> entries = reader.read(*table, applies ? command : other, false);
    if (applies) overlay(given, entries);
  }
  const toml::table* const tables = file["models"].as_table();
  if (tables == nullptr) return {given};
  const bool has_models = command.name == "serve" || command.follows == "serve";
  const ModelTables models = reader.read_models(*tables, has_models ? command : all.front());
  return {given, has_models ? models : ModelTables()};
}

std::string format_config(const Subcommand& command, const ConfigFile& settings) {
  const std::vector<Given>& given = settings.given;
  std::string text = fmt::format("version = {}\n", kConfigVersion);
  for (const Flag& flag : command.flags.all()) {
    if (flag.is_action || flag.key == "config") continue;
    const auto found = std::ranges::find_if(
        given, [&](const Given& entry) { return entry.flag->rivalry == flag.rivalry; });
    if (found == given.end() || found->flag != &flag) {
      if (flag.is_hidden) continue;
      text += found == given.end() && !flag.default_text.empty()
                  ? toml_line(flag, {&flag.default_text, 1}, "default")
                  : fmt::format("# {} is not set\n", flag.key);
    } else if (flag.is_secret) {
      text += fmt::format("# {} is hidden, and must be given again; it came from {}\n", flag.key,
                          printable(found->origin));
    } else {
      text += toml_line(flag, found->values, found->origin);
    }
  }
  for (const auto& [name, entries] : settings.models) {
    text += fmt::format("\n[models.{}]\n", toml_literal(name, ValueKind::kText));
    for (const Given& entry : entries) {
      if (!entry.flag->is_secret) text += toml_line(*entry.flag, entry.values, entry.origin);
    }
  }
  return text;
}

}  // namespace baton::cli
