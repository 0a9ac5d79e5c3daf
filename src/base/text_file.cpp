#include "base/text_file.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

static_assert(U_CHARSET_IS_UTF8);

constexpr std::size_t kMaxEditedBytes = std::size_t{1} << 20;

std::string read_small_file(const std::filesystem::path& path) {
  const auto close = [](std::FILE* open) { static_cast<void>(std::fclose(open)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  std::string bytes(kMaxEditedBytes + 1, '\0');
  if (file) bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) {
    const std::string reason = std::generic_category().message(errno);
    fail(ErrorKind::kInvalidArgument, "cannot read {}: {}", path.string(), reason);
  }
  if (bytes.size() > kMaxEditedBytes) {
    fail(ErrorKind::kInvalidArgument, "{} is larger than {}", path.string(),
         format_bytes(kMaxEditedBytes));
  }
  return bytes;
}

}  // namespace

std::string read_edited_text(const std::filesystem::path& path) {
  const std::string bytes = read_small_file(path);
  const auto size = static_cast<std::int32_t>(bytes.size());
  UErrorCode status = U_ZERO_ERROR;
  // With no byte order mark there is no name, and ICU's default is UTF-8.
  const icu::LocalUConverterPointer converter(
      ucnv_open(ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  icu::UnicodeString text;
  text.releaseBuffer(ucnv_toUChars(converter.getAlias(), text.getBuffer(size + 1), size + 1,
                                   bytes.data(), size, &status));
  while (text.startsWith(u"\uFEFF", 1)) text.remove(0, 1);
  std::string lines;
  text.findAndReplace(u"\r\n", u"\n").findAndReplace(u"\r", u"\n").toUTF8String(lines);
  if (const auto end = std::ranges::find(lines, '\0'); U_FAILURE(status) || end != lines.end()) {
    fail(ErrorKind::kInvalidArgument, "{}, line {}: this is not UTF-8 text; save the file as UTF-8",
         path.string(), 1 + std::count(lines.begin(), end, '\n'));
  }
  return lines;
}

}  // namespace baton
