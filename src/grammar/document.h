#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "grammar/regex.h"

namespace baton::schema {

/// A schema in the document: an object or a boolean.
using Node = const Json*;

/// The keyword's value, or null. Some serializers write an absent keyword as `null`.
const Json* keyword(Node node, std::string_view name);

/// What all parts of one compilation share: references, places, limits, and the named keywords.
class Document {
 public:
  /// All three must outlive it.
  Document(GrammarRules& rules, const Json& schema, const Json& document)
      : rules_(rules), schema_(schema), root_(document) {}

  GrammarRules& rules() { return rules_; }

  /// What the node's `$ref` points to.
  Node resolve(Node node);

  [[noreturn]] void refuse(Node node, std::string_view problem);
  /// Counts work, and refuses the schema once that or its grammar is past the limit.
  void spend(std::size_t steps);

  /// Runs a construction within a limit. False if it throws `Infeasible`.
  bool attempt(const std::function<void(Effort&)>& construct);
  /// Null if the pattern is infeasible.
  const Automaton* regex(const std::string& pattern, Match match);

  void name_unenforced(Node node, std::string_view name);
  std::vector<std::string> unenforced();

 private:
  struct Origin {
    const Json* parent = nullptr;
    /// Null in an array.
    const std::string* key = nullptr;
  };

  void index();
  std::string place_of(Node node);
  /// The nearest schema around the node that has an `$id`, or the document.
  Node resource_of(Node node);
  Node follow(Node from, const std::string& fragment);

  GrammarRules& rules_;
  const Json& schema_;
  const Json& root_;
  std::size_t steps_ = 0;
  std::int64_t effort_ = 0;
  /// Both maps are filled when they are first needed.
  std::unordered_map<const Json*, Origin> origins_;
  std::multimap<std::string, Node> identified_;
  std::map<std::pair<std::string, Match>, std::optional<Automaton>> regexes_;
  std::set<std::pair<Node, std::string_view>> is_named_;
  std::vector<std::pair<Node, std::string_view>> named_;
};

}  // namespace baton::schema
