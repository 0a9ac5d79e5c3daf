#include "grammar/spelling.h"

#include <set>

#include "grammar/free_text.h"
#include "grammar/scalars.h"
#include "grammar/strings.h"

namespace baton::schema {
namespace {

/// A JSON string with single quotes in place of the double ones.
std::string with_single_quotes(std::string_view json) {
  std::string text = "'";
  for (std::size_t i = 1; i + 1 < json.size(); ++i) {
    if (json[i] == '\'') text += '\\';
    if (json[i] == '\\') {
      ++i;
      if (json[i] != '"') text += '\\';
    }
    text += json[i];
  }
  return text + "'";
}

std::string any_literal_of(GrammarRules& rules, const std::vector<std::string>& texts) {
  std::vector<std::string> literals;
  literals.reserve(texts.size());
  for (const std::string& text : texts) literals.push_back(gbnf_literal(text));
  return literals.size() == 1 ? literals.front() : rules.add("key", either(literals));
}

}  // namespace

std::vector<std::string> Spelling::texts_of(const Json& value) const {
  const std::string json = serialize(value);
  if (value.is_string() && !notation_.quote.empty())
    return {notation_.quote + value.get<std::string>() + notation_.quote};
  std::set<std::string> texts = {json};
  if (notation_.is_call) texts.insert(value.dump(-1, ' ', true, Json::error_handler_t::replace));
  if (notation_.has_python && value.is_string()) texts.insert(with_single_quotes(json));
  if (notation_.has_python && value.is_boolean()) texts.insert(value == true ? "True" : "False");
  if (notation_.has_python && value.is_null()) texts.insert("None");
  if (value.is_null() && has_tags()) texts.insert("");
  return {texts.begin(), texts.end()};
}

std::string Spelling::strings(const Shape& shape) const {
  if (notation_.quote.empty()) return strings_of(document_, shape, notation_.has_python);
  name_string_keywords(document_, shape);
  GrammarRules& rules = document_.rules();
  return rules.once("quoted " + notation_.quote, [&] {
    return in_turn(
        {gbnf_literal(notation_.quote), add_free_text(rules, {{notation_.quote, ""}}, false)});
  });
}

std::string Spelling::key(const std::string& name) const {
  if (has_tags()) return gbnf_literal(notation_.spell_key(name));
  std::vector<std::string> texts = texts_of(name);
  if (has_bare_keys()) texts.push_back(name);
  return any_literal_of(document_.rules(), texts);
}

Automaton Spelling::possible_keys(bool has_declared) const {
  if (!has_bare_keys()) return Automaton::of_any_text();
  // Beside declared keys, one with a colon could hide a declared key and a wrong value.
  const std::string pattern =
      has_tags() || has_declared ? notation_.key_pattern : R"(^([^:}\s][^:]*)?(:[^,{}<]*)?$)";
  const Automaton* const keys = document_.regex(pattern, Match::kSurely);
  if (keys == nullptr) throw Infeasible();
  return *keys;
}

std::string Spelling::keys(const Automaton& keys) const {
  GrammarRules& rules = document_.rules();
  if (!has_bare_keys()) return string_in(rules, keys, notation_.has_python);
  if (!has_room(rules, bytes_of(keys))) throw Infeasible();
  return plain_texts(rules, keys);
}

void name_string_keywords(Document& document, const Shape& shape) {
  for (const std::string_view name : {"pattern", "format", "minLength", "maxLength"})
    name_all(document, shape, name);
}

std::string plain_texts(GrammarRules& rules, const Automaton& texts) {
  return add_automaton(rules, texts, [](const CharSet& set) { return set.gbnf(); });
}

}  // namespace baton::schema
