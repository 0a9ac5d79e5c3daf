#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/types.h"

namespace baton {

/// Bytes made of a header and of ranges of other sources. What nothing covers reads as zeros.
class CompositeSource : public ByteSource {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    const ByteSource* source = nullptr;
    std::uint64_t source_offset = 0;
    /// Unless there are none, the range has only these runs of every `stride` bytes of the source.
    std::vector<Extent> runs;
    std::uint64_t stride = 0;
  };

  /// The ranges lie after the header, in order and apart. Their sources must outlive this.
  CompositeSource(std::string header, std::vector<Range> ranges, std::uint64_t size)
      : header_(std::move(header)), ranges_(std::move(ranges)), size_(size) {}

  const std::string& header() const { return header_; }
  const std::vector<Range>& ranges() const { return ranges_; }
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<char> out) const override;

 private:
  std::string header_;
  std::vector<Range> ranges_;
  std::uint64_t size_;
};

}  // namespace baton
