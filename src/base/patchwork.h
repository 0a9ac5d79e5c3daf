#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"

namespace baton {

/// Bytes made of a header and of ranges of other sources. What nothing covers reads as zeros.
class Patchwork : public ByteSource {
 public:
  struct Patch {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    const ByteSource* source = nullptr;
    std::uint64_t source_offset = 0;
  };

  /// The patches lie after the header, in order and apart. Their sources must outlive this.
  Patchwork(std::string header, std::vector<Patch> patches, std::uint64_t size)
      : header_(std::move(header)), patches_(std::move(patches)), size_(size) {}

  const std::string& header() const { return header_; }
  const std::vector<Patch>& patches() const { return patches_; }
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<char> out) const override;

 private:
  std::string header_;
  std::vector<Patch> patches_;
  std::uint64_t size_;
};

}  // namespace baton
