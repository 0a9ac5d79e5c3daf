#include "model/file_sniffing.h"

#include <array>

#include "base/text.h"

namespace baton {
namespace {

struct Signature {
  std::string_view start;
  std::string_view what;
};

constexpr std::array kWrongFiles = {
    Signature{"version https://git-lfs",
              "it is a Git LFS pointer; run `git lfs pull` to get the model"},
    Signature{"<", "it is a web page; download the file itself, not the page about it"},
    Signature{"PK", "it is a zip archive or a PyTorch checkpoint; use a GGUF or safetensors file"},
};

}  // namespace

std::optional<std::string_view> sniff_wrong_file(std::string_view start) {
  if (start.empty()) return "the file is empty; download it again";
  for (const Signature& signature : kWrongFiles) {
    if (trim(start).starts_with(signature.start)) return signature.what;
  }
  return std::nullopt;
}

}  // namespace baton
