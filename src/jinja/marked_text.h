#pragma once

#include <string>
#include <vector>

namespace baton {

/// A prompt, and which of its bytes a client wrote rather than the template. Only the template's
/// own bytes may be read as special tokens.
struct MarkedText {
  struct Span {
    std::size_t begin = 0;
    std::size_t end = 0;
    bool operator==(const Span&) const = default;
  };

  std::string text;
  /// In order, and neither empty nor overlapping.
  std::vector<Span> foreign;
};

}  // namespace baton
