#include "chat/chat_template.h"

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

}  // namespace
}  // namespace baton
