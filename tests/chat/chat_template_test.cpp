#include "chat/chat_template.h"

#include "chat/builtin_templates.h"
#include "support/templates.h"
#include "support/testing.h"

namespace baton {
namespace {

using namespace std::string_literals;

std::string rendered(std::string_view source, const std::vector<ChatMessage>& messages) {
  return ChatTemplate(source, Json::object()).render(messages, {}, Json::object(), true).text;
}

TEST(ChatTemplate, ChatMlLosesNoText) {
  EXPECT_EQ(rendered(chatml_template(), {{"user", "a\0b"s}}),
            "<|im_start|>user\na\0b<|im_end|>\n<|im_start|>assistant\n"s);
}

TEST(ChatTemplate, KnowsWhatEndsTheAssistantsTurn) {
  EXPECT_EQ(ChatTemplate(chatml_template(), Json::object()).end_of_turn(), "<|im_end|>");
  constexpr std::string_view kVicuna =
      "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}\n{% endfor %}";
  EXPECT_EQ(ChatTemplate(kVicuna, {{"eos_token", "</s>"}}).end_of_turn(), "</s>");
}

TEST(ChatTemplate, ARoleThatItDropsIsSaidByTheUserWhereItStands) {
  constexpr std::string_view kTwoRoles =
      "{% for m in messages if m.role in ['user', 'assistant'] %}[{{ m.content }}]{% endfor %}";
  EXPECT_EQ(rendered(kTwoRoles, {{"system", "a"},
                                 {"user", "b"},
                                 {.role = "assistant", .tool_calls = {{"1", "f", "{}"}}},
                                 {.role = "tool", .content = "c", .tool_call_id = "1"},
                                 {"system", "d"},
                                 {"user", "e"}}),
            "[a\n\nb][<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>]"
            "[<tool_response>\nc\n</tool_response>\n\nd\n\ne]");
}

TEST(ChatTemplate, AbsentToolsAreNoneUnlessItCannotTakeThat) {
  EXPECT_EQ(rendered("{{ tools }} {{ documents }} {{ messages[0].content }}", {{"user", "a"}}),
            "None None a");
  EXPECT_EQ(rendered("{% for t in tools %}{% endfor %}{{ messages[0].content }}", {{"user", "a"}}),
            "a");
}

TEST(ChatTemplate, OneThatReadsOnlyPartsGetsParts) {
  constexpr std::string_view kParts =
      "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}";
  EXPECT_EQ(rendered(kParts, {{"user", "hello"}}), "hello");
}

TEST(ChatTemplate, DerivesTheMarkersOfReasoning) {
  const Framing framing = sample_templates().at("keyed").framing().value_or(Framing());
  EXPECT_EQ(framing.start + framing.end, "<own:mind></own:mind>");
  constexpr std::string_view kEmptyWhenOff =
      "{{ messages[0].content }}<bot>{{ '[MIND] [/MIND]' if enable_thinking is false }}";
  EXPECT_EQ(ChatTemplate(kEmptyWhenOff, Json::object()).framing().value_or(Framing()).end,
            "[/MIND]");
  EXPECT_FALSE(ChatTemplate(chatml_template(), Json::object()).framing());
}

TEST(ChatTemplate, EveryTemplateTakesTheRolesInAnyOrder) {
  const std::vector<ToolSchema> tools = read_tools({{"f", "A tool"}});
  Dice dice(1);
  for (const auto& [name, one] : sample_templates()) {
    for (int round = 0; round < 40; ++round) {
      std::vector<ChatMessage> messages;
      std::string roles;
      for (int count = dice.between(1, 5); count > 0; --count) {
        ChatMessage& message =
            messages.emplace_back(dice.pick(std::vector{"system", "user", "assistant", "tool"}),
                                  "@" + std::to_string(count));
        message.tool_call_id = "a";
        if (message.role == "assistant" && dice.one_in(2)) message.tool_calls = {{"a", "f", "{}"}};
        roles += " " + message.role + (message.tool_calls.empty() ? "" : "+call");
      }
      SCOPED_TRACE(name + roles);
      std::string prompt;
      ASSERT_NO_THROW(prompt = one.render(messages, tools, Json::object(), true).text);
      for (const ChatMessage& message : messages) {
        if (message.role != "user") continue;
        EXPECT_THAT(prompt, testing::HasSubstr(message.content));
      }
    }
  }
}

TEST(ChatTemplate, NoTemplateDropsAStrayResultOrALoneSystemMessage) {
  const std::vector<ChatMessage> stray = {
      {"user", "@1"}, {"assistant", "@2"}, {"tool", "@kept"}, {"user", "@3"}};
  for (const auto& [name, one] : sample_templates()) {
    for (const std::vector<ChatMessage>& messages : {stray, {{"system", "@kept"}}}) {
      EXPECT_THAT(one.render(messages, {}, Json::object(), true).text, testing::HasSubstr("@kept"))
          << name;
    }
  }
}

TEST(ChatTemplate, ABuiltInOneRendersAsLibllamaDoes) {
  std::vector<const char*> names(llama_chat_builtin_templates(nullptr, 0));
  llama_chat_builtin_templates(names.data(), names.size());
  const std::vector<llama_chat_message> turns = {
      {"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}, {"user", "e"}};
  std::vector<ChatMessage> messages;
  messages.reserve(turns.size());
  for (const auto& [role, content] : turns) messages.push_back({role, content});
  for (const char* name : names) {
    std::string expected(4096, '\0');
    expected.resize(std::max(0, llama_chat_apply_template(name, turns.data(), turns.size(), true,
                                                          expected.data(), std::ssize(expected))));
    EXPECT_EQ(rendered(builtin_template(name).value_or(""), messages), expected) << name;
  }
}

TEST(ChatTemplate, ALongRenderCanBeCancelled) {
  const ChatTemplate slow(
      "{% for a in range(messages | length * 200) %}{% for b in range(a) %}{% endfor %}{% endfor "
      "%}",
      Json::object());
  const std::vector<ChatMessage> messages(100, {"user", "a"});
  EXPECT_THAT([&] { slow.render(messages, {}, Json::object(), true, [] { return true; }); },
              fails_with(ErrorKind::kUnavailable, "cancelled"));
}

TEST(ChatTemplate, SearchingTheOtherMessagesForEachCostsNoQuadraticSteps) {
  // Cancellation is asked about after every million steps.
  const auto millions = [](std::string_view source) {
    Json messages = Json::array();
    for (int i = 0; i < 5000; ++i) messages.push_back({{"role", i == 4990 ? "user" : "tool"}});
    int asked = 0;
    const std::string text =
        jinja::Template(source)
            .render(Json::object(), {{"messages", messages}}, [&] { return ++asked < 0; })
            .text;
    EXPECT_EQ(std::ranges::count(text, 'y'), 4990);
    return asked;
  };
  EXPECT_EQ(
      millions("{% for m in messages %}{% set ns = namespace(found=false) %}"
               "{% for later in messages[loop.index:] %}{% if later.role == 'user' %}"
               "{% set ns.found = true %}{% endif %}{% endfor %}{{ 'y' if ns.found }}{% endfor %}"),
      0);
  EXPECT_EQ(millions("{% for m in messages %}{% set ns = namespace(at=0) %}"
                     "{% for j in range(loop.index, 4991) %}{% if not ns.at %}{% set ns.at = j %}"
                     "{% endif %}{% endfor %}{{ 'y' if ns.at }}{% endfor %}"),
            0);
}

}  // namespace
}  // namespace baton
