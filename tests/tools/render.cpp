// Renders templates for tests/e2e/test_jinja.py. Each line of input is a JSON object with
// "trusted" and "foreign", and with "template" unless that is as in the line before. Each line of
// output has "text" and "foreign" (spans of bytes), or "raised", or "error".

#include <iostream>
#include <optional>
#include <string>

#include "jinja/template.h"

namespace baton {
namespace {

Json answer(const std::string& line, std::optional<jinja::Template>& current) {
  try {
    Json request = parse_json(line, "the request");
    if (request.contains("template")) {
      current.reset();
      current.emplace(request["template"].get<std::string>());
    }
    if (!current) return {{"error", "there is no template"}};
    const MarkedText result = current->render(request["trusted"], request["foreign"]);
    Json spans = Json::array();
    for (const auto& span : result.foreign) spans.push_back({span.begin, span.end});
    return {{"text", result.text}, {"foreign", spans}};
  } catch (const jinja::Raised& raised) {
    return {{"raised", raised.what()}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace baton

int main() try {
  std::ios::sync_with_stdio(false);
  std::optional<baton::jinja::Template> current;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << baton::serialize(baton::answer(line, current)) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
