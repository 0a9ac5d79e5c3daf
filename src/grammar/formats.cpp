#include "grammar/formats.h"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <string>

#include "grammar/regex.h"

namespace baton::schema {
namespace {

std::string uuid_pattern(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version,
                     variant);
}

std::string ipv6_pattern() {
  const auto groups = [](int least, int most) {
    return fmt::format("{0}(:{0}){{{1},{2}}}", "[0-9a-fA-F]{1,4}", least - 1, most - 1);
  };
  std::string pattern = fmt::format("({}|::({})?", groups(8, 8), groups(1, 7));
  for (int before = 1; before < 7; ++before)
    pattern += fmt::format("|{}::({})?", groups(before, before), groups(1, 7 - before));
  return pattern + "|" + groups(7, 7) + "::)";
}

/// Each is matched against the whole text.
std::map<std::string, std::string, std::less<>> format_patterns() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string date =
      "(?!0000)([0-9]{4}-((0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])|(0[469]|11)-(0[1-9]|[12][0-9]|"
      "30)|02-(0[1-9]|1[0-9]|2[0-8]))|([0-9]{2}" +
      fourth + "|" + fourth + "00)-02-29)";
  const std::string minute = "([01][0-9]|2[0-3]):[0-5][0-9]";
  const std::string time = minute + R"(:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-])" + minute + ")";
  const std::string duration = fmt::format(
      "(?!P$|.*T$)P({0}W|({0}Y)?({0}M)?({0}D)?(T({0}H)?({0}M)?({0}S)?)?)", "[0-9]{1,5}");
  const std::string label = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*";
  const std::string hostname = "(?=.{1,63}$)" + label + R"((\.)" + label + ")*";
  const std::string email =
      fmt::format(R"({0}(\.{0})*@({1}\.)+[A-Za-z]{{2,}})", "[A-Za-z0-9_%+'-]+", label);
  const std::string octet = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  const std::string ipv6 = ipv6_pattern();
  const std::string in_segment = "([A-Za-z0-9._~!$&'()*+,;=@-]|%[0-9A-Fa-f]{2})";
  const std::string in_path = "(" + in_segment + "|[:/?])*";
  const std::string fragment = "(#" + in_path + ")?";
  const std::string authority = "//([A-Za-z0-9._~:-]+@)?[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?";
  const std::string uri = fmt::format("[a-z][a-z0-9+.-]*:({0}([/?]{1})?|(///|/)?{2}{1}){3}",
                                      authority, in_path, "[A-Za-z0-9+]", fragment);
  const std::string reference =
      fmt::format("({}|(/?{}+([/?]{})?|/)?{})", uri, in_segment, in_path, fragment);
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const std::string base64 =
      fmt::format("({0}{{4}})*({0}[AQgw]==|{0}{{2}}[AEIMQUYcgkosw048]=)?", "[A-Za-z0-9+/]");
  const std::string anything = R"([\s\S]*)";
  std::map<std::string, std::string, std::less<>> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", duration},
      {"uuid", uuid_pattern("[0-9a-fA-F]", "[0-9a-fA-F]")},
      {"email", email},
      {"idn-email", email},
      {"hostname", hostname},
      {"idn-hostname", hostname},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"ipvanyaddress", "(" + ipv4 + "|" + ipv6 + ")"},
      {"uri", uri},
      {"url", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"json-pointer", pointer},
      {"relative-json-pointer", "(0|[1-9][0-9]{0,8})(#|" + pointer + ")"},
      {"base64", base64},
      {"byte", base64},
      // The formats below say what a string is for, and not how it looks.
      {"binary", anything},
      {"password", anything},
      {"path", anything},
  };
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"})
    patterns["uuid" + version] = uuid_pattern(version, "[89abAB]");
  return patterns;
}

}  // namespace

const Automaton* format_automaton(std::string_view name) {
  static const auto patterns = format_patterns();
  static std::map<std::string_view, Automaton> compiled;
  static std::mutex mutex;
  const auto found = patterns.find(name);
  if (found == patterns.end()) return nullptr;
  const std::scoped_lock lock(mutex);
  Automaton& automaton = compiled[found->second];
  if (automaton.empty()) {
    Effort unlimited;
    automaton = compile_regex("^" + found->second + "$", Match::kSurely, unlimited);
  }
  return &automaton;
}

std::string bounded_uri(GrammarRules& rules) {
  const std::string in_path =
      rules.add("in-path", R"([A-Za-z0-9._~!$&'()*+,;=@:/?-] | "%" [0-9A-Fa-f]{2})");
  return rules.add(
      "uri", fmt::format(R"([a-z] [a-z0-9+.-]{{0,20}} ":" ("//" ([A-Za-z0-9._~:-]{{1,64}} "@")? )"
                         R"([A-Za-z0-9] [A-Za-z0-9.-]{{0,160}} (":" [0-9]{{1,5}})? ([/?] {0})? | )"
                         R"(("///" | "/")? [A-Za-z0-9+] {0}) ("#" {1})?)",
                         repeat(rules, in_path, {0, 512}), repeat(rules, in_path, {0, 90})));
}

}  // namespace baton::schema
