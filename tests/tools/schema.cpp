// Reads one JSON Schema from each line, and answers each with a line of JSON: `grammar` and
// `unenforced`, or `error`.

#include "grammar/schema.h"

#include <iostream>

#include "baton/error.h"

int main() try {
  using namespace baton;
  for (std::string line; std::getline(std::cin, line);) {
    Json answer;
    try {
      const Json document = parse_json(line, "the schema");
      GrammarRules rules;
      const SchemaRule rule = add_schema(rules, document, document);
      answer = {{"grammar", rules.finish(rule.name)}, {"unenforced", rule.unenforced}};
    } catch (const Error& error) {
      answer = {{"error", error.what()}};
    }
    std::cout << serialize(answer) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
