#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/kernel_rig.h"

namespace baton {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

/// A batch as libllama lays it out: several sequences' cells mixed in one cache.
struct Problem {
  explicit Problem(unsigned seed) : dice(seed) {}

  Dice dice;
  ggml_type type = dice.pick(
      std::array{GGML_TYPE_F16, GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_BF16});
  std::int64_t key_size = head_size();
  std::int64_t value_size = dice.one_in(4) ? head_size() : key_size;
  std::int64_t kv_heads = dice.between(1, 3);
  std::int64_t heads = kv_heads * dice.pick(std::array{1, 1, 2, 3, 4, 7, 16, 70});
  std::int64_t tokens = dice.one_in(3) ? dice.between(1, 3) : dice.between(4, heads > 20 ? 6 : 70);
  std::int64_t cells = tokens + dice.between(0, 200);
  float soft_cap = dice.one_in(4) ? 2 : 0;
  float max_bias = dice.one_in(5) ? 8 : 0;
  bool has_sinks = dice.one_in(3);
  /// Some scores lie far enough apart to move the softmax's reference.
  float spread = dice.one_in(4) ? 20 : 2;
  float scale = spread / std::sqrt(static_cast<float>(key_size));

  std::int64_t head_size() {
    return ggml_is_quantized(type) ? 32 * dice.between(1, 4)
                                   : dice.pick(std::array{5, 40, 64, 80, 128, 256, 576});
  }

  std::vector<float> make_mask() {
    const int sequences = dice.between(1, 4);
    const int window = dice.one_in(3) ? dice.between(1, 50) : 1000;
    const int run = dice.pick(std::array{1, 10, 100});
    std::vector<int> owners(cells);
    for (std::size_t i = 0; i < owners.size(); ++i) {
      owners[i] = i == 0 || dice.one_in(run) ? dice.between(1, sequences) : owners[i - 1];
    }
    std::vector<float> mask(tokens * cells, kHidden);
    for (std::int64_t token = 0; token < tokens; ++token) {
      if (dice.one_in(30)) continue;
      const std::int64_t own = cells - tokens + token;
      for (std::int64_t cell = std::max<std::int64_t>(0, own - window); cell <= own; ++cell) {
        if (owners[cell] == owners[own])
          mask[(token * cells) + cell] = max_bias > 0 ? static_cast<float>(cell - own) : 0;
      }
    }
    return mask;
  }

  double slope(std::int64_t head) const {
    if (max_bias == 0) return 1;
    const auto whole = static_cast<double>(std::bit_floor(static_cast<std::uint64_t>(heads)));
    const auto h = static_cast<double>(head);
    return h < whole ? std::pow(std::pow(2, -max_bias / whole), h + 1)
                     : std::pow(std::pow(2, -max_bias / 2 / whole), (2 * (h - whole)) + 1);
  }
};

struct Operands {
  Operands(Problem& p, KernelRig& rig)
      : queries(rig.add(GGML_TYPE_F32, {p.key_size, p.heads, p.tokens},
                        normal_values(p.dice, p.key_size * p.heads * p.tokens))),
        keys(rig.add(p.type, {p.key_size, p.kv_heads, p.cells},
                     normal_values(p.dice, p.key_size * p.kv_heads * p.cells))),
        values(rig.add(p.type, {p.value_size, p.kv_heads, p.cells},
                       normal_values(p.dice, p.value_size * p.kv_heads * p.cells))),
        mask(rig.add(GGML_TYPE_F16, {p.cells, p.tokens}, p.make_mask())),
        sinks(rig.add(GGML_TYPE_F32, {p.heads}, normal_values(p.dice, p.heads))) {}

  KernelRig::Filled queries;
  KernelRig::Filled keys;
  KernelRig::Filled values;
  KernelRig::Filled mask;
  KernelRig::Filled sinks;
};

std::vector<float> run_kernel(const Problem& p, const Operands& in, KernelRig& rig, int threads) {
  const auto by_head = [&](ggml_tensor* tensor) {
    return ggml_permute(rig.context(), tensor, 0, 2, 1, 3);
  };
  ggml_tensor* const node = ggml_flash_attn_ext(rig.context(), by_head(in.queries.tensor),
                                                by_head(in.keys.tensor), by_head(in.values.tensor),
                                                in.mask.tensor, p.scale, p.max_bias, p.soft_cap);
  if (p.has_sinks) ggml_flash_attn_ext_add_sinks(node, in.sinks.tensor);
  return rig.compute(node, threads);
}

std::vector<double> plain_attention(const Problem& p, const Operands& in, std::int64_t token,
                                    std::int64_t head) {
  std::vector<double> output(p.value_size);
  double total = p.has_sinks ? std::exp(in.sinks.values[head]) : 0;
  for (std::int64_t cell = 0; cell < p.cells; ++cell) {
    const float mask = in.mask.values[(token * p.cells) + cell];
    if (mask == kHidden) continue;
    const std::int64_t stored = (cell * p.kv_heads) + (head / (p.heads / p.kv_heads));
    double score = 0;
    for (std::int64_t i = 0; i < p.key_size; ++i) {
      score += static_cast<double>(p.scale) *
               in.queries.values[(((token * p.heads) + head) * p.key_size) + i] *
               in.keys.values[(stored * p.key_size) + i];
    }
    if (p.soft_cap != 0) score = p.soft_cap * std::tanh(score / p.soft_cap);
    const double weight = std::exp(score + (p.slope(head) * mask));
    total += weight;
    for (std::int64_t i = 0; i < p.value_size; ++i)
      output[i] += weight * in.values.values[(stored * p.value_size) + i];
  }
  for (double& value : output) value = total == 0 ? 0 : value / total;
  return output;
}

class Attention : public EveryTarget {};

TEST_P(Attention, EqualsAPlainSoftmaxOnRandomBatches) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    Problem problem(seed);
    KernelRig rig;
    const Operands operands(problem, rig);
    const std::vector<float> actual = run_kernel(problem, operands, rig, 1);
    for (std::int64_t query = 0; query < problem.tokens * problem.heads; ++query) {
      const auto expected =
          plain_attention(problem, operands, query / problem.heads, query % problem.heads);
      for (std::int64_t i = 0; i < problem.value_size; ++i) {
        ASSERT_NEAR(actual[(query * problem.value_size) + i], expected[i], 1.5e-5 * problem.spread)
            << "seed " << seed;
      }
    }
    ASSERT_EQ(run_kernel(problem, operands, rig, 3), actual) << "threads matter for seed " << seed;
    ASSERT_TRUE(
        is_as_on_best_target(actual, [&] { return run_kernel(problem, operands, rig, 1); }));
  }
}

TEST_P(Attention, NeverReadsACellThatNoTokenSees) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Problem problem(seed);
    KernelRig rig;
    const Operands operands(problem, rig);
    const std::vector<float> before = run_kernel(problem, operands, rig, 1);
    for (std::int64_t cell = 0; cell < problem.cells; ++cell) {
      bool seen = false;
      for (std::int64_t token = 0; token < problem.tokens; ++token) {
        seen = seen || operands.mask.values[(token * problem.cells) + cell] != kHidden;
      }
      if (seen) continue;
      for (const ggml_tensor* cache : {operands.keys.tensor, operands.values.tensor}) {
        // All ones is NaN in every type.
        std::fill_n(static_cast<char*>(cache->data) + (cell * cache->nb[2]), cache->nb[2], '\xFF');
      }
    }
    ASSERT_EQ(run_kernel(problem, operands, rig, 1), before) << "seed " << seed;
  }
}

/// The outputs for tokens [first, end) of one sequence, whose token i lies in cell `cells[i]` of
/// one of two streams. The other stream, and the other cells, hold something else.
std::vector<float> attend_in_cache(unsigned seed, std::span<const std::int32_t> cells, int first,
                                   int end, int stream) {
  constexpr std::int64_t kSize = 64;
  constexpr std::int64_t kCells = 400;
  Dice dice(seed);
  const std::int64_t heads = dice.pick(std::array{1, 4, 16});
  const int window = dice.pick(std::array{7, 70, 1000});
  const std::int64_t length = std::ssize(cells);
  const std::int64_t tokens = end - first;
  KernelRig rig;
  ggml_context* const context = rig.context();
  const std::vector<float> all_queries = normal_values(dice, kSize * heads * length);
  std::vector<float> queries(2 * kSize * heads * tokens, 1);
  std::vector<float> mask(2 * kCells * tokens, kHidden);
  std::copy_n(&all_queries[first * kSize * heads], queries.size() / 2,
              &queries[stream * queries.size() / 2]);
  for (int token = first; token < end; ++token) {
    for (int seen = std::max(0, token - window); seen <= token; ++seen)
      mask[(((stream * tokens) + token - first) * kCells) + cells[seen]] = 0;
  }
  std::vector<std::int32_t> rows(cells.begin(), cells.end());
  for (std::int32_t& row : rows) row += stream * kCells;
  std::array<ggml_tensor*, 2> caches{};
  for (ggml_tensor*& cache : caches) {
    cache = rig.add_random(GGML_TYPE_F16, {kSize, 2 * kCells}, dice).tensor;
    rig.schedule(ggml_set_rows(context, cache,
                               rig.add_random(GGML_TYPE_F32, {kSize, length}, dice).tensor,
                               rig.add_ids({length}, rows, GGML_TYPE_I64)));
    cache = ggml_reshape_4d(context, cache, kSize, kCells, 1, 2);
  }
  ggml_tensor* const by_head = ggml_permute(
      context, rig.add(GGML_TYPE_F32, {kSize, heads, tokens, 2}, queries).tensor, 0, 2, 1, 3);
  const std::vector<float> both =
      rig.compute(ggml_flash_attn_ext(context, by_head, caches[0], caches[1],
                                      rig.add(GGML_TYPE_F16, {kCells, tokens, 1, 2}, mask).tensor,
                                      dice.one_in(2) ? 0.125F : 2, 0, 0),
                  1 + (first % 3));
  const auto own = std::span(both).subspan(stream * both.size() / 2, both.size() / 2);
  return {own.begin(), own.end()};
}

TEST_P(Attention, ATokensResultDependsOnNeitherItsCellsNorItsBatch) {
  constexpr int kLength = 200;
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::vector<std::int32_t> cells(400);
    std::iota(cells.begin(), cells.end(), 0);
    const std::vector<float> whole =
        attend_in_cache(seed, std::span(cells).first(kLength), 0, kLength, 0);
    std::ranges::shuffle(cells, std::mt19937(seed));
    Dice dice(seed);
    const int first = dice.between(0, kLength - 1);
    const int end = std::min(kLength, first + dice.pick(std::array{1, 2, 5, 90}));
    const std::vector<float> part =
        attend_in_cache(seed, std::span(cells).first(kLength), first, end, dice.between(0, 1));
    ASSERT_TRUE(std::ranges::equal(
        part, std::span(whole).subspan(first * whole.size() / kLength, part.size())))
        << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(EveryTarget::targets()), EveryTarget::name);

}  // namespace
}  // namespace baton
