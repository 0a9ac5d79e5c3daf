#include "grammar/free_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"

namespace baton {
namespace {

/// The index after the character that starts at `at`.
std::size_t character_end(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && is_continuation(text[at]);) ++at;
  return at;
}

}  // namespace

/// The rules are the states of an Aho-Corasick automaton. Each stands for the longest end of the
/// text that starts a marker, and refers to the next last, so that the matcher's stack does not
/// grow.
std::string add_free_text(GrammarRules& rules, const Exits& exits, bool may_end) {
  std::map<std::string, std::string> states = {{"", rules.reserve("text")}};
  std::set<std::string> alphabet;
  for (const auto& [marker, then] : exits) {
    for (std::size_t at = 0; at < marker.size(); at = character_end(marker, at)) {
      alphabet.insert(marker.substr(at, character_end(marker, at) - at));
      std::string& state = states[marker.substr(0, at)];
      if (state.empty()) state = rules.reserve("text");
    }
  }
  for (const auto& [prefix, name] : states) {
    std::string body;
    std::string others;
    for (const std::string& character : alphabet) {
      std::string seen = prefix + character;
      const auto exit =
          std::ranges::find_if(exits, [&](const auto& one) { return seen.ends_with(one.first); });
      while (!states.contains(seen)) seen.erase(0, 1);
      if (exit == exits.end() && seen.empty()) continue;
      const std::optional<std::string> next = exit == exits.end() ? states.at(seen) : exit->second;
      if (next) body += fmt::format("{} {} | ", gbnf_literal(character), *next);
      others += character.size() == 1 ? fmt::format("\\x{:02X}", character[0]) : character;
    }
    rules.define(name, fmt::format("({}{} {}){}", body, others.empty() ? "." : "[^" + others + "]",
                                   states.at(""), may_end ? "?" : ""));
  }
  return states.at("");
}

}  // namespace baton
