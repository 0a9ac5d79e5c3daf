#include "base/base64.h"

#include "support/testing.h"

namespace baton {
namespace {

TEST(Base64, ReadsWhatItWritesAndTheOtherSpellings) {
  for (const auto& [bytes, text] : {std::pair<std::string, std::string>("", ""),
                                    {"f", "Zg=="},
                                    {"fo", "Zm8="},
                                    {"foo", "Zm9v"}}) {
    EXPECT_EQ(encode_base64(bytes), text);
    EXPECT_EQ(decode_base64(text), bytes);
  }
  EXPECT_EQ(decode_base64("Zm9v\r\nZg"), "foof");
  EXPECT_EQ(decode_base64("-_8"), "\xFB\xFF");
  for (const char* bad : {"Z", "Zg==Zg==", "Z!9v", "Zm9v\xFF\xFF"})
    EXPECT_EQ(decode_base64(bad), std::nullopt) << bad;
}

}  // namespace
}  // namespace baton
