#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton::cli {

/// What a setting takes. It decides the TOML types that are accepted and printed.
enum class ValueKind {
  /// No value on the command line, and true or false elsewhere.
  kBare,
  kInteger,
  kNumber,
  kText,
  /// Text in which a leading `~/` is the home folder.
  kPath,
  /// A word, a number or a boolean, such as `auto`, `8G` or `on`.
  kWord,
  /// An object as text, or a TOML table.
  kJson,
  /// Items between commas, or a TOML array. Repeating the flag adds to it.
  kList,
  /// Any one value, for a setting that is not used.
  kAnything,
};

/// One setting, which a flag, a variable and a TOML key all give.
struct Flag {
  /// Gets each value, or each item of a list. It throws an `Error` such as "must be above 0", and
  /// the caller adds where the value came from.
  using Store = std::function<void(const std::string&)>;

  /// Such as "-c" and "--ctx-size". Each long one is also a key and a variable.
  std::vector<std::string> names;
  /// Names that mean false, such as "--no-mmap".
  std::vector<std::string> negations;
  /// The first long name, less its dashes.
  std::string key;
  ValueKind kind = ValueKind::kText;
  std::string help;
  Store store;
  /// A value that means the same as leaving the setting out, if there is one.
  std::string default_text;
  /// Of the settings that share this, only the strongest that is given counts. At first the key.
  std::string rivalry;
  /// Another program's variable, which counts if Baton's is not set.
  std::string other_variable;
  /// Left out of the help, and of `--print-config` unless it is given.
  bool is_hidden = false;
  /// Never printed.
  bool is_secret = false;
  /// Of a list: an item may have commas; and the command line gives two items as two words.
  bool keeps_commas = false;
  bool takes_two_words = false;
  /// May be given without its name.
  bool is_positional = false;
  /// No setting, and so without a variable or a key.
  bool is_action = false;
  /// Its heading in the help.
  std::string group;
  /// A model's table cannot have it.
  bool is_server_wide = false;
  /// Storing it reads a pipe or writes to the log, so that is not repeated for each model.
  bool is_stored_once = false;

  Flag& by_default(std::string text);
  /// Refuses the values for which `holds`, which is asked once they are stored, is false.
  Flag& require(std::function<bool()> holds, std::string problem);
  /// Makes this another way to give the setting whose key is `other`.
  Flag& instead_of(std::string other);
  Flag& hidden();
  Flag& secret();
  Flag& positional();
};

/// A command's settings. What they store into must outlive them.
class Flags {
 public:
  enum class Scope { kModel, kServer, kServerOnce };
  /// For the flags that are added from now on. A heading may be taken up again.
  void begin_group(std::string heading, Scope scope = Scope::kModel) {
    group_ = std::move(heading);
    scope_ = scope;
  }
  void hide_all_but(const std::vector<std::string>& keys);

  /// `names` is such as "-c,--ctx-size". A `!` before a name makes it a negation.
  Flag& add_with(std::string_view names, ValueKind kind, Flag::Store store, std::string help);

  // For these, the value that the variable has now is the default.
  Flag& add(std::string_view names, int& value, std::string help);
  Flag& add(std::string_view names, int& value, int low, int high, std::string help);
  Flag& add(std::string_view names, double& value, std::string help);
  Flag& add(std::string_view names, std::string& value, std::string help);
  Flag& add(std::string_view names, std::filesystem::path& value, std::string help);
  Flag& add(std::string_view names, std::vector<int>& values, std::string help);
  Flag& add(std::string_view names, std::vector<std::string>& values, std::string help);
  /// Each item is numbers between colons.
  Flag& add(std::string_view names, std::vector<std::vector<double>>& values, std::string help);
  Flag& add_bare(std::string_view names, bool& value, std::string help);
  /// Takes `on` or `off`.
  Flag& add_switch(std::string_view names, bool& value, std::string help);
  /// Takes a size such as `8G`.
  Flag& add_size(std::string_view names, std::uint64_t& value, std::string help);
  /// The same, or `off` for 0.
  Flag& add_size_or_off(std::string_view names, std::uint64_t& value, std::string help);
  Flag& add_seconds(std::string_view names, std::chrono::milliseconds& value, std::string help);
  /// 0 means none.
  Flag& add_seconds(std::string_view names, std::optional<std::chrono::milliseconds>& value,
                    std::string help);

  /// Takes one of the words. The first whose value the variable has is the default.
  template <typename Value>
  Flag& add_choice(std::string_view names, Value& value,
                   const std::vector<std::pair<std::string, Value>>& choices, std::string help);

  const std::deque<Flag>& all() const { return flags_; }

  struct Match {
    const Flag* flag;
    bool is_negated;
  };
  /// By any of its names, with the dashes.
  std::optional<Match> find(std::string_view name) const;

  /// The lines of `--help` that list the flags.
  std::string describe() const;

 private:
  std::deque<Flag> flags_;
  std::string group_ = "Flags";
  Scope scope_ = Scope::kModel;
};

// The parsers below throw an `Error` that a `Store` can let through.
int to_int(const std::string& text);
double to_number(const std::string& text);
/// Takes on, true, enabled, yes and 1, and their opposites.
bool to_bool(const std::string& text);
/// The same, with nothing for `auto`.
std::optional<bool> to_bool_or_auto(const std::string& text);
/// The index of `text` among `words`.
std::size_t to_choice(const std::string& text, std::span<const std::string> words);

template <typename Value>
Flag& Flags::add_choice(std::string_view names, Value& value,
                        const std::vector<std::pair<std::string, Value>>& choices,
                        std::string help) {
  std::vector<std::string> words;
  std::string current;
  for (const auto& [word, meaning] : choices) {
    words.push_back(word);
    if (current.empty() && meaning == value) current = word;
  }
  const auto store = [&value, choices, words](const std::string& text) {
    value = choices[to_choice(text, words)].second;
  };
  return add_with(names, ValueKind::kText, store, std::move(help)).by_default(current);
}

}  // namespace baton::cli
