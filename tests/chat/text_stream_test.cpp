#include "chat/text_stream.h"

#include "base/text.h"
#include "support/testing.h"

namespace baton {
namespace {

TEST(TextStream, HoldsWhatMayBeAStopAndReleasesItWhenItIsNot) {
  TextStream stream({"\nUser:"});
  EXPECT_EQ(stream.push("Hi\nUs"), "Hi");
  EXPECT_EQ(stream.push("ually\n"), "\nUsually");
  EXPECT_EQ(stream.push("User: more"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.finish(), "");
}

/// The text before the first stop that is complete, found the slow way.
std::string expected_text(const std::string& bytes, const std::vector<std::string>& stops) {
  std::string text = valid_utf8(bytes.substr(0, bytes.size() - unfinished_utf8_tail(bytes)));
  for (std::size_t end = 1; end <= text.size(); ++end) {
    for (std::size_t start = 0; start < end; ++start) {
      if (std::ranges::count(stops, text.substr(start, end - start)) > 0)
        return text.substr(0, start);
    }
  }
  return text;
}

TEST(TextStream, AnyCuttingIntoPiecesAddsUpToTheSameValidText) {
  const std::vector<std::string> letters = {"a",          "b",        "\n",  "\u00E9",
                                            "\U0001F600", "\xF0\x9F", "\x80"};
  Dice dice(1);
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::string> stops(dice.between(0, 3));
    for (std::string& stop : stops) {
      for (int i = dice.between(0, 4); i > 0; --i) stop += letters[dice.between(0, 4)];
    }
    std::string bytes;
    for (int i = dice.between(0, 25); i > 0; --i) bytes += dice.pick(letters);

    TextStream stream(stops);
    std::string text;
    for (std::size_t at = 0; at < bytes.size() && !stream.stopped();) {
      const std::string piece = bytes.substr(at, dice.between(0, 6));
      const std::string released = stream.push(piece);
      ASSERT_EQ(released, valid_utf8(released));
      text += released;
      at += piece.size();
    }
    ASSERT_EQ(text + stream.finish(), expected_text(bytes, stops)) << "round " << round;
  }
}

}  // namespace
}  // namespace baton
