#include "base/text_file.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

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

/// Keeps the byte order mark. Leaves alone what is not UTF-16.
std::string from_utf16(std::string bytes) {
  const bool is_big_endian = bytes.starts_with("\xFE\xFF");
  if ((!is_big_endian && !bytes.starts_with("\xFF\xFE")) || bytes.size() % 2 != 0) return bytes;
  std::u16string units;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    const auto high = static_cast<unsigned char>(bytes[is_big_endian ? at : at + 1]);
    const auto low = static_cast<unsigned char>(bytes[is_big_endian ? at + 1 : at]);
    units += static_cast<char16_t>(high << 8 | low);
  }
  try {
    // The standard library's one conversion that is not deprecated.
    return std::filesystem::path(units).string();
  } catch (const std::runtime_error&) {
    return bytes;
  }
}

}  // namespace

std::string read_edited_text(const std::filesystem::path& path) {
  std::string bytes = from_utf16(read_small_file(path));
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (bytes[at] != '\r') {
      text += bytes[at];
    } else if (bytes[at + 1] != '\n') {
      text += '\n';
    }
  }
  const std::string mended = valid_utf8(text);
  const auto fault =
      std::min(std::ranges::mismatch(text, mended).in1, std::ranges::find(text, '\0'));
  if (fault != text.end()) {
    fail(ErrorKind::kInvalidArgument, "{}, line {}: this is not UTF-8 text; save the file as UTF-8",
         path.string(), 1 + std::count(text.begin(), fault, '\n'));
  }
  return text;
}

}  // namespace baton
