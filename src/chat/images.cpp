#include "chat/images.h"

#include <fmt/format.h>

#include "base/sha256.h"
#include "baton/chat.h"

namespace baton {

std::string Chat::add_image(std::string bytes) {
  std::string marker = fmt::format("{}{:.32}{}", kImageMarkerStart, sha256(bytes), kImageMarkerEnd);
  images.emplace(marker, std::move(bytes));
  return marker;
}

}  // namespace baton
