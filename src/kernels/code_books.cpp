#include "kernels/code_books.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <span>
#include <vector>

namespace baton::kernels {
namespace {

/// Where a block keeps the index of its first weights.
struct Probe {
  ggml_type type;
  std::size_t entries;
  std::size_t weights_per_entry;
  /// The index's low byte follows the block's scale. Its other bits start this byte.
  std::size_t high_byte;
  /// What a value of 1 in the book dequantizes to, in a block of scale 1 that is otherwise zeros.
  float unit;
};

constexpr std::array kProbes = {
    Probe{GGML_TYPE_IQ1_S, 2048, 8, 34, 1},     Probe{GGML_TYPE_IQ2_XXS, 256, 8, 3, 0.125F},
    Probe{GGML_TYPE_IQ2_XS, 512, 8, 3, 0.125F}, Probe{GGML_TYPE_IQ2_S, 1024, 8, 66, 0.125F},
    Probe{GGML_TYPE_IQ3_XXS, 256, 4, 3, 0.25F}, Probe{GGML_TYPE_IQ3_S, 512, 4, 66, 1},
};

/// The values of all entries, one after the other. Rounding drops the eighth that IQ1 adds.
std::vector<int> read_values(const Probe& probe) {
  std::vector<std::uint8_t> block(ggml_type_size(probe.type));
  std::vector<float> weights(ggml_blck_size(probe.type));
  const ggml_fp16_t one = ggml_fp32_to_fp16(1);
  std::memcpy(block.data(), &one, sizeof one);
  std::vector<int> values;
  for (std::size_t index = 0; index < probe.entries; ++index) {
    block[sizeof one] = index % 256;
    block[probe.high_byte] = index / 256;
    ggml_get_type_traits(probe.type)->to_float(block.data(), weights.data(), std::ssize(weights));
    for (const float weight : std::span(weights).first(probe.weights_per_entry))
      values.push_back(static_cast<int>(std::lround(weight / probe.unit)));
  }
  return values;
}

CodeBook read_book(const Probe& probe) {
  const std::vector<int> values = read_values(probe);
  const std::set<int> distinct(values.begin(), values.end());
  const std::vector<int> ranked(distinct.begin(), distinct.end());
  const std::size_t width = 16 / probe.weights_per_entry;
  const std::size_t fields = std::min<std::size_t>(1U << width, 8);
  GGML_ASSERT(ranked.size() <= fields && ranked.back() <= level_bias(probe.type));

  CodeBook book{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t index = i / probe.weights_per_entry;
    const auto rank = std::ranges::find(ranked, values[i]) - ranked.begin();
    const std::uint32_t entry = book.entries[index] |= rank
                                                       << (i % probe.weights_per_entry * width);
    book.planes[0][index] = entry % 256;
    book.planes[1][index] = entry / 256;
  }
  for (std::size_t nibble = 0; nibble < book.levels.size(); ++nibble) {
    const int value = ranked[std::min(nibble % fields, ranked.size() - 1)];
    book.levels[nibble] = level_bias(probe.type) + ((nibble & fields) == 0 ? value : -value);
  }
  return book;
}

}  // namespace

const CodeBook* code_book(ggml_type type) {
  if (type == GGML_TYPE_IQ1_M) type = GGML_TYPE_IQ1_S;
  if (std::ranges::count(kProbes, type, &Probe::type) == 0) return nullptr;
  static const std::map<ggml_type, CodeBook> books = [] {
    std::map<ggml_type, CodeBook> all;
    for (const Probe& probe : kProbes) all.emplace(probe.type, read_book(probe));
    return all;
  }();
  return &books.at(type);
}

}  // namespace baton::kernels
