// Products that start on the rows of a sum as they come, against ones that wait for them all.

#include "kernels/head_start.h"

#include <array>

#include "support/kernel_rig.h"

namespace baton {
namespace {

constexpr int kSumFlag = 1 << 20;
constexpr int kReadFlag = 1 << 21;
constexpr std::int64_t kSumLength = 64;

/// From the end of one block to the first products of the next. `mark` gives the whole sum.
std::vector<float> next_block(unsigned seed, std::int64_t rows, int threads,
                              const std::function<ggml_tensor*(ggml_context*, ggml_tensor*)>& mark,
                              const kernels::SumHooks& hooks) {
  Dice dice(seed);
  KernelRig rig;
  ggml_context* const context = rig.context();
  const auto normal = [&](std::int64_t count) {
    return rig.add(GGML_TYPE_F32, {kSumLength, count}, normal_values(dice, kSumLength * count))
        .tensor;
  };
  const auto norm = [&](ggml_tensor* state) {
    return ggml_mul(context, ggml_rms_norm(context, state, 1e-6F), normal(1));
  };
  ggml_tensor* const first = normal(rows);
  ggml_tensor* const residual = ggml_mul(context, first, first);
  rig.schedule(residual);
  ggml_tensor* const shared = normal(2 * rows);
  ggml_tensor* sum = mark(context, place_at(ggml_add(context, first, normal(rows)), *shared, 0));
  // As in Gemma.
  if (dice.one_in(2)) sum = norm(sum);
  ggml_tensor* const input = norm(ggml_add(context, residual, sum));
  const ggml_type type = dice.pick(std::array{GGML_TYPE_F32, GGML_TYPE_Q4_0, GGML_TYPE_Q8_0});
  const bool takes_sums_memory = dice.one_in(2);
  ggml_tensor* result = input;
  for (int left = dice.between(1, 3); left > 0; --left) {
    ggml_tensor* const product =
        ggml_mul_mat(context, rig.add_random(type, {kSumLength, kSumLength}, dice).tensor, input);
    if (takes_sums_memory) place_at(product, *shared, shared->nb[1] * (rows / 2));
    result = ggml_add(context, result, product);
  }
  return rig.compute(result, threads, nullptr, hooks);
}

TEST(HeadStart, AsksForASumsRowsInPartsAndGivesTheSameBits) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    Dice dice(seed);
    const std::int64_t rows = dice.pick(std::array{49, 96, 97, 200});
    std::vector<std::size_t> asked = {0};
    // The other member has the same partial sum.
    const auto add_up = [&](const ggml_tensor& sum, std::size_t count) {
      for (std::size_t i = asked.back() * kSumLength; i < count * kSumLength; ++i)
        static_cast<float*>(sum.data)[i] *= 2;
      asked.push_back(count);
    };
    const auto flagged = [](ggml_context* /*context*/, ggml_tensor* sum) {
      sum->flags |= kSumFlag;
      return sum;
    };
    const auto doubled = [](ggml_context* context, ggml_tensor* sum) {
      return ggml_add(context, sum, sum);
    };
    EXPECT_EQ(
        next_block(seed, rows, dice.between(1, 3), flagged, {kSumFlag, kReadFlag, {}, add_up}),
        next_block(seed, rows, 1, doubled, {}))
        << seed;
    EXPECT_GT(asked.size(), 2);
    EXPECT_EQ(asked.back(), rows);
  }
}

TEST(HeadStart, LeavesAShortSumToTheCallerAndOneThatItReads) {
  for (const int flags : {kSumFlag, kSumFlag | kReadFlag}) {
    const int rows = flags == kSumFlag ? 48 : 200;
    const auto flagged = [&](ggml_context* /*context*/, ggml_tensor* sum) {
      sum->flags |= flags;
      return sum;
    };
    int calls = 0;
    const auto count = [&](const ggml_tensor& /*sum*/, std::size_t /*rows*/) { ++calls; };
    EXPECT_EQ(next_block(1, rows, 1, flagged, {kSumFlag, kReadFlag, {}, count}),
              next_block(1, rows, 1, flagged, {}));
    EXPECT_EQ(calls, 0);
  }
}

TEST(HeadStart, ComputesAsideIfAGpuMayStillCopyFromTheProductsMemory) {
  Dice dice(1);
  KernelRig rig;
  ggml_context* const context = rig.context();
  ggml_tensor* const rows = rig.add_random(GGML_TYPE_F32, {kSumLength, 200}, dice).tensor;
  ggml_tensor* const sum = ggml_add(context, rows, rows);
  ggml_tensor* const input = ggml_rms_norm(context, sum, 1e-6F);
  ggml_tensor* const between = ggml_mul(context, rows, rows);
  ggml_tensor* const product = ggml_mul_mat(
      context, rig.add_random(GGML_TYPE_Q8_0, {kSumLength, kSumLength}, dice).tensor, input);
  rig.compute_with_ggml(ggml_add(context, between, product));
  const auto is_aside = [&] {
    const auto start = kernels::HeadStart::find(*sum, std::array{input, between, product});
    return start ? std::optional(start->products.at(0).aside.has_value()) : std::nullopt;
  };
  EXPECT_EQ(is_aside(), false);
  // All that marks a GPU's node is that its result is not in the CPU's memory.
  between->buffer = nullptr;
  EXPECT_EQ(is_aside(), true);
}

}  // namespace
}  // namespace baton
