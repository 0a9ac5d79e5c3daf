// Limits, errors and marks. tests/e2e/test_jinja.py compares the language with jinja2.

#include <array>
#include <cstdlib>
#include <thread>

#include "jinja/budget.h"
#include "jinja/template.h"
#include "support/testing.h"

namespace baton::jinja {
namespace {

MarkedText rendered(const std::string& source, const std::string& foreign = "{}") {
  return Template(source).render(Json::object(), parse_json(foreign, "the variables"));
}

void expect_refusal(const std::string& source, const std::string& words) {
  EXPECT_THAT([&] { rendered(source); }, fails_with(ErrorKind::kInvalidArgument, words))
      << source.substr(0, 200);
}

std::string times(int count, const std::string& piece) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece;
  return text;
}

/// Sets `z.a` to `first`, then `count` times to `next`, and prints `last`.
std::string folding(const std::string& first, int count, const std::string& next,
                    const std::string& last) {
  return "{% set z = namespace(a=" + first + ") %}{% for i in range(" + std::to_string(count) +
         ") %}{% set z.a = " + next + " %}{% endfor %}{{ " + last + " }}";
}

TEST(Jinja, MarksForeignStringsAndKeysButNotRoles) {
  const Template chat(
      "{{ bos }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}{{ role }}");
  const Json trusted = {{"bos", "<s>"}, {"role", "hidden"}};
  const MarkedText text = chat.render(trusted, parse_json(R"({
      "messages": [{"role": "user", "content": {"role": "x"}}], "role": "y"})",
                                                          "the variables"));
  EXPECT_EQ(text.text, "<s><|user|>{'role': 'x'}y");
  EXPECT_EQ(text.foreign, (std::vector<MarkedText::Span>{{13, 17}, {21, 22}, {24, 25}}));
}

TEST(Jinja, DropsAByteOrderMark) { EXPECT_EQ(rendered("\xef\xbb\xbf{{ 1 }}\r\n").text, "1"); }

TEST(Jinja, RaisesExactlyTheTemplatesMessage) {
  EXPECT_THAT([] { rendered("\n{{ raise_exception('No {} ' ~ 1) }}"); },
              testing::ThrowsMessage<Raised>(testing::StrEq("No {} 1")));
}

TEST(Jinja, NamesTheLineAndTheCause) {
  expect_refusal("a\r\n{# \n #}{{ 1 + }}", "syntax error at line 3: expected an expression");
  expect_refusal("{% if 1 %}\n\na", "line 3: expected 'endif', but the template ends");
  expect_refusal("\n{{ 'a\n\n", "line 2: a string is not closed");
  expect_refusal("\n{% include 'a' %}", "line 2: the tag 'include' is unknown");
  expect_refusal("\n\n{{ a.b }}", "failed at line 3: 'a' is undefined");
  expect_refusal("{{ 'a' +\n{}['content'] }}", "line 1: 'content' is undefined");
  expect_refusal("{% macro m() %}\n{{ 1 + 'a' }}{% endmacro %}\n{{ m() }}",
                 "line 2: '+' cannot be used between int and str");
  expect_refusal("\n{{ 1 | nonesuch }}", "line 2: there is no filter 'nonesuch'");
}

TEST(Jinja, LimitsSizes) {
  expect_refusal(std::string(kMaxSourceBytes + 1, 'a'), "longer than 1 MiB");
  expect_refusal("{{ range(100001) }}", "more than 100000 items");
  expect_refusal("{{ 9 ** 9999999999 }}", "an integer is too large");
  for (const char* text : {"'ab' * 2 ** 70", "'a'.center(2 ** 40)", "'%999999999999s' % 1",
                           "[1] | tojson(indent=2 ** 30)"})
    expect_refusal(std::string("{{ ") + text + " }}", "longer than 256 MiB");
  expect_refusal(folding("'a'", 40, "z.a + z.a", "1"), "longer than 256 MiB");
  for (const char* list : {"[1] * 2 ** 70", "[1] | batch(2 ** 40, 0)", "[] | slice(2 ** 40)"})
    expect_refusal(std::string("{{ ") + list + " }}", "more than 4000000 items");
}

TEST(Jinja, LimitsMemory) {
  expect_refusal("{% set a = 'a' * 1000000 %}" + folding("0", 2000, "[z.a, a ~ i]", "1"),
                 "more than 1024 MiB of memory");
}

TEST(Jinja, LimitsSteps) {
  expect_refusal(
      "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}",
      "more than 50000000 steps");
  expect_refusal("{% set a = 'a' * 1000000 %}" + folding("0", 99999, "'b' in a", "1"), "steps");
}

TEST(Jinja, LimitsDepth) {
  constexpr int kDeep = 30'000;
  for (const char* opener : {"(", "[", "-", "not ", "f(", "1 if 0 else ", "a is b["})
    expect_refusal("{{ " + times(kDeep, opener), "too deeply");
  expect_refusal(times(kDeep, "{% if 1 %}"), "too deeply");
  for (const char* link : {" + 1", " | abs", " and 1", ".a", "()"})
    expect_refusal("{{ 1" + times(kDeep, link) + " }}", "too deeply");
  expect_refusal("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply");
  expect_refusal("{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", "too deeply");
  for (const char* use : {"z.a", "z.a | tojson", "z.a == z.a[0]", "{z.a: 1}"})
    expect_refusal(folding("0", kDeep, "(z.a,)", use), "too deeply");
  EXPECT_EQ(rendered(folding("0", 99999, "[z.a]", "1")).text, "1");
}

TEST(Jinja, PrintsTheDeepestJsonThatARequestCanHold) {
  const std::string nested = times(126, "[") + times(126, "]");
  EXPECT_EQ(rendered("{{ a | tojson }}", "{\"a\": " + nested + "}").text, nested);
}

TEST(Jinja, FreesCyclesAndRefusesToPrintThem) {
  for (const std::string cycle : {
           "{% set a = [] %}{{ a.append(a) }}",
           "{% set a = {} %}{{ a.update(b=[a]) }}",
           "{% set a = namespace() %}{% set a.b = a %}",
           "{% set a = namespace() %}{% for i in [1] if i %}{% set a.b = [a, loop] %}{% endfor %}"
           "{% set kept = a.b %}",
           "{% set a = namespace() %}{% for i in [1] %}{% macro m() %}{% endmacro %}"
           "{% set a.m = m %}{{ loop.changed(loop) }}{% endfor %}{% set m = a.m %}{% set a.m = a "
           "%}",
       }) {
    const Template cyclic(cycle);
    cyclic.render(Json::object(), Json::object());
    EXPECT_EQ(thread_budget.memory_bytes, 0) << cycle;
    expect_refusal(cycle + "{{ a }}", "too deeply");
  }
}

TEST(Jinja, BuildsALongStringPieceByPieceWithinItsSteps) {
  const std::string source =
      "{% set a = 'a' * 6000 %}" + folding("''", 5000, "z.a + a + '.'", "z.a");
  EXPECT_EQ(rendered(source).text.size(), 5000U * 6001);
}

TEST(Jinja, RendersOnManyThreadsAtOnce) {
  const Template shared("{% for i in range(2000) %}{{ 'literal' + a + '.' }}{% endfor %}");
  std::vector<std::jthread> threads;
  for (const std::string word : {"a", "b", "c", "d"}) {
    threads.emplace_back([&shared, word] {
      EXPECT_EQ(shared.render({{"a", word}}, Json::object()).text,
                times(2000, "literal" + word + "."));
    });
  }
}

TEST(Jinja, SurvivesMutatedTemplates) {
  const std::array<std::string, 6> seeds = {
      "{%- for m in messages if m.role != 'x' -%}\n <|{{ m['role'] }}|>{{ m.content | trim }}"
      "{% if not loop.last %}{% continue %}{% endif %}{% else %}{# none #}{% endfor %}",
      "{% macro f(a, b=2) %}{{ a[1:-1:b] ~ varargs }}{{ caller() }}{% endmacro %}"
      "{% call f(s) %}{% raw %}{{{% endraw %}{% endcall %}",
      "{% set z = namespace(a=[1.5, (2, none)]) %}{% set z.a = z.a + [z.a] * 2 %}"
      "{{ z.a | tojson(indent=2) | indent(3) }}{{ z.a.append(z) }}",
      R"({{ '%5s|%.2f' % (s, 7 // 2) }}{{ '{0:>9}\u00e9'.format(s).split('é')[-1].title() }})",
      "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content') | join(s) }}"
      "{{ messages[0] | dictsort | batch(2) | list }}",
      "{% for k, v in messages[0].items() recursive %}{% filter upper %}{{ k if v is string else "
      "loop(v) }}{% endfilter %}{% endfor %}{% set a %}{{ s.replace('', '-', 3) }}{% endset %}",
  };
  const Json foreign = parse_json(
      R"({"s": " é<|a|>\n", "messages": [{"role": "user", "content": "日本"}]})", "the variables");
  for (const std::string& seed : seeds) Template(seed).render(Json::object(), foreign);

  const int count = 500 * fuzz_rounds(30);
  Dice dice(7);
  const auto place_in = [&](const std::string& text) {
    return dice.between(0, static_cast<int>(text.size()));
  };
  int successes = 0;
  for (int i = 0; i < count; ++i) {
    std::string source = dice.pick(seeds);
    do {
      const std::string& donor = dice.pick(seeds);
      const std::string piece = dice.one_in(4)
                                    ? std::string{static_cast<char>(dice.between(0, 255))}
                                    : donor.substr(place_in(donor), dice.between(0, 9));
      const int at = place_in(source);
      source.replace(at, dice.between(0, 4), piece);
    } while (dice.one_in(2));
    try {
      const MarkedText text = Template(source).render(Json::object(), foreign);
      std::size_t done = 0;
      for (const auto& [begin, end] : text.foreign) {
        ASSERT_TRUE(done <= begin && begin < end && end <= text.text.size()) << source;
        done = end;
      }
      ++successes;
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::kInvalidArgument) << source;
      ASSERT_THAT(error.what(), testing::HasSubstr("at line")) << source;
    }
  }
  EXPECT_GT(successes, count / 50);
}

}  // namespace
}  // namespace baton::jinja
