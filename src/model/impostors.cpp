#include "model/impostors.h"

#include <array>

#include "base/text.h"

namespace baton {
namespace {

struct Impostor {
  std::string_view start;
  std::string_view what;
};

constexpr std::array kImpostors = {
    Impostor{"version https://git-lfs",
             "it is a Git LFS pointer; run `git lfs pull` to get the model"},
    Impostor{"<", "it is a web page; download the file itself, not the page about it"},
    Impostor{"PK", "it is a zip archive or a PyTorch checkpoint; use a GGUF or safetensors file"},
};

}  // namespace

std::optional<std::string_view> identify_impostor(std::string_view start) {
  if (start.empty()) return "the file is empty; download it again";
  for (const Impostor& impostor : kImpostors) {
    if (trim(start).starts_with(impostor.start)) return impostor.what;
  }
  return std::nullopt;
}

}  // namespace baton
