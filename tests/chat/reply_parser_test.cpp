#include "chat/reply_parser.h"
#include "base/types.h"

#include <cstdlib>
#include <random>

#include "base/text.h"
#include "chat/pattern.h"
#include "chat/text_stream.h"
#include "support/templates.h"
#include "support/testing.h"

namespace baton {

void PrintTo(const ReplyPiece& piece, std::ostream* out) {
  *out << static_cast<int>(piece.kind) << ':' << printable(piece.text);
}

namespace {

using Pieces = std::vector<ReplyPiece>;
using enum ReplyPiece::Kind;

ReplyShape shape_of(const CallFormat& format, const Framing& framing = usual_framing()) {
  return {.framing = framing, .format = format, .tools = read_tools({{"ping"}, {"edit", "", R"({
    "properties": {"text": {"type": "string"}, "line": {"type": "integer"}, "any": {},
                   "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
                   "flag": {"$ref": "#/$defs/flag"}},
    "$defs": {"flag": {"type": "boolean"}}})"}})};
}

ReplyShape shape_of(std::string_view name, const Framing& framing = usual_framing()) {
  const auto fixed = std::ranges::find(fixed_formats(), name, &CallFormat::name);
  return shape_of(fixed != fixed_formats().end()
                      ? *fixed
                      : sample_templates().at(std::string(name)).call_format(),
                  framing);
}

/// What a client has once it has joined the pieces of these tokens.
Pieces joined(ReplyParser parser, const std::vector<std::string>& tokens,
              const std::vector<std::string>& stops = {}) {
  Pieces all;
  const auto add = [&](const Pieces& more) {
    for (const ReplyPiece& piece : more) {
      EXPECT_EQ(piece.text, valid_utf8(piece.text));
      if (piece.kind == kCall || all.empty() || all.back().kind != piece.kind)
        all.push_back({piece.kind, ""});
      all.back().text += piece.text;
    }
  };
  TextStream text(stops);
  for (const std::string& token : tokens) {
    if (!text.stopped()) add(parser.push(text.push(token)));
  }
  add(parser.push(text.finish()));
  add(parser.finish());
  return all;
}

Pieces parsed(const ReplyShape& shape, const std::string& text) {
  return joined(make_reply_parser(shape), {text});
}

TEST(ReplyParser, SeparatesReasoningContentAndCalls) {
  EXPECT_EQ(parsed(shape_of("Hermes"),
                   "<think>\nhm, <tool_call>\n</think>\n\nOn it.\n<tool_call>\n"
                   R"({"name": "edit", "arguments": {"text": "}\"</tool_call>"}})"
                   "\n</tool_call>\n<tool_call>{\"name\":\"ping\"}</tool_call>\n"),
            (Pieces{{kReasoning, "hm, <tool_call>"},
                    {kContent, "On it."},
                    {kCall, "edit"},
                    {kArguments, R"({"text": "}\"</tool_call>"})"},
                    {kCall, "ping"},
                    {kArguments, "{}"}}));
}

TEST(ReplyParser, TextThatOnlyResemblesAMarkerStaysAsItIs) {
  for (const std::string text :
       {" a <think> b </think> \n", "use <tool_call> tags", R"(<tool_call>{"name": "ed)",
        R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)"}) {
    EXPECT_EQ(parsed(shape_of("Hermes"), text), (Pieces{{kContent, text}}));
  }
  const std::string late = R"(Say {"name": "ping", "parameters": {}})";
  EXPECT_EQ(parsed(shape_of("Llama 3"), late), (Pieces{{kContent, late}}));
}

TEST(ReplyParser, ForgivesWhatModelsOftenGetWrong) {
  const Pieces call = {{kCall, "edit"}, {kArguments, R"({"line": 1})"}};
  for (const char* text : {R"(<tool_call>{"arguments": {"line": 1}, "name": "edit"}</tool_call>)",
                           R"({"name": "edit", "arguments": {"line": 1}})",
                           R"(<tool_call>{"name": "edit", "parameters": {"line": 1}}</tool_call>)",
                           R"(<tool_call>{"name": "edit", "arguments": "{\"line\": 1}"})"}) {
    EXPECT_EQ(parsed(shape_of("Hermes"), text), call) << text;
  }
  EXPECT_EQ(parsed(shape_of("tagged-calls"),
                   "<function=edit><parameter=line>1</parameter>"
                   "<parameter=line>2</parameter></function>"),
            call);
}

TEST(ReplyParser, ATaggedValueHasItsSchemasType) {
  const auto value = [](const std::string& key, const std::string& text) {
    const Pieces pieces =
        parsed(shape_of("tagged-calls"), "<tool_call>\n<function=edit>\n<parameter=" + key + ">\n" +
                                             text + "\n</parameter>\n</function>\n</tool_call>");
    return Json::parse(pieces.at(1).text).at(key);
  };
  EXPECT_EQ(value("text", "12"), "12");
  EXPECT_EQ(value("text", "\n  \"é\"\\\n"), "\n  \"é\"\\\n");
  EXPECT_EQ(value("text", ""), "");
  EXPECT_EQ(value("text", "<parameter>a</parameter>\n</b>"), "<parameter>a</parameter>\n</b>");
  EXPECT_EQ(value("line", "12"), 12);
  EXPECT_EQ(value("note", "12"), "12");
  EXPECT_EQ(value("note", "null"), nullptr);
  EXPECT_EQ(value("flag", "True"), true);
  EXPECT_EQ(value("any", "[1]"), Json::array({1}));
  EXPECT_EQ(value("any", "1.10"), "1.10");
  EXPECT_EQ(value("unknown", "so so"), "so so");
}

TEST(ReplyParser, AValueThatIsCutShortIsNotClosed) {
  EXPECT_EQ(parsed(shape_of("keyed"), "<tool_call>edit<arg_key>text</arg_key><arg_value>half"),
            (Pieces{{kCall, "edit"}, {kArguments, R"({"text": "half)"}}));
}

TEST(ReplyParser, ReadsChannels) {
  EXPECT_EQ(parsed(shape_of("gpt-oss", fixed_framings().front()),
                   "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary"
                   "<|message|>Wait.<|end|><|start|>assistant<|channel|>commentary "
                   "to=functions.ping <|constrain|>json<|message|>{}"),
            (Pieces{{kReasoning, "hm"}, {kContent, "Wait."}, {kCall, "ping"}, {kArguments, "{}"}}));
}

TEST(ReplyParser, CanLeaveReasoningInTheContentAndKeepToOneCall) {
  ReplyShape shape = shape_of("keyed");
  shape.separates_reasoning = false;
  shape.has_one_call = true;
  EXPECT_EQ(parsed(shape, "<think>\na\n</think>\n\nb<tool_call>ping</tool_call><tool_call>ping"),
            (Pieces{{kContent, "<think>\na\n</think>\n\nb"}, {kCall, "ping"}, {kArguments, "{}"}}));
}

TEST(ReplyParser, AClientsStopTextsCountOnlyInTheAnswer) {
  ChatTurn turn{.parser = make_reply_parser(shape_of("keyed"))};
  turn.stop_answer_at({"END"});
  EXPECT_EQ(joined(turn.parser, {"<think>END</think>EN<tool_call>edit<arg_key>text</arg_key>",
                                 "<arg_value>END</arg_value></tool_call>a E", "ND b"}),
            (Pieces{{kReasoning, "END"},
                    {kContent, "EN"},
                    {kCall, "edit"},
                    {kArguments, R"({"text": "END"})"},
                    {kContent, "a "}}));
}

/// Whole markers, broken ones, JSON and broken characters, mostly in an order that makes calls.
std::string random_reply(const ReplyShape& shape, std::mt19937& random) {
  const CallFormat& format = present(shape.format);
  const Framing& framing = present(shape.framing);
  const auto pick = [&](const auto& list) { return list[random() % list.size()]; };
  std::vector<std::string> heads = format.heads;
  for (const auto& more : {format.leading_heads, format.sloppy_heads})
    heads.insert(heads.end(), more.begin(), more.end());
  const std::vector<std::string> noise = {" ",  "\n",   "é",    "😀",   "\xF0\x9F", "<", "｜",
                                          "\"", "\\",   "{",    "}",    "[",        "]", ",",
                                          "1",  "null", "word", "STOP", R"(<|"|>)"};
  const std::vector<std::string> values = {R"({"text": "a}\"é", "any": [{}]})", "{}", R"("{}")",
                                           R"({text:<|"|>a,b<|"|>,any:[1]})"};
  std::string text;
  const auto add = [&](std::string part) {
    if (random() % 8 == 0) part.resize(random() % (part.size() + 1));
    text += part;
    while (random() % 8 == 0) text += pick(noise);
  };
  for (const std::string& part :
       {framing.start, std::string("hm"), framing.end, framing.bridge, framing.content_start}) {
    if (random() % 3 > 0) add(spell_pattern(part));
  }
  add(spell_pattern(format.open));
  for (auto calls = random() % 4; calls > 0; --calls) {
    add(spell_pattern(pick(heads), pick(std::vector{"ping", "edit", "edit", "other"})));
    if (format.syntax != ArgumentSyntax::kTagged) add(pick(values));
    while (format.syntax == ArgumentSyntax::kTagged && random() % 3 > 0) {
      std::string start = spell_pattern(format.parameter_start);
      add(start.replace(start.find('0'), 1, pick(std::vector{"text", "line", "note", "any"})));
      add(format.quote + pick(noise) + pick(noise) + format.quote +
          spell_pattern(format.parameter_end));
    }
    add(spell_pattern(format.tail) + spell_pattern(calls > 1 ? format.separator : format.close));
  }
  return text;
}

TEST(ReplyParser, HoweverAReplyIsCutIntoTokensItsPiecesAddUpToTheWhole) {
  const int rounds = fuzz_rounds(300);
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (const CallFormat& format : sample_formats()) {
    ReplyShape shape = shape_of(format);
    int with_calls = 0;
    for (std::int64_t round = 0; round < rounds; ++round) {
      shape.framing = random() % 4 == 0 ? usual_framing()
                                        : fixed_framings()[random() % fixed_framings().size()];
      shape.starts_in_reasoning = !shape.framing->start.empty() && random() % 4 == 0;
      shape.separates_reasoning = random() % 4 > 0;
      shape.has_one_call = random() % 4 == 0;
      ChatTurn turn{.parser = make_reply_parser(shape)};
      if (random() % 2 == 0) turn.stop_answer_at({"word ", "\n\n"});
      const ReplyParser& parser = turn.parser;
      const std::string text = random_reply(shape, random);
      const Pieces whole = joined(parser, {text}, {"STOP"});
      with_calls += std::ranges::count(whole, kCall, &ReplyPiece::kind) > 0 ? 1 : 0;
      for (const std::size_t longest : {1, 3, 20}) {
        std::vector<std::string> tokens;
        for (std::size_t at = 0; at < text.size(); at += tokens.back().size())
          tokens.push_back(text.substr(at, 1 + (random() % longest)));
        ASSERT_EQ(joined(parser, tokens, {"STOP"}), whole)
            << format.name << ": " << printable(text);
      }
    }
    EXPECT_GT(with_calls, rounds / 50) << format.name;
  }
}

}  // namespace
}  // namespace baton
