// Random valid calls, as each template writes them, must pass the grammar and parse back equal.

#include <fmt/format.h>

#include "base/text.h"
#include "chat/pattern.h"
#include "chat/reply_grammar.h"
#include "chat/reply_parser.h"
#include "support/grammars.h"
#include "support/templates.h"

namespace baton {
namespace {

struct Example {
  Json schema;
  Json value;
};

/// Makes a schema and a value of it. It avoids only what some template would write alike for two
/// values, such as a string "null" where null is allowed too.
class ExampleMaker {
 public:
  ExampleMaker(Dice& dice, bool has_undeclared) : dice_(dice), has_undeclared_(has_undeclared) {}

  Example arguments() {
    if (!dice_.one_in(4)) return object(2);
    // The other branch gives the same key another type.
    Example own = object(1);
    const Json text = dice_.pick(std::vector<Json>{"42", 42});
    own.schema["properties"].update({{"id", {{"type", text.is_string() ? "string" : "integer"}}},
                                     {"kind", {{"const", "own"}}}});
    own.schema["required"].push_back("kind");
    own.value.update({{"id", text}, {"kind", "own"}});
    const Json other = {{"type", "object"},
                        {"required", {"kind"}},
                        {"properties",
                         {{"id", {{"type", text.is_string() ? "integer" : "string"}}},
                          {"kind", {{"const", "other"}}}}}};
    own.schema = {{"oneOf", dice_.one_in(2) ? Json{own.schema, other} : Json{other, own.schema}}};
    return own;
  }

 private:
  Json text() {
    return dice_.pick(std::vector{"42", "true", "None", "", " a ", "\nb\n\n", "a\"b'c\\", "it's",
                                  "é😀\u00a0", "<b>x</b>", "a </parameter> b </arg_value>.",
                                  R"({"a": [1]})", "f(1), 2", "\t\x01", "x: y}"});
  }

  Example value(int depth) {
    switch (dice_.between(0, depth > 0 ? 11 : 7)) {
      case 0:
        return {{{"type", "integer"}},
                dice_.pick(std::vector<std::int64_t>{0, -7, 42, 9007199254740993})};
      case 1:
        return {{{"type", "number"}}, dice_.pick(std::vector<Json>{1.5, -0.25, 3, 1e-7, 1e21})};
      case 5:
        return {{{"type", "number"}, {"minimum", 1e-6}, {"maximum", 1}},
                dice_.pick(std::vector<Json>{1e-6, 2.5e-5, 0.001, 1})};
      case 2:
        return {{{"type", "boolean"}}, dice_.one_in(2)};
      case 3: {
        const Json values = {"7", "Zürich", "it's", "a \"b\"", 8};
        return {{{"enum", values}}, values[dice_.between(0, 4)]};
      }
      case 4:
        return {{{"type", {"integer", "string"}}},
                dice_.pick(std::vector<Json>{5, "five", "05", "1.10"})};
      case 8:
      case 9:
        return object(depth - 1);
      case 10: {
        const Example item = value(depth - 1);
        return {{{"type", "array"}, {"items", item.schema}},
                Json::array_t(dice_.between(0, 2), item.value)};
      }
      case 11:
        if (dice_.one_in(3))
          return {{{"const", {{"b", {1, "2"}}, {"a", true}}}}, {{"a", true}, {"b", {1, "2"}}}};
        return {{{"type", "object"}, {"additionalProperties", {{"type", "string"}}}},
                {{"Content-Type", text()}, {"og:title", text()}}};
      default:
        return {{{"type", "string"}}, text()};
    }
  }

  Example object(int depth) {
    std::vector<std::string> keys = {"end",  "start", "Content-Type", "a b", "é",
                                     "item", "x.y",   "a&b",          "q>"};
    if (depth < 2) keys.pop_back();
    Example made{{{"type", "object"}, {"properties", Json::object()}, {"required", Json::array()}},
                 Json::object()};
    std::vector<std::pair<std::string, Json>> members;
    for (const std::string& key : keys) {
      if (!dice_.one_in(3)) continue;
      const Example member = value(depth);
      made.schema["properties"][key] = member.schema;
      if (dice_.one_in(4)) continue;
      if (dice_.one_in(2)) made.schema["required"].push_back(key);
      members.emplace(members.begin() + dice_.between(0, members.size()), key, member.value);
    }
    if (has_undeclared_ && dice_.one_in(3))
      members.emplace_back("extra", dice_.one_in(2) ? Json("more") : Json(3));
    for (auto& [key, member] : members) made.value[key] = std::move(member);
    return made;
  }

  Dice& dice_;
  bool has_undeclared_;
};

/// What a model would write for the calls.
std::string written(const ChatTemplate& source, const std::vector<ToolCall>& calls,
                    std::span<const ToolSchema> tools) {
  std::vector<ChatMessage> messages = {{"user", "@question"}};
  const auto after_question = [&] {
    const std::string prompt = source.render(messages, tools, Json::object(), true).text;
    return prompt.substr(prompt.rfind("@question"));
  };
  const std::string opening = after_question();
  messages.push_back({.role = "assistant", .tool_calls = calls});
  for (const ToolCall& call : calls)
    messages.push_back({.role = "tool", .content = "@result", .tool_call_id = call.id});
  std::string text = after_question();
  text.resize(text.find("@result"));
  if (text.starts_with(opening)) text.erase(0, opening.size());

  const CallFormat& format = source.call_format();
  const std::string start =
      format.open + (format.leading_heads.empty() ? format.heads : format.leading_heads)[0];
  while (!text.empty() && match_pattern(start, text, true).fit != Fit::kYes) text.erase(0, 1);
  std::size_t end = text.size();
  for (const std::string& marker : {format.stop, source.end_of_turn()}) {
    if (!marker.empty()) end = std::min(end, text.find(marker, 1));
  }
  return text.substr(0, end);
}

std::vector<ReplyPiece> pieces_of(const ReplyShape& shape, std::string_view text) {
  ReplyParser parser = make_reply_parser(shape);
  std::vector<ReplyPiece> pieces = parser.push(text);
  for (const ReplyPiece& piece : parser.finish()) {
    if (pieces.empty() || piece.kind != pieces.back().kind) pieces.push_back({piece.kind, ""});
    pieces.back().text += piece.text;
  }
  return pieces;
}

void check_round_trip(const ChatTemplate& source, const std::vector<Example>& examples,
                      bool must_call) {
  std::vector<Tool> tools;
  std::vector<ToolCall> calls;
  for (const Example& example : examples) {
    tools.push_back({fmt::format("tool_{}", tools.size()), "A tool", serialize(example.schema)});
    calls.push_back(
        {fmt::format("call0000{}", calls.size()), tools.back().name, serialize(example.value)});
  }
  const ReplyShape shape{.framing = source.framing(),
                         .format = source.call_format(),
                         .tools = read_tools(tools),
                         .must_call = must_call};
  const std::string text = written(source, calls, shape.tools);
  SCOPED_TRACE(tools[0].parameters + "\n" + tools.back().parameters + "\n" + text);
  const ReplyGrammar grammar = make_reply_grammar(shape, std::nullopt);
  if (!grammar.text.empty()) {
    const std::size_t accepted = bytes_accepted(grammar.text, text);
    ASSERT_GT(accepted, text.size()) << "refused at: " << text.substr(accepted);
  }
  const std::vector<ReplyPiece> pieces = pieces_of(shape, text);
  ASSERT_EQ(pieces.size(), 2 * calls.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    ASSERT_EQ(pieces[2 * i].text, calls[i].name);
    ASSERT_EQ(nlohmann::json::parse(pieces[(2 * i) + 1].text, nullptr, false),
              nlohmann::json::parse(calls[i].arguments))
        << pieces[(2 * i) + 1].text;
  }
}

TEST(Calls, MakeTheRoundTripThroughEveryTemplate) {
  const int rounds = fuzz_rounds(24);
  for (const auto& [name, source] : sample_templates()) {
    SCOPED_TRACE(name);
    Dice dice(name.size());
    for (int round = 0; round < rounds && !HasFatalFailure(); ++round) {
      const bool must_call = round % 3 == 0;
      ExampleMaker maker(dice, !must_call);
      std::vector<Example> examples = {maker.arguments()};
      if (!source.call_format().is_single && dice.one_in(2)) examples.push_back(maker.arguments());
      check_round_trip(source, examples, must_call);
    }
  }
}

TEST(Calls, NullMakesTheRoundTripWhereATemplateWritesIt) {
  const Json nullable = {{"type", {"string", "null"}}};
  const Example example{
      {{"properties",
        {{"a", {{"items", {{"type", {"integer", "null"}}}}, {"type", "array"}}}, {"b", nullable}}}},
      {{"a", {nullptr, 1}}, {"b", nullptr}}};
  for (const auto& [name, source] : sample_templates()) {
    SCOPED_TRACE(name);
    // This one leaves a null member out.
    if (name != "MiniMax-M3") check_round_trip(source, {example}, true);
  }
}

TEST(Calls, ThatBreakTheirSchemaPassInNoTemplate) {
  const std::vector<ToolSchema> tools = read_tools({{"set", "A tool", R"({"required": ["n"],
      "properties": {"s": {"type": "string"}, "n": {"type": "integer", "maximum": 3}}})"}});
  for (const auto& [name, source] : sample_templates()) {
    const bool has_marker = source.call_format().leading_heads.empty();
    const std::string grammar =
        make_reply_grammar(
            {.format = source.call_format(), .tools = tools, .must_call = !has_marker},
            std::nullopt)
            .text;
    const std::string valid =
        written(source, {{"call00001", "set", R"({"n": 3, "s": "a"})"}}, tools);
    EXPECT_TRUE(grammar_accepts(grammar, valid)) << name;
    for (const char* arguments :
         {R"({"n": 4})", R"({"s": "a"})", R"({"s": "a", "n": 4})", R"({"n": "x"})"}) {
      const std::string text = written(source, {{"call00001", "set", arguments}}, tools);
      EXPECT_FALSE(grammar_accepts(grammar, text)) << name << arguments;
    }
  }
}

}  // namespace
}  // namespace baton
