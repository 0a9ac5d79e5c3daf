#include "stage/image_check.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "base/fail.h"
#include "stage/llama_private.h"

namespace baton {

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
}

}  // namespace baton
