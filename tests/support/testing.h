#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "base/machine.h"
#include "baton/error.h"
#include "llama/runtime.h"

namespace baton {

/// A random-weight model that tests/CMakeLists.txt has had made. Token 5 + b is the byte b.
inline std::filesystem::path zoo_model(const std::string& name) {
  return std::filesystem::path(BATON_ZOO_DIR) / (name + ".gguf");
}

/// Those of the zoo's models whose architecture the linked llama.cpp knows.
inline std::vector<std::string> if_known(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) {
    const LlamaGuard guard;
    return !load_without_weights(zoo_model(name)) &&
           guard.reason().find("unknown model architecture") != std::string::npos;
  });
  return names;
}

/// An empty folder, which is removed with all in it.
struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directories(path); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  const std::filesystem::path path = std::filesystem::path(testing::TempDir()) /
                                     ("baton-" + std::to_string(std::random_device()()));
};

/// `text` with only the characters that a test's name may have.
inline std::string test_name(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return text;
}

/// Matches a callable that throws an `Error` of that kind whose message holds `words`.
inline auto fails_with(ErrorKind kind, const std::string& words) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind),
                     testing::Property(&Error::what, testing::HasSubstr(words))));
}

/// BATON_FUZZ_ROUNDS, or else `usual`.
inline int fuzz_rounds(int usual) {
  return std::stoi(environment_variable("BATON_FUZZ_ROUNDS").value_or(std::to_string(usual)));
}

/// Seeded, so that a failure repeats.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool one_in(int count) { return between(1, count) == 1; }
  float normal() { return std::normal_distribution<float>()(engine_); }

  template <typename Items>
  const auto& pick(const Items& items) {
    return *std::next(items.begin(), between(0, static_cast<int>(items.size()) - 1));
  }

 private:
  std::mt19937 engine_;
};

}  // namespace baton
