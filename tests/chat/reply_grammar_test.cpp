#include "chat/reply_grammar.h"

#include <random>

#include "chat/reply_parser.h"
#include "support/grammars.h"
#include "support/templates.h"

namespace baton {
namespace {

class ReplyGrammarTest : public testing::Test {
 protected:
  std::string grammar() const { return make_reply_grammar(shape_, std::nullopt).text; }
  bool accepts(std::string_view text) const { return grammar_accepts(grammar(), text); }

  ReplyShape shape_{.framing = usual_framing(),
                    .may_reason = true,
                    .format = emulated_format(),
                    .tools = read_tools({{"ping"}, {"set", "", R"({"required": ["n", "word"],
    "properties": {"n": {"type": "integer", "minimum": 1, "maximum": 3},
                   "on": {"type": "boolean"}, "word": {"enum": ["a b", "7"]}}})"}})};
};

TEST_F(ReplyGrammarTest, TextIsFreeUpToACallWhichMustBeValidAndEndsTheReply) {
  const std::string call =
      R"(<tool_call>{"name": "set", "arguments": {"n": 2, "word": "7"}}</tool_call>)";
  EXPECT_TRUE(accepts("any <tool_cal> <<tool text é"));
  EXPECT_TRUE(accepts("Well. <" + call + "\n" + call));
  EXPECT_TRUE(accepts("<think>is <tool_call> right?</think>" + call));
  EXPECT_FALSE(accepts(call + " And then"));
  EXPECT_FALSE(
      accepts(R"(<think></think><tool_call>{"name": "other", "arguments": {}}</tool_call>)"));
  EXPECT_FALSE(
      accepts(R"(<tool_call>{"name": "set", "arguments": {"n": 4, "word": "7"}}</tool_call>)"));

  shape_.starts_in_reasoning = true;
  EXPECT_FALSE(accepts("hm " + call));
  shape_.starts_in_reasoning = false;
  shape_.has_one_call = true;
  EXPECT_TRUE(accepts(call));
  EXPECT_FALSE(accepts(call + call));
  shape_.tools.clear();
  EXPECT_TRUE(accepts("text"));
  EXPECT_FALSE(accepts(call));
}

TEST_F(ReplyGrammarTest, InEveryFormatWhatItAllowsIsParsedAsValidCalls) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::vector<Token> tokens = {kZooEnd};
  for (int byte = 1; byte < 256; ++byte) tokens.push_back(byte_token(static_cast<char>(byte)));
  shape_.must_call = true;
  shape_.may_reason = false;
  for (const CallFormat& format : sample_formats()) {
    shape_.format = format;
    shape_.has_one_call = format.is_single;
    for (int round = 0; round < 10; ++round) {
      Grammar matcher = zoo_grammar(grammar());
      std::string text;
      while (true) {
        std::ranges::shuffle(tokens, random);
        const auto next =
            std::ranges::find_if(tokens, [&](Token token) { return matcher.allows(token); });
        ASSERT_NE(next, tokens.end()) << format.name << ": " << text;
        if (*next == kZooEnd) break;
        matcher.accept(*next);
        text += zoo_vocabulary().piece(*next);
      }
      SCOPED_TRACE(std::string(format.name) + ": " + text);
      ReplyParser parser = make_reply_parser(shape_);
      std::vector<ReplyPiece> pieces = parser.push(text);
      std::ranges::copy(parser.finish(), std::back_inserter(pieces));
      ASSERT_TRUE(!pieces.empty() && pieces.size() % 2 == 0);
      for (std::size_t i = 0; i < pieces.size(); i += 2) {
        ASSERT_EQ(pieces[i].kind, ReplyPiece::Kind::kCall);
        const Json arguments = Json::parse(pieces[i + 1].text);
        if (pieces[i].text == "ping") continue;
        EXPECT_THAT(arguments.at("n").get<int>(), testing::AnyOf(1, 2, 3));
        EXPECT_THAT(arguments.at("word").get<std::string>(), testing::AnyOf("a b", "7"));
        EXPECT_TRUE(arguments.value("on", Json(true)).is_boolean());
      }
    }
  }
}

}  // namespace
}  // namespace baton
