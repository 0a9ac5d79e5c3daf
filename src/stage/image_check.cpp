#include "stage/image_check.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "llama/internals.h"

namespace baton {
namespace {

/// 0 past the end, which ends every walk below.
std::size_t byte_at(std::string_view file, std::size_t at) {
  return at < file.size() ? static_cast<unsigned char>(file[at]) : 0;
}

std::size_t little_endian(std::string_view file, std::size_t at, int bytes) {
  std::size_t value = 0;
  for (int i = bytes - 1; i >= 0; --i) value = (value << 8) | byte_at(file, at + i);
  return value;
}

/// The segments before the first scan are skipped, since one may hold a whole thumbnail.
bool is_whole_jpeg(std::string_view file) {
  constexpr std::size_t kScan = 0xDA;
  std::size_t at = 2;
  while (byte_at(file, at) == 0xFF && byte_at(file, at + 1) != kScan) {
    const bool is_padding = byte_at(file, at + 1) == 0xFF;
    at += is_padding ? 1 : 2 + (byte_at(file, at + 2) << 8) + byte_at(file, at + 3);
  }
  return file.find("\xFF\xD9", at) != std::string_view::npos;
}

/// Whether it has all of its first frame.
bool is_whole_gif(std::string_view file) {
  const auto palette = [&](std::size_t flags) -> std::size_t {
    return (byte_at(file, flags) & 0x80) != 0 ? 6U << (byte_at(file, flags) & 7) : 0;
  };
  const auto after_blocks = [&](std::size_t at) {
    while (byte_at(file, at) > 0) at += 1 + byte_at(file, at);
    return at + 1;
  };
  std::size_t at = 13 + palette(10);
  while (byte_at(file, at) == '!') at = after_blocks(at + 2);
  return byte_at(file, at) == ',' && after_blocks(at + 11 + palette(at + 9)) <= file.size();
}

bool is_whole_bmp(std::string_view file, std::size_t width, std::size_t rows) {
  const bool has_old_header = little_endian(file, 14, 4) == 12;
  const std::size_t bits = little_endian(file, has_old_header ? 24 : 28, 2);
  return little_endian(file, 10, 4) + (rows * 4 * divide_up(width * bits, 32)) <= file.size();
}

}  // namespace

void check_image(std::string_view file) {
  // The decoder knows further formats, some of which have no signature.
  constexpr auto kSignatures =
      std::to_array<std::string_view>({"\x89PNG", "\xFF\xD8\xFF", "GIF8", "BM"});
  constexpr std::int64_t kMostPixels = 52'000'000;
  constexpr std::int64_t kMostElongation = 200;
  if (std::ranges::none_of(kSignatures, [&](auto start) { return file.starts_with(start); })) {
    fail(ErrorKind::kInvalidArgument, "an image is not a PNG, JPEG, GIF or BMP file{}",
         file.starts_with("RIFF") ? "; convert WebP to one of those" : "");
  }
  int width = 0;
  int height = 0;
  int channels = 0;
  if (!std::in_range<int>(file.size()) ||
      stbi_info_from_memory(reinterpret_cast<const unsigned char*>(file.data()),
                            static_cast<int>(file.size()), &width, &height, &channels) == 0) {
    fail(ErrorKind::kInvalidArgument, "an image's header is damaged, or gives too large a size");
  }
  // A BMP file that starts at the top has a negative height.
  const std::int64_t rows = std::abs(std::int64_t{height});
  const auto [shorter, longer] = std::minmax<std::int64_t>({width, rows});
  if (shorter < 2 || shorter * longer > kMostPixels || longer > kMostElongation * shorter) {
    fail(ErrorKind::kInvalidArgument,
         "an image has {} x {} pixels; it must have from 2 x 2 to {} million, and no side over {} "
         "times the other",
         width, rows, kMostPixels / 1'000'000, kMostElongation);
  }
  // The decoder would fill in what is missing, in every format but PNG.
  if ((file.starts_with("\xFF") && !is_whole_jpeg(file)) ||
      (file.starts_with("GIF") && !is_whole_gif(file)) ||
      (file.starts_with("BM") && !is_whole_bmp(file, width, rows))) {
    fail(ErrorKind::kInvalidArgument, "an image is damaged or cut short");
  }
}

}  // namespace baton
