#include "cli/sources.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"

#ifdef __APPLE__
extern char** environ;
#endif

namespace baton::cli {
namespace {

constexpr std::string_view kVariablePrefix = "BATON_";
constexpr std::string_view kLlamaPrefix = "LLAMA_ARG_";

/// llama-server's variables that are not named after one of their flags.
const std::map<std::string, std::string> kLlamaVariables = {
    {"batch", "batch-size"},
    {"ubatch", "ubatch-size"},
    {"n-parallel", "parallel"},
    {"rope-scaling-type", "rope-scaling"},
    {"think", "reasoning-format"},
    {"think-budget", "reasoning-budget"},
    {"think-budget-message", "reasoning-budget-message"},
    {"checkpoint-min-spacing-nt", "checkpoint-min-step"},
    {"checkpoint-every-nt", "checkpoint-every-n-tokens"},
    {"dio", "direct-io"},
    {"static-path", "path"},
    {"endpoint-metrics", "metrics"},
    {"endpoint-props", "props"},
    {"endpoint-slots", "slots"},
    {"spec-draft-hf-repo", "spec-draft-hf"},
    {"hfd-repo", "hf-repo-draft"},
    {"spec-draft-cache-type-k", "spec-draft-type-k"},
    {"spec-draft-cache-type-v", "spec-draft-type-v"},
};

/// Swapping two neighbours counts as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> last = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> before_last = std::exchange(last, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

std::string variable_of(std::string_view key) {
  std::string variable(kVariablePrefix);
  for (const char c : key) variable += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return variable;
}

std::string with_dashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

[[noreturn]] void reject_flag(const std::string& name, const Subcommand& command,
                              const Subcommands& all) {
  const std::size_t start = std::min(name.find_first_not_of('-'), name.size());
  const std::string key = nearest(std::string_view(name).substr(start), keys_of(command));
  std::string hint = key.empty() ? "" : fmt::format("did you mean --{}? ", key);
  const auto owner = std::ranges::find_if(
      all, [&](const Subcommand& other) { return other.flags.find(name).has_value(); });
  if (owner != all.end()) hint = fmt::format("it belongs to `baton {}`. ", owner->name);
  fail(ErrorKind::kInvalidArgument, "`baton {0}` has no flag {1:.100}; {2}{3} `baton {0} --help`",
       command.name, name, hint, hint.empty() ? "see" : "See");
}

Given read_positional(const std::string& word, const Subcommand& command, bool is_first) {
  const auto flag = std::ranges::find_if(
      command.flags.all(), [](const Flag& one) { return one.is_positional && !one.is_hidden; });
  if (flag == command.flags.all().end() || !is_first) {
    fail(ErrorKind::kInvalidArgument, "'{:.100}' belongs to no flag; see `baton {} --help`", word,
         command.name);
  }
  return make_given({&*flag, false}, word, "--" + flag->key);
}

std::optional<Flags::Match> flag_of_llama_variable(const std::string& name, const Flags& flags) {
  const std::string key = with_dashes(lower_case(name.substr(kLlamaPrefix.size())));
  const auto own = kLlamaVariables.find(key);
  const std::optional<Flags::Match> match =
      flags.find("--" + (own == kLlamaVariables.end() ? key : own->second));
  if (match && !match->flag->is_action) return match;
  log::warning("{} is ignored: it is no setting of llama-server's", name);
  return std::nullopt;
}

void warn_of_stray_variables(const Subcommands& all) {
  const std::vector<std::string> keys = keys_of(all);
  for (const std::string& name : variable_names()) {
    if (!name.starts_with(kVariablePrefix)) continue;
    const std::string key =
        nearest(with_dashes(lower_case(name.substr(kVariablePrefix.size()))), keys);
    if (!key.empty() && variable_of(key) != name)
      log::warning("{} is no setting; did you mean {}?", name, variable_of(key));
  }
}

}  // namespace

std::set<std::string> variable_names() {
  std::set<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    names.emplace(assignment.substr(0, assignment.find('=')));
  }
  return names;
}

Given make_given(const Flags::Match& match, const std::string& text, std::string origin) {
  Given given{match.flag, {text}, std::move(origin)};
  if (match.flag->kind == ValueKind::kList && !match.flag->keeps_commas) {
    given.values = split_trimmed(text, ',');
    // A stray comma is harmless. Of a list with nothing in it, the setting is the judge.
    std::erase(given.values, "");
    if (given.values.empty()) given.values = {""};
  } else if (match.flag->kind == ValueKind::kBare) {
    try {
      given.values = {to_bool(text) != match.is_negated ? "true" : "false"};
    } catch (const Error& error) {
      fail(ErrorKind::kInvalidArgument, "{}: {}", given.origin, error.what());
    }
  } else if (match.flag->kind == ValueKind::kPath && text.starts_with("~/")) {
    given.values = {environment_variable("HOME").value_or("~") + text.substr(1)};
  }
  return given;
}

std::vector<Given> read_arguments(std::span<const std::string> words, const Subcommand& command,
                                  const Subcommands& all) {
  std::vector<Given> given;
  int positionals = 0;
  std::optional<Given> unnamed;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (!word.starts_with('-')) {
      given.push_back(read_positional(word, command, ++positionals == 1));
      unnamed = given.back();
      continue;
    }
    const std::size_t equals = word.find('=');
    const std::string name = with_dashes(word.substr(0, equals));
    const std::optional<Flags::Match> match = command.flags.find(name);
    if (!match) reject_flag(name, command, all);
    const Flag& flag = *match->flag;
    std::string value = "true";
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (flag.kind != ValueKind::kBare) {
      ++at;
      // An unset shell variable must not turn the next flag into a value, such as an API key.
      if (at == words.size() || command.flags.find(words[at]))
        fail(ErrorKind::kInvalidArgument, "{} needs a value", name);
      value = words[at];
      if (flag.takes_two_words && at + 1 < words.size() && parse_integer(words[at + 1]))
        value += "," + words[++at];
    }
    Given next = make_given(
        *match, value, name.starts_with("--") ? name : fmt::format("{} (--{})", name, flag.key));
    const auto earlier = std::ranges::find(given, &flag, &Given::flag);
    if (flag.kind == ValueKind::kList && earlier != given.end()) {
      earlier->values.insert(earlier->values.end(), next.values.begin(), next.values.end());
    } else {
      given.push_back(std::move(next));
    }
  }
  // Beside -m, such a word is a slip, and must not take the model's place.
  const auto is_model = [](const Given& one) { return one.flag->rivalry == "model"; };
  if (unnamed && is_model(*unnamed) && command.name != "pull" &&
      std::ranges::count_if(given, is_model) > 1)
    read_positional(unnamed->values.front(), command, false);
  return given;
}

std::vector<Given> read_variables(const Subcommand& command, const Subcommands& all) {
  warn_of_stray_variables(all);
  std::vector<Given> given;
  const auto read = [&given](const Flags::Match& match, const std::string& variable) {
    const std::optional<std::string> value = environment_variable(variable.c_str());
    // Kubernetes sets BATON_PORT=tcp://... beside a service that is called baton.
    if (value && !value->starts_with("tcp://"))
      given.push_back(make_given(match, std::string(trim(*value)), variable));
  };
  for (const std::string& name : variable_names()) {
    if (!name.starts_with(kLlamaPrefix) || (command.name != "serve" && command.follows != "serve"))
      continue;
    if (const auto match = flag_of_llama_variable(name, command.flags)) read(*match, name);
  }
  for (const Flag& flag : command.flags.all()) {
    if (!flag.other_variable.empty()) read({&flag, false}, flag.other_variable);
  }
  for (const std::string& key : keys_of(command)) {
    const std::optional<Flags::Match> match = command.flags.find("--" + key);
    if (match && !match->flag->is_action) read(*match, variable_of(key));
  }
  return given;
}

void overlay(std::vector<Given>& given, const std::vector<Given>& stronger) {
  for (const Given& next : stronger) {
    std::erase_if(given,
                  [&](const Given& weaker) { return weaker.flag->rivalry == next.flag->rivalry; });
    given.push_back(next);
  }
}

void store_values(const Given& given) {
  try {
    for (const std::string& value : given.values) given.flag->store(value);
  } catch (const Error& error) {
    fail(ErrorKind::kInvalidArgument, "{}: {}", given.origin, error.what());
  }
}

std::vector<std::string> keys_of(const Subcommand& command) {
  std::vector<std::string> keys;
  for (const Flag& flag : command.flags.all()) {
    for (const auto* names : {&flag.names, &flag.negations}) {
      for (const std::string& name : *names) {
        if (name.starts_with("--")) keys.push_back(name.substr(2));
      }
    }
  }
  return keys;
}

std::vector<std::string> keys_of(const Subcommands& commands) {
  std::vector<std::string> keys;
  for (const Subcommand& command : commands) {
    for (std::string& key : keys_of(command)) keys.push_back(std::move(key));
  }
  return keys;
}

std::string nearest(std::string_view word, std::span<const std::string> candidates) {
  const std::string typed = lower_case(word.substr(0, 100));
  std::string best;
  std::size_t least = std::clamp<std::size_t>(typed.size() / 4, 1, 3) + 1;
  for (const std::string& candidate : candidates) {
    if (const std::size_t distance = edit_distance(typed, candidate); distance < least) {
      least = distance;
      best = candidate;
    }
  }
  if (!best.empty() || typed.size() < 3) return best;
  const auto longer = std::ranges::find_if(
      candidates, [&](const std::string& candidate) { return candidate.starts_with(typed); });
  return longer == candidates.end() ? "" : *longer;
}

}  // namespace baton::cli
