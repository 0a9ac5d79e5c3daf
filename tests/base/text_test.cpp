#include "base/text.h"

#include "base/json_scanner.h"
#include "support/testing.h"

namespace baton {
namespace {

TEST(Text, BrokenUtf8IsReplacedAsTheStandardRecommends) {
  EXPECT_EQ(valid_utf8("a\u00E9\u20AC\U0001F600"), "a\u00E9\u20AC\U0001F600");
  EXPECT_EQ(valid_utf8("\xF0\x9F\x98!"), "\uFFFD!");
  EXPECT_EQ(valid_utf8("\xC0\xAF"), "\uFFFD\uFFFD");
  EXPECT_EQ(valid_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(valid_utf8("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");
}

TEST(Text, ALogLineCannotBeForgedOrSteerATerminal) {
  EXPECT_EQ(printable("a\nb\x1B[2J\u009B\u00E9"), "a\\x0Ab\\x1B[2J\\x9B\u00E9");
}

TEST(Text, SizesAreReadAsPeopleWriteThem) {
  for (const char* text : {"1.5G", "1.5 GB", "1.5GiB", "1536m", " 1610612736 B"})
    EXPECT_EQ(parse_bytes(text), 1536U << 20) << text;
  for (const char* text : {"", "G", "-1G", "1,5G", "1.2.3", "8X", "8Gi B", "99999999999T"})
    EXPECT_EQ(parse_bytes(text), std::nullopt) << text;
}

TEST(JsonScanner, BracketsInStringsAreNotNesting) {
  const auto depth_of = [](std::string_view text) {
    JsonScanner scanner;
    scanner.scan(text);
    return scanner.deepest();
  };
  EXPECT_EQ(depth_of("[[{}],[]]"), 3);
  EXPECT_EQ(depth_of(R"(["\"[[["])"), 1);
  EXPECT_EQ(depth_of(R"(["\\",[[[)"), 4);
}

}  // namespace
}  // namespace baton
