#include <fmt/format.h>
#include <llama-cpp.h>

#include <cmath>

#include "base/text.h"
#include "support/grammars.h"

namespace baton {
namespace {

std::string random_expression(Dice& dice, int depth) {
  const std::vector<std::string> leaves = {R"("e")", R"("t")", R"("ta")", R"(" e")",
                                           R"("é")", "[eta]",  "[^e]",    "[a-zé]",
                                           ".",      "r0",     "r1",      "r2"};
  std::string text;
  for (int items = dice.between(1, 3); items > 0; --items) {
    text += depth > 0 && dice.one_in(4) ? "(" + random_expression(dice, depth - 1) + ")"
                                        : dice.pick(leaves);
    text += dice.pick(std::vector<std::string>{"", "", "", "?", "*", "+", "{2}", "{0,2}", "{1,}"}) +
            " ";
  }
  return dice.one_in(3) ? text + "| " + random_expression(dice, depth) : text;
}

std::string random_grammar(Dice& dice) {
  std::string text = "root ::= " + random_expression(dice, 2) + "\n";
  for (int rule = 0; rule < 3; ++rule) {
    text += fmt::format("r{} ::= {} {}\n", rule, dice.one_in(4) ? "" : "[et]",
                        random_expression(dice, 1));
  }
  return text;
}

/// Of single bytes beyond ASCII, libllama also allows some that no character can have.
bool is_compared(Token token) { return token < byte_token('\x80') || token > byte_token('\xFF'); }

std::vector<Token> allowed_by_libllama(llama_sampler* sampler) {
  std::vector<llama_token_data> candidates;
  for (Token token = 0; token < zoo_vocabulary().size(); ++token) {
    if (is_compared(token)) candidates.push_back({token, 0, 0});
  }
  llama_token_data_array all{candidates.data(), candidates.size(), -1, false};
  llama_sampler_apply(sampler, &all);
  std::vector<Token> tokens;
  for (const llama_token_data& one : candidates) {
    if (std::isfinite(one.logit)) tokens.push_back(one.id);
  }
  return tokens;
}

TEST(Grammar, AllowsWhatLibllamasDoesOnRandomGrammars) {
  Dice dice(1);
  const int rounds = fuzz_rounds(400);
  int compared = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string text = random_grammar(dice);
    std::optional<Grammar> ours;
    try {
      ours.emplace(zoo_grammar(text));
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::HasSubstr("left-recursive")) << text;
      continue;
    }
    const LlamaGuard quiet;
    const llama_sampler_ptr theirs(
        llama_sampler_init_grammar(zoo_vocabulary().get(), text.c_str(), "root"));
    for (int step = 0; theirs && step < 4; ++step, ++compared) {
      std::vector<Token> allowed = ours->allowed();
      std::erase_if(allowed, std::not_fn(is_compared));
      ASSERT_EQ(allowed, allowed_by_libllama(theirs.get())) << text << "at step " << step;
      std::erase_if(allowed, [](Token token) { return token <= kZooEnd; });
      if (allowed.empty()) break;
      const Token token = dice.pick(allowed);
      ours->accept(token);
      llama_sampler_accept(theirs.get(), token);
    }
  }
  EXPECT_GT(compared, rounds / 10);
}

TEST(Grammar, ADamagedGrammarGivesAnErrorOrAMaskThatAgreesWithEachToken) {
  Dice dice(2);
  const int rounds = fuzz_rounds(1500);
  int followed = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string text = random_grammar(dice);
    if (dice.one_in(3)) text.insert(8, " &(r0 r1? r2* r0 {1,4})");
    if (dice.one_in(3)) text = replaced(text, R"("t")", dice.one_in(2) ? "<[263]>" : "!<[263]>");
    for (int changes = dice.between(0, 2); changes > 0; --changes) {
      text[dice.between(0, text.size() - 1)] =
          dice.pick(std::string_view("()[]{}<>&!|*+?\"\\-,.0#\n \xC3"));
    }
    try {
      Grammar matcher = zoo_grammar(text);
      for (int step = 0; step < 12; ++step, ++followed) {
        std::vector<Token> one_by_one;
        for (Token token = 0; token < zoo_vocabulary().size(); ++token) {
          if (matcher.allows(token)) one_by_one.push_back(token);
        }
        ASSERT_EQ(matcher.allowed(), one_by_one) << text;
        std::erase_if(one_by_one, [](Token token) { return token <= kZooEnd; });
        if (one_by_one.empty()) break;
        matcher.accept(dice.pick(one_by_one));
      }
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::kInvalidArgument) << text;
    }
  }
  EXPECT_GT(followed, rounds / 2);
}

// libllama also lets such a symbol match from the middle of a token, so it is no reference here.
TEST(Grammar, ATokenSymbolMatchesOneWholeToken) {
  constexpr Token kNamed = 263;
  Grammar matcher = zoo_grammar("root ::= <[263]> !<[263]>");
  EXPECT_THAT(matcher.allowed(), testing::ElementsAre(kNamed));
  matcher.accept(kNamed);
  EXPECT_FALSE(matcher.allows(kNamed));
  EXPECT_FALSE(matcher.allows(kZooEnd));
  ASSERT_TRUE(matcher.allows(kNamed + 1));
  matcher.accept(kNamed + 1);
  EXPECT_TRUE(matcher.allows(kZooEnd));
  EXPECT_FALSE(matcher.allows(kNamed + 1));
}

TEST(Grammar, FollowsDeepBracketsInAGrammarWhoseAlternativesStartAlike) {
  constexpr std::string_view kArithmetic = R"gbnf(
root ::= e
e ::= t "+" e | t "-" e | t
t ::= f "*" t | f "/" t | f
f ::= "(" e ")" | [0-9]+
)gbnf";
  const std::string sum = std::string(2000, '(') + "1+2*3" + std::string(2000, ')');
  EXPECT_TRUE(grammar_accepts(kArithmetic, sum));
  EXPECT_FALSE(grammar_accepts(kArithmetic, sum + ")"));
}

TEST(Grammar, MembersComeInAnyOrderAndAsOftenAsTheyMay) {
  const auto accepts = [](std::string_view count, std::string_view text) {
    return grammar_accepts(fmt::format(R"(root ::= &(comma a b? c* {})
comma ::= ","
a ::= "a"
b ::= "b"
c ::= "c"
)",
                                       count),
                           text);
  };
  for (const char* text : {"a", "b,a", "c,a,c,b,c"}) EXPECT_TRUE(accepts("", text)) << text;
  for (const char* text : {"", "b", "a,a", "b,a,b", "a,", "ab"})
    EXPECT_FALSE(accepts("", text)) << text;
  for (const char* text : {"c,a", "c,c,a"}) EXPECT_TRUE(accepts("{2,3}", text)) << text;
  for (const char* text : {"a", "c,c,c,a"}) EXPECT_FALSE(accepts("{2,3}", text)) << text;
}

TEST(Grammar, OneWithTooManyReadingsFailsItsTokenInsteadOfRunningOn) {
  std::string every_tree = "root ::= s\ns ::= \"a\"";
  for (int child = 0; child < 3000; ++child) every_tree += " s?";
  EXPECT_THAT([&] { grammar_accepts(every_tree, std::string(100'000, 'a')); },
              fails_with(ErrorKind::kInvalidArgument, "too ambiguous"));
}

}  // namespace
}  // namespace baton
