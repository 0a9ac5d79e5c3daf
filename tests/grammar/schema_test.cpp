#include "grammar/schema.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "support/grammars.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct CompiledSchema {
  explicit CompiledSchema(const Json& schema) {
    GrammarRules rules;
    const SchemaRule rule = add_schema(rules, schema, schema);
    grammar = rules.finish(rule.name);
    unenforced = rule.unenforced;
    zoo_grammar(grammar);
  }

  bool accepts(std::string_view text) const { return grammar_accepts(grammar, text); }

  std::string grammar;
  std::vector<std::string> unenforced;
};

CompiledSchema compiled_schema(std::string_view text) {
  return CompiledSchema(parse_json(text, "the schema"));
}

std::string json_list_of(int count, const std::string& item) {
  std::string text = "[" + item;
  for (int i = 1; i < count; ++i) text += "," + item;
  return text + "]";
}

TEST(Schema, NumbersAreEnforcedToTheLastDigit) {
  const auto safe = compiled_schema(
      R"({"type":"integer","minimum":-9007199254740991,"exclusiveMaximum":9007199254740993})");
  for (const char* text : {"-9007199254740991", "9007199254740992", "0"})
    EXPECT_TRUE(safe.accepts(text)) << text;
  for (const char* text : {"-9007199254740992", "9007199254740993", "01", "1.5", "-"})
    EXPECT_FALSE(safe.accepts(text)) << text;

  const auto open = compiled_schema(R"({"exclusiveMinimum":0,"exclusiveMaximum":1})");
  for (const char* text : {"0.0001", "0.999999999999999", "1e-5"})
    EXPECT_TRUE(open.accepts(text)) << text;
  // The last would be rounded to 1.
  for (const char* text : {"0", "0.0", "1", "1e0", "0.99999999999999999"})
    EXPECT_FALSE(open.accepts(text)) << text;
}

TEST(Schema, ABoundedNumberMayHaveAnExponent) {
  const std::vector<const char*> texts = {"1e-07",    "9.9e-7", "1e-06",    "2.5e-06",
                                          "2.6E-6",   "1e-05",  "9.999e-1", "1e0",
                                          "1.01e+00", "3e+16",  "3.1e16",   "1e99"};
  Dice dice(1);
  for (int round = 0; round < 60; ++round) {
    const std::string sign = dice.one_in(4) ? "-" : "";
    const double one = std::stod(sign + dice.pick(texts));
    const double other = dice.one_in(4) ? 0 : std::stod(sign + dice.pick(texts));
    if (one == other) continue;
    const auto [low, high] = std::minmax(one, other);
    const bool is_open = dice.one_in(2);
    const CompiledSchema schema(Json{{"type", "number"},
                                     {is_open ? "exclusiveMinimum" : "minimum", low},
                                     {is_open ? "exclusiveMaximum" : "maximum", high}});
    for (const char* text : texts) {
      const double value = std::stod(sign + text);
      EXPECT_EQ(schema.accepts(sign + text),
                is_open ? low < value && value < high : low <= value && value <= high)
          << sign << text << " between " << low << " and " << high;
    }
  }
}

TEST(Schema, EverySmallIntegerIsJudgedRightly) {
  const auto schema = compiled_schema(R"({"minimum":-37,"maximum":141.5,"multipleOf":7})");
  for (int i = -120; i < 220; ++i)
    EXPECT_EQ(schema.accepts(std::to_string(i)), i >= -37 && i <= 141 && i % 7 == 0) << i;
}

TEST(Schema, LargeCountsAreExact) {
  const auto list = compiled_schema(R"({"items":{"const":0},"minItems":513,"maxItems":2100})");
  const auto word = compiled_schema(R"({"pattern":"^a[a-z]*$","minLength":513,"maxLength":2100})");
  EXPECT_THAT(word.unenforced, IsEmpty());
  for (const int count : {512, 513, 1024, 1025, 2048, 2049, 2100, 2101}) {
    const bool fits = count >= 513 && count <= 2100;
    EXPECT_EQ(list.accepts(json_list_of(count, "0")), fits) << count;
    EXPECT_EQ(word.accepts('"' + std::string(count, 'a') + '"'), fits) << count;
  }
  EXPECT_LT(compiled_schema(R"({"maxLength":2000000000})").grammar.size(), 1000U);
}

TEST(Schema, ADeclaredNameIsNotWrittenTwiceHoweverItIsSpelled) {
  const auto schema =
      compiled_schema(R"({"properties":{"é":{"const":1}},"additionalProperties":{}})");
  EXPECT_TRUE(schema.accepts(R"({"é":1,"\u00e8":2})"));
  EXPECT_FALSE(schema.accepts(R"({"é":1,"é":1})"));
  EXPECT_FALSE(schema.accepts(R"({"é":1,"\u00E9":2})"));
}

TEST(Schema, APropertyThatNothingMeetsIsNoDiscriminator) {
  const auto schema = compiled_schema(
      R"({"type":"object","properties":{"a":{"enum":[]}},"not":{"required":["b"]}})");
  EXPECT_TRUE(schema.accepts("{}"));
}

TEST(Schema, OpenApisNullableAllowsNull) {
  EXPECT_TRUE(compiled_schema(R"({"type":"string","nullable":true})").accepts("null"));
  EXPECT_FALSE(compiled_schema(R"({"type":"string","nullable":false})").accepts("null"));
}

TEST(Schema, UnionsThatStartAlikeDoNotMultiplyTheReadings) {
  const auto schema = compiled_schema(R"({"anyOf":[{"type":"null"},
      {"properties":{"a":{"$ref":"#"},"op":{"const":1}},"required":["a","op"]},
      {"properties":{"a":{"$ref":"#"},"op":{"const":2}},"required":["a","op"]}]})");
  std::string text = "null";
  for (int i = 0; i < 40; ++i) text = fmt::format(R"({{"a":{},"op":{}}})", text, 1 + (i % 2));
  EXPECT_TRUE(schema.accepts(text));
}

TEST(Schema, NamesWhatItDoesNotEnforce) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"properties":{"a/b":{"uniqueItems":true}}})", "uniqueItems at #/properties/a~1b"},
      {R"({"prefixItems":[{},{"format":"colour"}]})", "format at #/prefixItems/1"},
      {R"({"$ref":"#/$defs/a","$defs":{"a":{"pattern":"(a)\\1"}}})", "pattern at #/$defs/a"},
      {R"({"pattern":"(?<=a)b"})", "pattern at #"},
      {R"({"pattern":"a[ab]{40}$"})", "pattern at #"},
      {R"({"pattern":"((a{999}){999}){999}"})", "pattern at #"},
      {R"({"pattern":"^(ab|c)+$","maxLength":90000})", "maxLength at #"},
      {R"({"multipleOf":0.01})", "multipleOf at #"},
      {R"({"multipleOf":99991})", "multipleOf at #"},
      {R"({"oneOf":[{"type":"integer"},{"type":"number"}]})", "oneOf at #"},
      {R"({"type":"string","not":{"const":"a"}})", "not at #"},
      {R"({"if":{"type":"string"},"then":false})", "if at #"},
      {R"({"contains":{"const":1}})", "contains at #"},
      {R"({"dependentRequired":{"a":["b"]}})", "dependentRequired at #"},
      {R"({"unevaluatedProperties":false})", "unevaluatedProperties at #"},
      {R"({"minProperties":2})", "minProperties at #"},
      {R"({"patternProperties":{"\\bx":false}})", "patternProperties at #"},
      {R"({"enum":[[1],[1,2]],"maxItems":1})", "maxItems at #"},
  };
  for (const auto& [schema, named] : cases)
    EXPECT_THAT(compiled_schema(schema).unenforced, ElementsAre(named)) << schema;
  EXPECT_THAT(compiled_schema(R"({"patternProperties":{"\\bx":{}},"additionalProperties":false})")
                  .unenforced,
              ElementsAre("patternProperties at #", "additionalProperties at #"));
}

TEST(Schema, NamesNothingThatCannotMatter) {
  for (const char* schema :
       {R"({"title":"a","default":1,"x-b":{"not":1},"discriminator":{},"required":null})",
        R"({"type":"integer","format":"int32","contains":false})", R"({"if":false})",
        R"({"uniqueItems":true,"maxItems":1})", R"({"not":{"type":"string"}})",
        R"({"enum":[1,2],"not":{"const":1}})", R"({"oneOf":[{"const":1},{"type":"string"}]})"}) {
    EXPECT_THAT(compiled_schema(schema).unenforced, IsEmpty()) << schema;
  }
}

TEST(Schema, RefusesABadSchemaWithItsPlace) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"7", "at # must be an object"},
      {"false", "at # cannot be met"},
      {R"({"items":{"type":"text"}})", "at #/items has an unknown type"},
      {R"({"anyOf":[{"maxLength":-1}]})", "at #/anyOf/0 is malformed: maxLength must be"},
      {R"({"required":[1]})", "required must be an array of strings"},
      {R"({"multipleOf":0})", "multipleOf must be above 0"},
      {R"({"$ref":"#/$defs/a"})", "'#/$defs/a', which does not exist"},
      {R"({"$ref":"other.json#/a"})", "is not fetched"},
      {R"({"allOf":[{"$ref":"#"}]})", "refers to itself"},
      {R"({"properties":{"a":{"$ref":"#"}},"required":["a"]})", "cannot be met"},
      {R"({"properties":{"a":{"type":"integer","minimum":1.2,"maximum":1.8}},"required":["a"]})",
       "at #/properties/a cannot be met"},
      {R"({"type":"string","pattern":"^a{3}$","maxLength":2})", "cannot be met"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT([&] { compiled_schema(one.first); },
                fails_with(ErrorKind::kInvalidArgument, one.second));
  }
}

/// `$defs` 0 to `count`, each of which is `link` with NEXT for a reference to the next.
Json schema_chain(int count, const std::string& link) {
  std::string text = R"({"$ref":"#/$defs/0","$defs":{)";
  for (int i = 0; i < count; ++i) {
    std::string own = link;
    for (std::size_t at = 0; (at = own.find("NEXT")) != std::string::npos;)
      own.replace(at, 4, fmt::format(R"({{"$ref":"#/$defs/{}"}})", i + 1));
    text += fmt::format(R"("{}":{},)", i, own);
  }
  return parse_json(text + fmt::format(R"("{}":{{"type":"string"}}}}}})", count), "the schema");
}

TEST(Schema, SharesWhatReferencesShareAndRefusesBlowUps) {
  for (const char* link : {R"({"allOf":[NEXT,NEXT]})", R"({"anyOf":[NEXT,NEXT]})",
                           R"({"properties":{"a":NEXT,"b":NEXT}})"}) {
    EXPECT_LT(CompiledSchema(schema_chain(50, link)).grammar.size(), 10'000U);
  }
  EXPECT_TRUE(CompiledSchema(schema_chain(2000, R"({"items":NEXT})")).accepts("[[[]]]"));
  const auto is_refused = [](const Json& schema, const std::string& words) {
    EXPECT_THAT([&] { CompiledSchema{schema}; }, fails_with(ErrorKind::kInvalidArgument, words));
  };
  is_refused(schema_chain(200, "NEXT"), "more than 128 references");
  is_refused(schema_chain(40, R"({"allOf":[NEXT],"anyOf":[{"minLength":1},{"maxLength":9}]})"),
             "more than 4096 alternatives");
  is_refused({{"properties", {{std::string(300'000, 'a'), true}}}}, "is too large");
  Json wide;
  for (int i = 0; i < 2000; ++i) wide["properties"][std::to_string(i)] = true;
  EXPECT_TRUE(CompiledSchema(wide).accepts(R"({"7":1,"1999":2})"));
  wide["properties"]["more"] = true;
  is_refused(wide, "more than 2000 properties");
}

TEST(Schema, HundredsOfToolsFitInOneGrammar) {
  GrammarRules rules;
  std::string root = R"("none")";
  for (int i = 0; i < 400; ++i) {
    const Json tool = parse_json(fmt::format(R"({{"required":["path{0}"],"properties":{{
        "path{0}":{{"type":"string"}}, "limit":{{"type":"integer","minimum":1,"maximum":{0}1}},
        "mode{0}":{{"enum":["read","write{0}"]}}, "since":{{"format":"date-time"}},
        "to":{{"format":"email"}}, "extra":{{"type":"object"}}}}}})",
                                             i + 1),
                                 "the tool");
    const SchemaRule rule = add_schema(rules, tool, tool);
    EXPECT_THAT(rule.unenforced, IsEmpty());
    root += fmt::format(" | {} {}", gbnf_literal(std::to_string(i)), rule.name);
  }
  EXPECT_NO_THROW(zoo_grammar(rules.finish(root)));
}

TEST(Schema, APartResolvesAgainstItsDocumentAndAFailureLeavesTheRulesUsable) {
  const Json document = parse_json(R"({"$defs":{"a":{"format":"odd"}},
      "properties":{"good":{"$ref":"#/$defs/a"},"bad":{"items":{"$ref":"#/none"}}}})",
                                   "the schema");
  GrammarRules rules;
  EXPECT_THAT([&] { add_schema(rules, document["properties"]["bad"], document); },
              fails_with(ErrorKind::kInvalidArgument, "at #/properties/bad/items"));
  const SchemaRule rule = add_schema(rules, document["properties"]["good"], document);
  EXPECT_THAT(rule.unenforced, ElementsAre("format at #/$defs/a"));
  EXPECT_NO_THROW(zoo_grammar(rules.finish(rule.name)));
}

TEST(GrammarRules, GivesEachBodyOneNameAndLeavesOutWhatIsNotUsed) {
  GrammarRules rules;
  const std::string first = rules.add("root", gbnf_literal("a\"\\\n\x01"));
  EXPECT_EQ(rules.add("other", gbnf_literal("a\"\\\n\x01")), first);
  const std::string unused = rules.add("é 1", "[b]");
  EXPECT_EQ(rules.finish(first + " " + gbnf_literal(unused)),
            fmt::format("{0} ::= \"a\\\"\\\\\\n\\x01\"\nroot ::= {0} \"{1}\"\n", first, unused));
}

void list_json_values(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& part : value) list_json_values(part, values);
}

TEST(Schema, ADamagedSchemaGivesAnErrorOrAGoodGrammar) {
  const Json original = parse_json(R"({"type":"object","required":["a","z"],"maxProperties":5,
    "properties":{
      "a":{"type":["string","null"],"pattern":"^(?!x)(\\w+|[^a-c\\d]{2,3})\\.$","maxLength":9},
      "b":{"type":"number","exclusiveMinimum":-1.5,"maximum":1e20,"multipleOf":0.5},
      "c":{"prefixItems":[{"$ref":"#"},true],"items":{"format":"ipv4"},"minItems":1},
      "d":{"oneOf":[{"$ref":"#/$defs/e"},{"required":["k"],"properties":{"k":{"const":0}}}]},
      "e":{"items":{"enum":["x",2,null,[]]},"uniqueItems":true,"not":{"maxItems":0}}},
    "patternProperties":{"^x":{"allOf":[{"minimum":3},{"anyOf":[{"type":"integer"},false]}]}},
    "$defs":{"e":{"propertyNames":{"minLength":1},"additionalProperties":{"$ref":"#/$defs/e"}}}})",
                                   "the schema");
  const int rounds = fuzz_rounds(400);
  Dice dice(1);
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    Json schema = original;
    for (int changes = dice.between(1, 4); changes > 0; --changes) {
      std::vector<Json*> values;
      list_json_values(schema, values);
      Json& victim = *dice.pick(values);
      const Json donor = *dice.pick(values);
      if (victim.is_object() && donor.is_object()) {
        victim.update(donor);
      } else if (victim.is_number()) {
        victim = std::ldexp(dice.between(-2, 9), dice.between(-3, dice.one_in(4) ? 70 : 4));
      } else if (victim.is_string() && !victim.get<std::string>().empty()) {
        auto& text = victim.get_ref<std::string&>();
        text[dice.between(0, text.size() - 1)] = dice.pick(std::string_view("()[]{}|*+?^$\\.-9\""));
      } else {
        victim = donor;
      }
    }
    GrammarRules rules;
    std::string name;
    try {
      name = add_schema(rules, schema, schema).name;
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::kInvalidArgument) << schema;
      continue;
    }
    ASSERT_NO_THROW(zoo_grammar(rules.finish(name))) << schema;
    ++accepted;
  }
  EXPECT_GT(accepted, rounds / 10);
}

}  // namespace
}  // namespace baton
