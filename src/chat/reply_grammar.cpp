#include "chat/reply_grammar.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "chat/pattern.h"
#include "grammar/free_text.h"
#include "grammar/grammar_check.h"
#include "grammar/schema.h"

namespace baton {
namespace {

std::string any_of_these(const std::vector<std::string>& alternatives) {
  return fmt::format("({})", fmt::join(alternatives, " | "));
}

class ReplyGrammarWriter {
 public:
  /// Unless it `follows_tools`, their arguments may be any object.
  ReplyGrammarWriter(const ReplyShape& shape, bool follows_tools)
      : shape_(shape), follows_tools_(follows_tools) {}

  ReplyGrammar write(const std::optional<OutputSchema>& schema) {
    const bool is_free = !schema && !shape_.must_call;
    // Without a marker, nothing tells a call from content until it is under way.
    if (is_free && (shape_.format == nullptr || !shape_.format->leading_heads.empty())) return {};
    if (shape_.format != nullptr) {
      for (const ToolSchema& tool : shape_.tools) arguments_.push_back(arguments(tool));
    }
    std::string answer;
    if (is_free) {
      answer = content_or_calls();
    } else {
      std::vector<std::string> answers;
      if (!shape_.must_call && schema) answers.push_back(content(*schema));
      if (!shape_.tools.empty()) answers.push_back(calls());
      answer = any_of_these(answers);
    }
    return {rules_.finish(with_reasoning(rules_.add("answer", answer), is_free)), unenforced_};
  }

 private:
  /// Bounded, so that a model cannot loop in it.
  std::string space() { return rules_.add("gap", R"([ \t\n]{0,16})"); }

  /// `key` and `quoted` fill those placeholders.
  std::string pattern(std::string_view text, std::string_view key = "", bool quoted = false) {
    std::string body = R"("")";
    while (!text.empty()) {
      body += ' ';
      if (const std::string_view literal = literal_start(text); !literal.empty()) {
        body += gbnf_literal(literal);
        text.remove_prefix(literal.size());
      } else if (text[0] == '$') {
        const std::string_view placeholder = take_placeholder(text);
        if (placeholder == "$quoted") {
          body += gbnf_literal(quoted ? "true" : "false");
        } else {
          body += placeholder == "$key" && !key.empty() ? gbnf_literal(key) : word();
        }
      } else {
        body += text[0] == '~' ? space() : std::string(text[0] == '(' ? "(" : ")?");
        text.remove_prefix(1);
      }
    }
    return rules_.add("marker", body);
  }

  std::string word() { return rules_.add("word", "[a-zA-Z0-9_]{1,40}"); }

  std::string text_until(std::string_view marker) {
    std::string& rule = texts_[std::string(marker)];
    if (rule.empty()) rule = add_free_text(rules_, {{std::string(marker), ""}}, false);
    return rule;
  }

  std::string json(const Json& schema, const ToolSchema& tool, const Json& fallback) {
    try {
      if (follows_tools_) {
        const SchemaRule rule = add_schema(rules_, schema, tool.schema);
        for (const std::string& keyword : rule.unenforced) note(keyword, tool);
        return rule.name;
      }
    } catch (const Error& error) {
      note(fmt::format("the schema ({})", error.what()), tool);
    }
    return add_schema(rules_, fallback, fallback).name;
  }

  void note(std::string_view what, const ToolSchema& tool) {
    unenforced_.push_back(fmt::format("{} of the tool {}", what, tool.name));
  }

  std::string arguments(const ToolSchema& tool) {
    if (shape_.format->syntax == ArgumentSyntax::kJson) {
      Json schema = tool.schema;
      schema["type"] = "object";
      return json(schema, tool, {{"type", "object"}});
    }
    return rules_.add(tool.name, shape_.format->syntax == ArgumentSyntax::kTagged
                                     ? tagged_arguments(tool)
                                     : bare_arguments(tool));
  }

  /// A string outside JSON: one of its listed values and `end`, or else any text and `end`.
  std::string raw_text(const ToolSchema::Parameter& parameter, const ToolSchema& tool,
                       std::string_view end) {
    const Json& schema = parameter.schema;
    std::vector<std::string> values;
    if (schema.contains("const") || schema.contains("enum")) {
      for (const Json& value : schema[schema.contains("const") ? "const" : "enum"])
        values.push_back(gbnf_literal(value.is_string() ? value.get<std::string>() : value.dump()));
    }
    if (!values.empty()) return any_of_these(values) + " " + pattern(end);
    // Properties may stand in the branches of a union too.
    const std::string all = serialize(schema);
    for (const char* keyword :
         {"pattern", "format", "minLength", "maxLength", "enum", "const", "$ref", "not"}) {
      if (all.find(fmt::format("\"{}\":", keyword)) != std::string::npos)
        note(fmt::format("{} at #/properties/{}", keyword, parameter.name), tool);
    }
    return text_until(spell_pattern(end));
  }

  /// The required parameters come in their order, and the others anywhere.
  std::string tagged_arguments(const ToolSchema& tool) {
    const CallFormat& format = *shape_.format;
    const auto any_parameter = [&] {
      return pattern(format.parameter_start, "", true) + " " +
             text_until(spell_pattern(format.parameter_end));
    };
    if (!follows_tools_ || !tool.schema.contains("properties"))
      return fmt::format("({})*", any_parameter());
    std::vector<std::string> required;
    std::vector<std::string> optional;
    for (const ToolSchema::Parameter& parameter : tool.parameters) {
      const bool is_text = parameter.may_be_text();
      const std::string value =
          is_text ? raw_text(parameter, tool, format.parameter_end)
                  : json(parameter.schema, tool, true) + " " + pattern(format.parameter_end);
      (parameter.is_required ? required : optional)
          .push_back(pattern(format.parameter_start, parameter.name, is_text) + " " + value);
    }
    const std::string others =
        rules_.add("optional", optional.empty() ? R"("")" : any_of_these(optional) + "*");
    std::string body = others;
    for (const std::string& parameter : required) body += fmt::format(" {} {}", parameter, others);
    return body;
  }

  std::string bare_value() {
    if (!bare_value_.empty()) return bare_value_;
    bare_value_ = rules_.reserve("bare");
    rules_.define(
        bare_value_,
        fmt::format(
            R"gbnf({1} {2} | {3} | "true" | "false" | "null" | "[" ({0} ("," {0})*)? "]" | )gbnf"
            R"gbnf("{{" ({4} ":" {0} ("," {4} ":" {0})*)? "}}")gbnf",
            bare_value_, gbnf_literal(kBareQuote), text_until(kBareQuote),
            add_schema(rules_, {{"type", "number"}}, true).name, word()));
    return bare_value_;
  }

  /// This format's templates sort the keys, so models do too.
  std::string bare_arguments(const ToolSchema& tool) {
    std::map<std::string_view, const ToolSchema::Parameter*, std::greater<>> sorted;
    for (const ToolSchema::Parameter& parameter : tool.parameters)
      sorted[parameter.name] = &parameter;
    // The members from one on, where one has come before them and where none has.
    std::string later = R"("")";
    std::string first = later;
    for (const auto& item : sorted) {
      const ToolSchema::Parameter& parameter = *item.second;
      std::string value;
      if (parameter.may_be_text()) {
        value = gbnf_literal(kBareQuote) + " " + raw_text(parameter, tool, kBareQuote);
      } else if (parameter.types.contains("array") || parameter.types.contains("object")) {
        note("the schema at #/properties/" + parameter.name, tool);
        value = bare_value();
      } else {
        value = json(parameter.schema, tool, {{"type", "number"}});
      }
      const std::string member = rules_.add(
          "member", fmt::format("{} {} {}", gbnf_literal(parameter.name + ":"), value, later));
      first = parameter.is_required ? member : rules_.add("first", any_of_these({member, first}));
      const std::string next = R"("," )" + member;
      later = rules_.add("later", parameter.is_required ? next : any_of_these({next, later}));
    }
    return fmt::format(R"("{{" {} "}}")", first);
  }

  /// One call, from a head or the rest of one.
  std::string call(std::string_view head) {
    constexpr std::string_view kName = "$name";
    const std::size_t name = head.find(kName);
    const std::string after_name = pattern(head.substr(name + kName.size()));
    std::vector<std::string> tools;
    tools.reserve(shape_.tools.size());
    for (std::size_t i = 0; i < shape_.tools.size(); ++i) {
      tools.push_back(
          fmt::format("{} {} {}", gbnf_literal(shape_.tools[i].name), after_name, arguments_[i]));
    }
    return rules_.add("call", fmt::format("{} {} {}", pattern(head.substr(0, name)),
                                          any_of_these(tools), pattern(shape_.format->tail)));
  }

  std::string any_call(std::string_view before, std::span<const std::string_view> heads) {
    std::vector<std::string> calls;
    for (const std::string_view head : heads)
      calls.push_back(call(std::string(before).append(head)));
    return any_of_these(calls);
  }

  std::string after_first_call() {
    const CallFormat& format = *shape_.format;
    const std::string close = space() + " " + pattern(format.close);
    if (shape_.has_one_call) return rules_.add("close", close);
    return rules_.add("further", fmt::format("({} {} {})* {}", space(), pattern(format.separator),
                                             any_call("", format.heads), close));
  }

  std::string calls() {
    const CallFormat& format = *shape_.format;
    const std::string first =
        any_call(format.open, format.leading_heads.empty() ? format.heads : format.leading_heads);
    return first + " " + after_first_call();
  }

  std::string content_or_calls() {
    Exits exits;
    for (const std::string_view head : shape_.format->heads) {
      std::string whole = std::string(shape_.format->open).append(head);
      if (whole.starts_with('(')) whole.erase(0, whole.find(')') + 1);
      const std::string_view marker = literal_start(whole);
      std::optional<std::string>& then = exits[std::string(marker)];
      if (!shape_.tools.empty())
        then = call(std::string_view(whole).substr(marker.size())) + " " + after_first_call();
    }
    return add_free_text(rules_, exits, true);
  }

  std::string content(const OutputSchema& output) {
    const Json schema = parse_json(output.json, "the schema");
    const SchemaRule rule = add_schema(rules_, schema, schema);
    if (output.strict && !rule.unenforced.empty()) {
      fail(ErrorKind::kInvalidArgument,
           "the schema has keywords that cannot be enforced: {:.1000}; remove them, or set strict "
           "to false to go on without them",
           fmt::format("{}", fmt::join(rule.unenforced, ", ")));
    }
    unenforced_.insert(unenforced_.end(), rule.unenforced.begin(), rule.unenforced.end());
    return pattern(shape_.framing != nullptr ? shape_.framing->content_start : "") + " " +
           rule.name;
  }

  std::string with_reasoning(const std::string& answer, bool is_free) {
    if (!shape_.starts_in_reasoning && !shape_.may_reason) return answer;
    const Framing& framing = *shape_.framing;
    const std::string then =
        is_free ? answer
                : rules_.add("after",
                             fmt::format("{} {} {}", space(), pattern(framing.bridge), answer));
    // A reply that ended here, perhaps after a call, would leave an agent with nothing.
    std::string reasoning = add_free_text(rules_, {{std::string(framing.end), then}}, false);
    if (shape_.starts_in_reasoning) return reasoning;
    return fmt::format("{} {} {} | {}", space(), gbnf_literal(framing.start), reasoning, answer);
  }

  const ReplyShape& shape_;
  bool follows_tools_;
  GrammarRules rules_;
  /// For each tool.
  std::vector<std::string> arguments_;
  std::map<std::string, std::string> texts_;
  std::string bare_value_;
  std::vector<std::string> unenforced_;
};

}  // namespace

ReplyGrammar make_reply_grammar(const ReplyShape& shape, const std::optional<OutputSchema>& schema,
                                const Vocabulary& vocabulary) {
  ReplyGrammar grammar = ReplyGrammarWriter(shape, true).write(schema);
  if (shape.tools.empty() || grammar.text.empty()) return grammar;
  try {
    check_grammar(grammar.text, *vocabulary.get());
  } catch (const Error& error) {
    grammar = ReplyGrammarWriter(shape, false).write(schema);
    grammar.unenforced.push_back(fmt::format("the tools' schemas ({})", error.what()));
  }
  return grammar;
}

}  // namespace baton
