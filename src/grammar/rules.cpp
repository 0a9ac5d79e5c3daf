#include "grammar/rules.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

bool is_ascii_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_in_rule_name(char c) { return is_ascii_letter(c) || (c >= '0' && c <= '9') || c == '-'; }

/// Appends the words that stand outside literals and classes.
void list_rule_names(std::string_view body, std::vector<std::string_view>& names) {
  for (std::size_t at = 0; at < body.size();) {
    const std::size_t start = at++;
    if (body[start] == '"' || body[start] == '[') {
      const char closer = body[start] == '"' ? '"' : ']';
      while (at < body.size() && body[at] != closer) at += body[at] == '\\' ? 2 : 1;
      ++at;
    } else if (is_in_rule_name(body[start])) {
      while (at < body.size() && is_in_rule_name(body[at])) ++at;
      names.push_back(body.substr(start, at - start));
    }
  }
}

}  // namespace

std::string GrammarRules::add(std::string_view hint, std::string body, std::size_t copies) {
  std::string& name = name_by_body_[body];
  if (name.empty()) {
    name = reserve(hint);
    define(name, std::move(body));
    // A schema may have four copies for each byte that it may have.
    size_ += copies / 4;
    copies_ += copies;
  }
  return name;
}

std::string GrammarRules::reserve(std::string_view hint) {
  // A stem has no digits, so that no two stems and counts spell the same name.
  std::string stem;
  for (const char c : hint.substr(0, 24)) stem += is_ascii_letter(c) ? c : '-';
  const int uses = uses_by_stem_[stem]++;
  const bool is_free = uses == 0 && !stem.empty() && stem != "root";
  std::string name = is_free ? stem : stem + std::to_string(uses);
  if (stem.empty()) name = "0-" + name;
  rules_[name];
  return name;
}

void GrammarRules::define(const std::string& name, std::string body) {
  size_ += name.size() + body.size() + 6;
  // After an empty body, the parser would read on into the next line.
  rules_[name] = {body.empty() ? "\"\"" : std::move(body), ++defined_};
}

std::string GrammarRules::once(const std::string& key, const std::function<std::string()>& make) {
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  return made_[key] = make();
}

std::string GrammarRules::finish(std::string_view root_body) const {
  std::map<std::size_t, std::string> lines;
  std::vector<std::string_view> wanted;
  list_rule_names(root_body, wanted);
  while (!wanted.empty()) {
    const auto found = rules_.find(wanted.back());
    wanted.pop_back();
    if (found == rules_.end()) continue;
    const auto& [name, rule] = *found;
    if (rule.rank == 0) fail(ErrorKind::kInternal, "the rule '{}' was never defined", name);
    if (lines.contains(rule.rank)) continue;
    lines[rule.rank] = fmt::format("{} ::= {}\n", name, rule.body);
    list_rule_names(rule.body, wanted);
  }
  std::string text;
  for (const auto& [rank, line] : lines) text += line;
  return fmt::format("{}root ::= {}\n", text, root_body.empty() ? "\"\"" : root_body);
}

std::string gbnf_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : valid_utf8(text)) {
    if (c == '\n') {
      literal += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20 || c == 0x7F) {
      literal += fmt::format("\\x{:02X}", static_cast<int>(c));
    } else {
      if (c == '"' || c == '\\') literal += '\\';
      literal += c;
    }
  }
  return literal + '"';
}

}  // namespace baton
