// baton_bandwidth MODEL THREADS
//
// Prints the bytes of weights that decoding one token reads. Then, for each line on standard
// input, it reads that much memory for half a second and prints the bytes a second.

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <iostream>
#include <span>
#include <thread>
#include <vector>

#include "base/memory.h"
#include "model/model_file.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/bandwidth.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

/// Reads two streams at once, which is a little faster than one.
std::uint32_t add_up(std::span<const std::uint32_t> words) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<std::uint32_t> tag;
  const std::size_t half = words.size() / 2;
  auto sum = hn::Zero(tag);
  for (std::size_t i = 0; i < half; i += hn::Lanes(tag)) {
    sum += hn::Load(tag, &words[i]) ^ hn::Load(tag, &words[half + i]);
  }
  return hn::ReduceSum(tag, sum);
}

}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {
namespace {

HWY_EXPORT(add_up);

std::uint64_t bytes_per_token(const ModelFile& model) {
  const bool tied = model.find_tensor("output.weight") == nullptr;
  std::uint64_t bytes = 0;
  for (const StoredTensor& tensor : model.tensors()) {
    if (tensor.name() == kEmbeddingTensor && !tied) continue;
    const bool experts = tensor.name().find("_exps.") != std::string_view::npos;
    bytes += experts ? tensor.bytes() / tensor.info->ne[2] *
                           model.parameter("expert_used_count").value_or(1)
                     : tensor.bytes();
  }
  return bytes;
}

double measure(std::span<const std::uint32_t> memory, int threads) {
  constexpr std::size_t kPieceWords = 1 << 20;
  using Clock = std::chrono::steady_clock;
  std::atomic<std::size_t> pieces{0};
  std::atomic<std::uint32_t> checksum{0};
  const Clock::time_point start = Clock::now();
  const auto read = [&] {
    while (Clock::now() - start < std::chrono::milliseconds(500)) {
      const std::size_t piece = pieces++ % (memory.size() / kPieceWords);
      checksum += HWY_DYNAMIC_DISPATCH(add_up)(memory.subspan(piece * kPieceWords, kPieceWords));
    }
  };
  std::vector<std::jthread> readers(threads);
  for (std::jthread& reader : readers) reader = std::jthread(read);
  readers.clear();
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  return static_cast<double>(pieces * kPieceWords * sizeof(std::uint32_t)) / elapsed.count();
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: baton_bandwidth MODEL THREADS");
  const std::uint64_t bytes = baton::bytes_per_token(baton::ModelFile(argv[1]));
  hwy::AlignedVector<std::uint32_t> memory(std::clamp<std::uint64_t>(bytes, 1U << 26, 1U << 30) / 4,
                                           1);
  baton::prefer_huge_pages(memory.data(), memory.size() * 4);
  std::cout << bytes << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << baton::measure(memory, std::stoi(argv[2])) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
#endif
