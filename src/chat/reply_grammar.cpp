#include "chat/reply_grammar.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "chat/pattern.h"
#include "grammar/free_text.h"
#include "grammar/schema.h"
#include "grammar/spelling.h"

namespace baton {
namespace {

std::string any_of_these(const std::vector<std::string>& alternatives) {
  return fmt::format("({})", fmt::join(alternatives, " | "));
}

class ReplyGrammarWriter {
 public:
  explicit ReplyGrammarWriter(const ReplyShape& shape) : shape_(shape) {}

  ReplyGrammar write(const std::optional<OutputSchema>& schema) {
    const bool is_free = !schema && !shape_.must_call;
    // Without a marker, nothing tells a call from content until it is under way.
    if (is_free && (!shape_.format || !shape_.format->leading_heads.empty())) return {};
    if (!shape_.tools.empty()) {
      const schema::Notation notation = notation_of(present(shape_.format));
      for (const ToolSchema& tool : shape_.tools) arguments_.push_back(arguments(tool, notation));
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

  /// `types` are the words that `$type` may be.
  std::string pattern(std::string_view text, const std::vector<std::string>& types = {}) {
    std::string body = R"("")";
    while (!text.empty()) {
      body += ' ';
      if (const std::string literal = take_literal(text); !literal.empty()) {
        body += gbnf_literal(literal);
      } else if (text[0] != '$') {
        body += text[0] == '~' ? space() : std::string(text[0] == '(' ? "(" : ")?");
        text.remove_prefix(1);
      } else if (take_placeholder(text) == "$type") {
        std::vector<std::string> words = types;
        for (std::string& word : words) word = gbnf_literal(word);
        body += any_of_these(words);
      } else {
        body += rules_.add("word", "[a-zA-Z0-9_-]{1,40}");
      }
    }
    return rules_.add("marker", body);
  }

  /// The strings that the parser would not end early.
  std::string tagged_text(const CallFormat& format) {
    std::vector<std::string> endings = format.value_endings(true);
    for (std::string& ending : endings) ending = pattern_regex(ending);
    // The true end would follow as the next marker.
    if (format.quote.empty()) endings.push_back(pattern_regex(format.parameter_end + "~") + "$");
    schema::Effort effort;
    const schema::Automaton ended = schema::compile_regex(
        fmt::format("{}", fmt::join(endings, "|")), schema::Match::kMaybe, effort);
    return schema::plain_texts(rules_, combine(schema::Automaton::of_any_text(),
                                               schema::Combination::kFirstOnly, ended, effort));
  }

  schema::Tags tags_of(const CallFormat& format) {
    const auto around_key = [](const std::string& text) {
      const std::size_t at = std::min(text.find("$key"), text.size());
      return std::pair(text.substr(0, at), text.substr(std::min(at + 4, text.size())));
    };
    const auto [before_key, before_value] = around_key(format.parameter_start);
    const auto [after_value, after_key] = around_key(format.parameter_end);
    const std::string quote = literal_pattern(format.quote);
    schema::Tags tags{.before_key = pattern(before_key),
                      .before_text = pattern(before_value + quote, {format.text_type}),
                      .after_text = pattern(quote + after_value),
                      .before_other = pattern(before_value, format.other_types),
                      .after_other = pattern(after_value),
                      .separator = pattern(format.parameter_separator),
                      .takes_json_strings = !quote.empty() && format.quote != "\"",
                      .item_key = format.item_key};
    tags.any_text = rules_.add(
        "text", schema::in_turn({tags.before_text, tagged_text(format), tags.after_text}));
    if (after_value != format.parameter_end) tags.after_key = pattern(after_key);
    return tags;
  }

  /// A call that is forced has only the declared properties, since a model that did not mean to
  /// call could go on with others for ever.
  schema::Notation notation_of(const CallFormat& format) {
    schema::Notation notation{.is_call = true,
                              .is_open = !shape_.must_call,
                              .has_python = format.syntax != ArgumentSyntax::kJson};
    if (format.syntax == ArgumentSyntax::kBareKeys) {
      notation.quote = format.quote;
      notation.key_pattern = R"(^([^:}<\s][^:]*)?$)";
    } else if (format.syntax == ArgumentSyntax::kTagged) {
      notation.tags = tags_of(format);
      const std::string& start = format.parameter_start;
      notation.key_pattern = fmt::format(
          "^[^/{0}][^{0}]*$", regex_literal(key_stops(start.substr(start.find("$key") + 4))));
      notation.spell_key = [&format](const std::string& key) { return format.spell_key(key); };
    }
    return notation;
  }

  std::string arguments(const ToolSchema& tool, const schema::Notation& notation) {
    const auto note = [&](std::string_view what) {
      unenforced_.push_back(fmt::format("{} of the tool {}", what, tool.name));
    };
    try {
      if (rules_.is_full())
        fail(ErrorKind::kInvalidArgument, "the tools before it have filled the grammar");
      const SchemaRule rule = add_schema(rules_, tool.schema, tool.schema, notation);
      std::ranges::for_each(rule.unenforced, note);
      return rule.name;
    } catch (const Error& error) {
      note(fmt::format("the schema ({})", error.what()));
    }
    return rules_.once("any arguments", [&] {
      rules_.effort = 0;
      return add_schema(rules_, true, true, notation).name;
    });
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
    return rules_.add("call",
                      fmt::format("{} {} {}", pattern(head.substr(0, name)), any_of_these(tools),
                                  pattern(present(shape_.format).tail)));
  }

  std::string any_call(std::string_view before, std::span<const std::string> heads) {
    std::vector<std::string> calls;
    for (const std::string_view head : heads)
      calls.push_back(call(std::string(before).append(head)));
    return any_of_these(calls);
  }

  std::string after_first_call() {
    const CallFormat& format = present(shape_.format);
    const std::string close = pattern((format.close.empty() ? "~" : "~" + format.close + "~") +
                                      "(" + literal_pattern(format.stop) + ")");
    if (shape_.has_one_call) return rules_.add("close", close);
    return rules_.add("further", fmt::format("({} {} {})* {}", space(), pattern(format.separator),
                                             any_call("", format.heads), close));
  }

  std::string calls() {
    const CallFormat& format = present(shape_.format);
    const std::string first =
        any_call(format.open, format.leading_heads.empty() ? format.heads : format.leading_heads);
    // Where content has an end marker, calls may follow an empty content.
    const bool is_framed = shape_.framing && !shape_.framing->content_end.empty();
    return fmt::format("{}? {} {}", pattern(is_framed ? shape_.framing->content_start : ""), first,
                       after_first_call());
  }

  std::string content_or_calls() {
    Exits exits;
    for (const std::string_view head : present(shape_.format).heads) {
      const std::string whole = std::string(present(shape_.format).open).append(head);
      std::string_view rest = whole;
      if (rest.starts_with('(')) rest.remove_prefix(rest.find(')') + 1);
      std::optional<std::string>& then = exits[take_literal(rest)];
      if (!shape_.tools.empty()) then = call(rest) + " " + after_first_call();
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
    if (!shape_.framing) return rule.name;
    return fmt::format("{} {} {}?",
                       pattern(shape_.starts_in_content ? "" : shape_.framing->content_start),
                       rule.name, pattern(shape_.framing->content_end));
  }

  std::string with_reasoning(const std::string& answer, bool is_free) {
    if (!shape_.starts_in_reasoning && !shape_.may_reason) return answer;
    const Framing& framing = present(shape_.framing);
    const std::string then =
        is_free ? answer
                : rules_.add("after",
                             fmt::format("{} {} {}", space(), pattern(framing.bridge), answer));
    // A reply that ended here, perhaps after a call, would leave an agent with nothing.
    std::string reasoning = add_free_text(rules_, {{std::string(framing.end), then}}, false);
    if (shape_.starts_in_reasoning) return reasoning;
    const std::string unopened = framing.may_only_close && !is_free
                                     ? fmt::format("{} {} | ", gbnf_literal(framing.end), then)
                                     : "";
    return fmt::format("{} {} {} | {}{}", space(), gbnf_literal(framing.start), reasoning, unopened,
                       answer);
  }

  const ReplyShape& shape_;
  GrammarRules rules_;
  /// For each tool.
  std::vector<std::string> arguments_;
  std::vector<std::string> unenforced_;
};

}  // namespace

ReplyGrammar make_reply_grammar(const ReplyShape& shape,
                                const std::optional<OutputSchema>& schema) {
  return ReplyGrammarWriter(shape).write(schema);
}

}  // namespace baton
