#include "chat/chat_template.h"

#include "support/testing.h"

namespace baton {
namespace {

using namespace std::string_literals;

TEST(ChatTemplate, AModelWithoutOneGetsChatMlAndLosesNoText) {
  const std::vector<ChatMessage> messages = {{"user", "a\0b"s}};
  EXPECT_EQ(ChatTemplate(std::nullopt).render(messages),
            "<|im_start|>user\na\0b<|im_end|>\n<|im_start|>assistant\n"s);
}

TEST(ChatTemplate, KnowsWhatEndsTheAssistantsTurn) {
  EXPECT_EQ(ChatTemplate("chatml").end_of_turn(), "<|im_end|>");
  EXPECT_EQ(ChatTemplate("llama3").end_of_turn(), "<|eot_id|>");
  EXPECT_EQ(ChatTemplate("gemma").end_of_turn(), "<end_of_turn>");
  EXPECT_EQ(ChatTemplate("vicuna").end_of_turn(), "</s>");
}

TEST(ChatTemplate, AnUnknownOneIsRefusedRatherThanGuessed) {
  const std::vector<ChatMessage> messages = {{"user", "hi"}};
  EXPECT_THAT([&] { ChatTemplate("{{ messages }}").render(messages); },
              fails_with(ErrorKind::kInvalidArgument, "chat template"));
}

}  // namespace
}  // namespace baton
