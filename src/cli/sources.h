#pragma once

#include <deque>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"

namespace baton::cli {

struct Example {
  /// After the command's name.
  std::string_view words;
  std::string_view purpose;
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::vector<Example> examples;
  /// Another command whose table in a settings file this one reads too. May be empty.
  std::string follows;
  Flags flags;
};

using Subcommands = std::deque<Subcommand>;

/// A setting as a flag, a variable or a file has given it. Its values are not checked yet.
struct Given {
  const Flag* flag = nullptr;
  /// One, unless it is a list.
  std::vector<std::string> values;
  /// Such as "--port", "BATON_PORT" or "baton.toml, line 3: port".
  std::string origin;
};

/// Takes the name's negation into account, and cuts lists at their commas.
Given make_given(const Flags::Match& match, const std::string& text, std::string origin);

/// The words after the command's name. A word that it does not take throws `kInvalidArgument`.
std::vector<Given> read_arguments(std::span<const std::string> words, const Subcommand& command,
                                  const Subcommands& all);

/// Of the environment. In order, so that the system's own does not matter.
std::set<std::string> variable_names();

/// Warns of the variables that look like a mistake.
std::vector<Given> read_variables(const Subcommand& command, const Subcommands& all);

/// Lets each setting of `stronger` replace itself and its rivals in `given`.
void overlay(std::vector<Given>& given, const std::vector<Given>& stronger);

/// Stores the values. A bad one throws `kInvalidArgument` with its origin.
void store_values(const Given& given);

/// The long names of a command's flags, less their dashes.
std::vector<std::string> keys_of(const Subcommand& command);
std::vector<std::string> keys_of(const Subcommands& commands);

/// The candidate that `word` is most likely a slip for, or nothing if none is close.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

}  // namespace baton::cli
