#include <array>
#include <cmath>
#include <set>

#include "kernels/code_books.h"
#include "kernels/kernels.h"
#include "kernels/panels.h"
#include "support/kernel_rig.h"

namespace baton {
namespace {

/// Every type that the linked ggml can keep weights in.
std::vector<ggml_type> weight_types() {
  std::vector<ggml_type> types = {GGML_TYPE_F32};
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    if (ggml_get_type_traits(type)->to_float != nullptr) types.push_back(type);
  }
  return types;
}

using Floats = std::span<const float>;

std::int64_t odd_length(Dice& dice, ggml_type type) {
  const std::int64_t block = ggml_blck_size(type);
  return block * dice.between(1, block == 1 ? 150 : 3);
}

/// The steps each way that a type's inputs are rounded to, as docs/kernels.md states them.
int input_steps(ggml_type type) {
  const std::set seven_bits = {GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ2_XS, GGML_TYPE_IQ2_S,
                               GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ4_XS};
  return seven_bits.contains(type) ? 63 : 127;
}

/// Inputs that rounding does not change, so that a product has no excuse to be off.
std::vector<float> exact_inputs(Dice& dice, ggml_type type, std::int64_t count) {
  const int steps = input_steps(type);
  std::vector<float> values(static_cast<std::size_t>(count));
  for (std::size_t block = 0; block < values.size(); block += 32) {
    const float scale = std::ldexp(1.0F, dice.between(-9, -5));
    const std::size_t end = std::min(values.size(), block + 32);
    for (std::size_t i = block; i < end; ++i)
      values[i] = scale * static_cast<float>(dice.between(-steps, steps));
    values[dice.between(static_cast<int>(block), static_cast<int>(end) - 1)] =
        static_cast<float>(steps) * scale;
  }
  return values;
}

/// `input_error` is how far rounding may have moved each input.
testing::AssertionResult is_dot_product(float actual, Floats row, Floats input,
                                        double input_error = 0) {
  double expected = 0;
  double allowed = 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    expected += static_cast<double>(row[i]) * input[i];
    allowed +=
        (2e-6 * (std::abs(row[i]) + 1) * std::abs(input[i])) + (input_error * std::abs(row[i]));
  }
  if (std::abs(actual - expected) <= allowed) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << actual << " is not within " << allowed << " of " << expected;
}

Floats row(const std::vector<float>& values, std::int64_t index, std::int64_t length) {
  return Floats(values).subspan(index * length, length);
}

struct Product {
  std::vector<float> weights;
  std::vector<float> outputs;
};

/// Random weights, which follow from the seed.
struct Matrix {
  ggml_type type;
  std::int64_t length;
  std::int64_t rows;
  unsigned seed = 0;
};

Product multiply(const Matrix& shape, Floats inputs, int threads) {
  KernelRig rig;
  Dice dice(shape.seed);
  const auto matrix = rig.add_random(shape.type, {shape.length, shape.rows}, dice);
  const auto columns =
      rig.add(GGML_TYPE_F32, {shape.length, std::ssize(inputs) / shape.length}, inputs);
  return {matrix.values,
          rig.compute(ggml_mul_mat(rig.context(), matrix.tensor, columns.tensor), threads)};
}

void check_product(const Matrix& shape, const std::vector<float>& inputs, int threads,
                   double input_error = 0) {
  const auto [type, length, rows, seed] = shape;
  const Product product = multiply(shape, inputs, threads);
  for (std::int64_t i = 0; i < std::ssize(product.outputs); ++i) {
    ASSERT_TRUE(is_dot_product(product.outputs[i], row(product.weights, i % rows, length),
                               row(inputs, i / rows, length), input_error))
        << ggml_type_name(type) << ", " << rows << " rows of " << length << ", output " << i;
  }
}

/// ggml's CPU back end stands in for the GPU. Since it rounds inputs otherwise than the kernels,
/// equal results also show that it did the work. The buffer is so small that experts go in pieces.
TEST(GpuExperts, GiveWhatTheDeviceMakesOfTheFilesOwnLayout) {
  for (const ggml_type type : weight_types()) {
    const auto product = [type](bool is_offloaded) {
      constexpr std::int64_t kLength = 256;
      constexpr std::int64_t kTokens = 40;
      KernelRig rig;
      Dice dice(type);
      ggml_tensor* const weights = rig.add_random(type, {kLength, 16 * 9 + 5, 5}, dice).tensor;
      ggml_tensor* const inputs =
          rig.add(GGML_TYPE_F32, {kLength, 1, kTokens}, normal_values(dice, kLength * kTokens))
              .tensor;
      std::vector<std::int32_t> ids;
      for (int token = 0; token < kTokens; ++token) ids.insert(ids.end(), {4, dice.between(0, 2)});
      ggml_tensor* const node =
          ggml_mul_mat_id(rig.context(), weights, inputs, rig.add_ids({2, kTokens}, ids));
      if (!is_offloaded) return rig.compute_with_ggml(node);
      return rig.compute(
          node, 2,
          std::make_unique<kernels::GpuExperts>(
              ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), 48 << 10, true));
    };
    const std::vector<float> expected = product(false);
    EXPECT_THAT(
        product(true),
        testing::Pointwise(testing::FloatNear(1e-5F * std::ranges::max(expected)), expected))
        << ggml_type_name(type);
  }
}

class Matmul : public EveryTarget {};

TEST_P(Matmul, EqualsAPlainDotProductOnOddShapes) {
  Dice dice(1);
  for (const ggml_type type : weight_types()) {
    for (const int columns : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 29, 53}) {
      const std::int64_t length = odd_length(dice, type);
      const Matrix matrix{type, length, dice.between(1, 100), static_cast<unsigned>(columns)};
      check_product(matrix, exact_inputs(dice, type, length * columns), dice.between(1, 3));
    }
  }
}

TEST_P(Matmul, MovesEachInputByAtMostHalfAStep) {
  Dice dice(2);
  for (const ggml_type type : weight_types()) {
    const std::int64_t length = odd_length(dice, type);
    std::vector<float> inputs = normal_values(dice, length * 5);
    for (float& value : inputs) value = std::clamp(value, -2.0F, 2.0F);
    std::fill_n(inputs.begin(), length, 0.0F);
    check_product({type, length, 35}, inputs, 2, 1.0 / input_steps(type));
  }
}

TEST_P(Matmul, TheLargestQuantsDoNotOverflow) {
  constexpr std::int64_t kLength = 256;
  // One weight in each group has the other sign, which pushes the rest to the far end of a range.
  std::vector<float> weights(32 * kLength);
  std::vector<float> inputs(2 * kLength, 127);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const bool flipped = i / kLength % 2 == 1;
    const bool has_odd_one = i / kLength % 4 >= 2;
    weights[i] = (has_odd_one && i % 16 == 0) != flipped ? -1 : 1;
  }
  std::fill_n(inputs.begin(), kLength, -127.0F);
  for (const ggml_type type : weight_types()) {
    KernelRig rig;
    // ggml takes seconds to prepare for quantizing to a code book. Those get random entries.
    Dice dice(9);
    const auto matrix = kernels::code_book(type) != nullptr
                            ? rig.add_random(type, {kLength, 32}, dice)
                            : rig.add(type, {kLength, 32}, weights);
    ggml_tensor* const columns = rig.add(GGML_TYPE_F32, {kLength, 2}, inputs).tensor;
    const auto outputs = rig.compute(ggml_mul_mat(rig.context(), matrix.tensor, columns), 1);
    for (std::int64_t i = 0; i < std::ssize(outputs); ++i) {
      ASSERT_TRUE(is_dot_product(outputs[i], row(matrix.values, i % 32, kLength),
                                 row(inputs, i / 32, kLength)))
          << ggml_type_name(type);
    }
  }
}

TEST_P(Matmul, ARowsProductDependsOnNeitherBatchNorThreadsNorInstructionSet) {
  constexpr std::int64_t kRows = 83;
  Dice dice(3);
  for (const ggml_type type : weight_types()) {
    const std::int64_t length = odd_length(dice, type);
    const Matrix matrix{type, length, kRows};
    const std::vector<float> inputs = normal_values(dice, length * 70);
    const std::vector<float> all = multiply(matrix, inputs, 1).outputs;
    ASSERT_TRUE(is_as_on_best_target(all, [&] { return multiply(matrix, inputs, 1).outputs; }))
        << ggml_type_name(type);
    for (const int columns : {1, 2, 3, 5, 8, 17}) {
      const int first = dice.between(0, 70 - columns);
      const Product part = multiply(
          matrix, Floats(inputs).subspan(first * length, columns * length), dice.between(1, 4));
      ASSERT_TRUE(
          std::ranges::equal(part.outputs, Floats(all).subspan(first * kRows, columns * kRows)))
          << ggml_type_name(type) << ", " << columns << " columns";
    }
  }
}

TEST_P(Matmul, LongRowsAndManyColumnsAreDividedIntoTasksWithoutGaps) {
  constexpr std::int64_t kLength = 8192;
  Dice dice(4);
  for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_F16}) {
    check_product({type, kLength, 50}, exact_inputs(dice, type, kLength * 85), 3);
  }
}

TEST_P(Matmul, MatricesAreBroadcastOverABatch) {
  Dice dice(5);
  KernelRig rig;
  const auto weights = rig.add(GGML_TYPE_Q8_0, {64, 19, 2, 2}, normal_values(dice, 64L * 19 * 4));
  const auto inputs =
      rig.add(GGML_TYPE_F32, {64, 6, 3, 2}, exact_inputs(dice, GGML_TYPE_Q8_0, 64L * 36));
  ggml_tensor* const permuted = ggml_permute(rig.context(), inputs.tensor, 0, 2, 1, 3);
  const auto outputs = rig.compute(ggml_mul_mat(rig.context(), weights.tensor, permuted), 2);
  for (std::int64_t i = 0; i < std::ssize(outputs); ++i) {
    const std::int64_t token = i / 19 % 3;
    const std::int64_t head = i / 57 % 6;
    const std::int64_t outer = i / 342;
    ASSERT_TRUE(is_dot_product(
        outputs[i], row(weights.values, (((outer * 2) + (head / 3)) * 19) + (i % 19), 64),
        row(inputs.values, (outer * 18) + (token * 6) + head, 64)));
  }
}

TEST_P(Matmul, EachTokenMeetsItsOwnExperts) {
  constexpr int kExperts = 5;
  constexpr int kUsed = 2;
  Dice dice(6);
  for (const ggml_type type : weight_types()) {
    for (const int inputs_each : {1, kUsed}) {
      const std::int64_t length = odd_length(dice, type);
      const std::int64_t rows = dice.between(1, 50);
      const std::int64_t tokens = dice.between(1, 20);
      std::vector<std::int32_t> ids(kExperts * tokens);
      for (std::int32_t& id : ids) id = dice.between(0, kExperts - 1);

      KernelRig rig;
      const auto weights = rig.add_random(type, {length, rows, kExperts}, dice);
      const auto inputs = rig.add(GGML_TYPE_F32, {length, inputs_each, tokens},
                                  exact_inputs(dice, type, length * inputs_each * tokens));
      // As in a model, the chosen experts are the first columns of a ranking of them all.
      ggml_tensor* const ranking = rig.add_ids({kExperts, tokens}, ids);
      ggml_tensor* const chosen =
          ggml_view_2d(rig.context(), ranking, kUsed, tokens, ranking->nb[1], 0);
      const auto outputs =
          rig.compute(ggml_mul_mat_id(rig.context(), weights.tensor, inputs.tensor, chosen),
                      dice.between(1, 3));

      for (std::int64_t i = 0; i < std::ssize(outputs); ++i) {
        const std::int64_t slot = i / rows % kUsed;
        const std::int64_t token = i / rows / kUsed;
        ASSERT_TRUE(is_dot_product(
            outputs[i],
            row(weights.values, (ids[(token * kExperts) + slot] * rows) + (i % rows), length),
            row(inputs.values, (token * inputs_each) + (slot % inputs_each), length)))
            << ggml_type_name(type);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Matmul, testing::ValuesIn(EveryTarget::targets()), EveryTarget::name);

TEST(Panels, EveryRowCanBeReadBackAsItWas) {
  Dice dice(7);
  for (const ggml_type type : weight_types()) {
    if (!ggml_is_quantized(type)) continue;
    ASSERT_TRUE(kernels::has_panel_layout(type)) << ggml_type_name(type);
    KernelRig rig;
    ggml_tensor& weights = *rig.add_random(type, {512, 37}, dice).tensor;
    const auto* const data = static_cast<const std::uint8_t*>(weights.data);
    const std::vector<std::uint8_t> before(data, data + ggml_nbytes(&weights));
    kernels::pack_panels(weights);
    EXPECT_FALSE(std::equal(before.begin(), before.end(), data));
    std::vector<std::uint8_t> after(before.size());
    for (std::size_t i = 0; i < 37; ++i) kernels::unpack_row(weights, i, &after[i * weights.nb[1]]);
    EXPECT_EQ(after, before) << ggml_type_name(type);
  }
}

TEST(Panels, WeightsThatGgmlAlsoReadsAreNotPacked) {
  Dice dice(8);
  KernelRig rig;
  ggml_tensor* const shared = rig.add(GGML_TYPE_Q8_0, {32, 32}, normal_values(dice, 1024)).tensor;
  ggml_tensor* const plain = rig.add(GGML_TYPE_Q8_0, {32, 32}, normal_values(dice, 1024)).tensor;
  ggml_tensor* const floats = ggml_cast(rig.context(), shared, GGML_TYPE_F32);
  ggml_cgraph* const graph = ggml_new_graph(rig.context());
  ggml_build_forward_expand(
      graph, ggml_mul_mat(rig.context(), plain, ggml_mul_mat(rig.context(), shared, floats)));
  EXPECT_THAT(kernels::packable_weights(*graph), testing::ElementsAre(plain->name));
}

}  // namespace
}  // namespace baton
