#pragma once

#include <filesystem>
#include <random>
#include <string>

namespace baton {

/// A new name in `parent`. Whatever is made there is removed with this object.
struct ScratchFolder {
  explicit ScratchFolder(const std::filesystem::path& parent)
      : path(parent / ("baton-" + std::to_string(std::random_device()()))) {}
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path path;
};

}  // namespace baton
