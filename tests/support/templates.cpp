#include "support/templates.h"

#include <filesystem>
#include <set>

#include "base/file.h"

namespace baton {
namespace {

/// `calls` writes `message.tool_calls`, and may use the macros.
std::string template_with(const std::string& calls, const std::string& macros = "") {
  return macros +
         R"({{ tools | tojson if tools }}{% for message in messages %}<|{{ message.role }}|>)" +
         R"({% if message.reasoning %}<own:mind>{{ message.reasoning }}</own:mind>{% endif %})" +
         "{{ message.content }}{% if message.tool_calls %}" + calls +
         "{% endif %}<|done|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";
}

std::string for_each_call(const std::string& body) {
  return "{% for call in message.tool_calls %}{% set name = call.function.name %}"
         "{% set arguments = call.function.arguments %}" +
         body + "{% endfor %}";
}

std::map<std::string, std::string> own_sources() {
  const std::string each = "{% for key, value in arguments | items %}";
  return {
      {"keyed", template_with(for_each_call("<tool_call>{{ name }}" + each +
                                            "<arg_key>{{ key }}</arg_key><arg_value>{{ value "
                                            "}}</arg_value>{% endfor %}</tool_call>"))},
      {"typed",
       template_with(
           "<uses>" +
           for_each_call(
               R"(<use n="{{ loop.index }}" tool="{{ name }}">)" + each +
               R"(<with key="{{ key }}" as="{{ 'text' if value is string else 'json' }}">)"
               "{{ value if value is string else value | tojson }}</with>{% endfor %}</use>") +
           "</uses>")},
      {"python",
       template_with(
           "<|run|>[" +
           for_each_call("{{ name }}(" + each +
                         R"({{ key }}={{ "'" ~ value ~ "'" if value is string else value }})"
                         "{{ ', ' if not loop.last }}{% endfor %}){{ ', ' if not loop.last }}") +
           "]<|ran|>")},
      {"bare", template_with(for_each_call("<|use|>{{ name }}{{ bare(arguments) }}<|used|>"),
                             "{% macro bare(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is "
                             "mapping %}{{ '{' }}"
                             "{% for k, w in v | dictsort %}{{ k }}:{{ bare(w) }}{{ ',' if not "
                             "loop.last }}{% endfor %}}"
                             "{% elif v is sequence %}[{% for w in v %}{{ bare(w) }}{{ ',' if not "
                             "loop.last }}{% endfor %}]"
                             "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}")},
      {"nested",
       template_with(
           for_each_call("<|use|><tool {{ name }}>{{ tags(arguments) }}<|use|></tool>"),
           "{% macro tags(v) %}{% if v is string %}{{ v }}{% elif v is mapping %}"
           "{% for k, w in v | items %}<|x|><{{ k }}>{{ tags(w) }}<|x|></{{ k }}>{% endfor %}"
           "{% elif v is sequence %}{% for w in v %}<|x|><li>{{ tags(w) }}<|x|></li>{% endfor %}"
           "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}")},
  };
}

}  // namespace

const std::map<std::string, ChatTemplate>& sample_templates() {
  static const auto templates = [] {
    std::map<std::string, std::string> sources = own_sources();
    const std::filesystem::path root = BATON_SOURCE_DIR;
    for (const auto& folder :
         {root / "tests/e2e/templates", root.parent_path() / "shared/templates"}) {
      std::error_code absent;
      for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
        sources[entry.path().stem()] = read_bytes(entry.path());
    }
    std::map<std::string, ChatTemplate> made;
    for (const auto& [name, source] : sources)
      made.try_emplace(name, source, Json{{"bos_token", "<s>"}, {"eos_token", "</s>"}});
    return made;
  }();
  return templates;
}

std::vector<CallFormat> sample_formats() {
  std::vector<CallFormat> formats(fixed_formats().begin(), fixed_formats().end());
  std::set<std::string> seen;
  for (const auto& [name, one] : sample_templates()) {
    CallFormat format = one.call_format();
    const bool is_fixed = std::ranges::count(fixed_formats(), format.name, &CallFormat::name) > 0;
    if (is_fixed || !seen.insert(format.open + format.heads.at(0) + format.parameter_start).second)
      continue;
    format.name = name;
    formats.push_back(std::move(format));
  }
  return formats;
}

}  // namespace baton
