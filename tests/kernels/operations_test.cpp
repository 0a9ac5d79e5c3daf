// The kernels other than products and attention, against ggml's own plain loops.

#include <array>
#include <cmath>
#include <numeric>

#include "support/kernel_rig.h"

namespace baton {
namespace {

/// Builds a graph from random operands.
struct Builder {
  explicit Builder(unsigned seed) : dice(seed) {}

  Dice dice;
  KernelRig rig;
  ggml_context* context = rig.context();
  /// Also compared, after the graph has run.
  ggml_tensor* cache = nullptr;

  ggml_tensor* normal(std::initializer_list<std::int64_t> shape, float spread = 1) {
    std::vector<float> values =
        normal_values(dice, std::reduce(shape.begin(), shape.end(), 1L, std::multiplies()));
    for (float& value : values) value *= spread;
    return rig.add(GGML_TYPE_F32, shape, values).tensor;
  }

  ggml_tensor* rows(std::int64_t length) {
    return normal({length, 3, dice.between(1, 4), 2}, dice.pick(std::array{0.01F, 1.0F, 50.0F}));
  }

  ggml_tensor* rows() { return rows(dice.between(1, 150)); }

  /// With gaps between the rows.
  ggml_tensor* part_of(ggml_tensor* whole) const {
    return ggml_view_4d(context, whole, (whole->ne[0] + 1) / 2, whole->ne[1], whole->ne[2],
                        whole->ne[3], whole->nb[1], whole->nb[2], whole->nb[3], 0);
  }
};

/// Its last two arguments differ between ggml's versions.
template <typename Tensor>
ggml_tensor* delta_rule(ggml_context* context, Tensor* q, Tensor* k, Tensor* v, Tensor* gate,
                        Tensor* beta, Tensor* state) {
  if constexpr (requires { ggml_gated_delta_net(context, q, k, v, gate, beta, state, 1); }) {
    return ggml_gated_delta_net(
        context, q, k, v, gate, beta,
        ggml_reshape_4d(context, state, v->ne[0], v->ne[0], v->ne[1], v->ne[3]), 1);
  } else {
    return ggml_gated_delta_net(context, q, k, v, gate, beta,
                                ggml_reshape_3d(context, state, state->ne[0], 1, v->ne[3]));
  }
}

struct DeltaShape {
  explicit DeltaShape(Dice& dice)
      : size(16L * dice.between(1, 8)),
        heads(2L * dice.between(1, 2)),
        tokens(dice.pick(std::array{1, 2, 8, 19})),
        sequences(dice.between(1, 3)) {}

  std::int64_t size;
  std::int64_t heads;
  std::int64_t tokens;
  std::int64_t sequences;

  std::int64_t state() const { return size * size * heads; }

  ggml_tensor* apply(Builder& b, ggml_tensor* states) const {
    const float unit = 1 / std::sqrt(static_cast<float>(size));
    const std::int64_t key_heads = heads / b.dice.between(1, 2);
    ggml_tensor* const q = b.normal({size, key_heads, tokens, sequences}, unit);
    ggml_tensor* const k = b.normal({size, key_heads, tokens, sequences}, unit);
    ggml_tensor* const v = b.normal({size, heads, tokens, sequences});
    ggml_tensor* const gate =
        b.normal({b.dice.one_in(2) ? 1 : size, heads, tokens, sequences}, 0.1F);
    return delta_rule(b.context, q, k, v, gate, b.normal({1, heads, tokens, sequences}, 0.3F),
                      states);
  }
};

/// As libllama builds it: the states come from any rows of a cache, and go back to its second on.
ggml_tensor* delta_rule_on_cache(Builder& b) {
  const DeltaShape shape(b.dice);
  b.cache = b.normal({shape.state(), 4});
  std::vector<std::int32_t> ids(shape.sequences);
  for (int i = 0; i < shape.sequences; ++i)
    ids[i] = b.dice.one_in(2) ? i + 1 : b.dice.between(0, 3);
  ggml_tensor* const rule =
      shape.apply(b, ggml_get_rows(b.context, b.cache, b.rig.add_ids({shape.sequences}, ids)));
  const std::int64_t outputs = ggml_nelements(rule->src[2]);
  const std::int64_t states = shape.state() * shape.sequences;
  ggml_tensor* const store =
      ggml_cpy(b.context, ggml_view_1d(b.context, rule, states, outputs * sizeof(float)),
               ggml_view_1d(b.context, b.cache, states, b.cache->nb[1]));
  return store;
}

/// As libllama builds it, with the sum in the weights' memory. Now and then another node needs
/// what would otherwise be left out.
ggml_tensor* weighed_experts(Builder& b) {
  const std::int64_t width = b.dice.between(16, 150);
  const std::int64_t experts = b.dice.between(2, 8);
  const std::int64_t tokens = b.dice.between(1, 9);
  ggml_tensor* const memory = b.normal({width, tokens});
  ggml_tensor* const weighed = ggml_mul(b.context, b.normal({width, experts, tokens}),
                                        ggml_view_3d(b.context, memory, 1, experts, tokens,
                                                     sizeof(float), experts * sizeof(float), 0));
  const auto expert = [&](std::int64_t i) {
    return ggml_view_2d(b.context, weighed, width, tokens, weighed->nb[2], i * weighed->nb[1]);
  };
  std::vector<ggml_tensor*> sums = {expert(0)};
  for (std::int64_t i = 1; i < experts; ++i)
    sums.push_back(ggml_add(b.context, sums.back(), expert(i)));
  ggml_tensor* const sum = place_at(sums.back(), *memory, 0);
  return ggml_add(b.context, sum, b.dice.one_in(2) ? sum : sums[b.dice.between(0, 1)]);
}

struct Operation {
  const char* name;
  /// As a share of the value, or of 1 if that is more.
  double allowed;
  ggml_tensor* (*build)(Builder&);
};

/// One step of F16, in which ggml tabulates GELU, and as much again from its argument.
constexpr double kHalfStep = 2e-3;

const auto kOperations = std::to_array<Operation>({
    {"norm", 1e-5,
     [](Builder& b) { return ggml_norm(b.context, b.rows(b.dice.between(8, 150)), 1e-5F); }},
    {"rms_norm", 1e-6,
     [](Builder& b) { return ggml_rms_norm(b.context, b.part_of(b.rows()), 1e-5F); }},
    {"rms_norm in place", 1e-6,
     [](Builder& b) { return ggml_rms_norm_inplace(b.context, b.rows(), 1e-5F); }},
    {"l2_norm", 1e-6,
     [](Builder& b) { return ggml_l2_norm(b.context, b.part_of(b.rows()), 0.1F); }},
    {"soft_max", 1e-6,
     [](Builder& b) { return ggml_soft_max_ext(b.context, b.rows(), nullptr, 0.5F, 0); }},
    {"sigmoid", 1e-6, [](Builder& b) { return ggml_sigmoid(b.context, b.rows()); }},
    {"silu", 1e-6, [](Builder& b) { return ggml_silu(b.context, b.part_of(b.rows())); }},
    {"softplus", 1e-6, [](Builder& b) { return ggml_softplus(b.context, b.rows()); }},
    {"gelu", kHalfStep, [](Builder& b) { return ggml_gelu(b.context, b.rows()); }},
    {"swiglu", 1e-6,
     [](Builder& b) {
       return ggml_glu(b.context, b.rows(74), GGML_GLU_OP_SWIGLU, b.dice.one_in(2));
     }},
    {"geglu", kHalfStep,
     [](Builder& b) {
       ggml_tensor* const gate = b.normal({37, 5}, 5);
       return ggml_geglu_split(b.context, gate, b.normal({37, 5}));
     }},
    {"swiglu_oai", 1e-6,
     [](Builder& b) {
       ggml_tensor* const gate = b.normal({37, 5}, 5);
       return ggml_swiglu_oai(b.context, gate, b.normal({37, 5}, 5), 1.702F, 7);
     }},
    {"add", 0,
     [](Builder& b) {
       ggml_tensor* const a = b.part_of(b.rows(74));
       return ggml_add(b.context, a, b.normal({37, 1, a->ne[2]}));
     }},
    {"mul", 0,
     [](Builder& b) {
       ggml_tensor* const a = b.rows(37);
       return ggml_mul(b.context, a, b.normal({1, 3, 1, 2}));
     }},
    {"cont", 0,
     [](Builder& b) {
       return ggml_cont(b.context, ggml_transpose(b.context, b.normal({8L * b.dice.between(1, 20),
                                                                       b.dice.between(2, 40), 2})));
     }},
    {"cpy", 0,
     [](Builder& b) {
       ggml_tensor* const from = b.part_of(b.rows(b.dice.between(2, 150)));
       return ggml_cpy(b.context, from, b.normal({ggml_nelements(from)}));
     }},
    {"cast", 0, [](Builder& b) { return ggml_cast(b.context, b.rows(), GGML_TYPE_F16); }},
    {"concat", 0,
     [](Builder& b) {
       const std::int64_t channels = 8L * b.dice.between(1, 20);
       ggml_tensor* const past = b.normal({3, channels, 2});
       return ggml_concat(b.context, past,
                          ggml_transpose(b.context, b.normal({channels, b.dice.between(1, 40), 2})),
                          0);
     }},
    {"set_rows", 0,
     [](Builder& b) {
       const ggml_type type =
           b.dice.pick(std::array{GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q4_0});
       const std::int64_t length = type == GGML_TYPE_Q4_0 ? 64 : b.dice.between(2, 70);
       ggml_tensor* const cache = b.rig.add_random(type, {length, 9}, b.dice).tensor;
       return ggml_set_rows(b.context, cache, b.normal({length, 3}),
                            b.rig.add_ids({3}, std::array{7, 0, 4}, GGML_TYPE_I64));
     }},
    {"ssm_conv", 2e-6,
     [](Builder& b) {
       const std::int64_t taps = b.dice.between(2, 5);
       ggml_tensor* const inputs = b.normal({taps + b.dice.pick(std::array{0, 1, 40}), 48, 2});
       return ggml_ssm_conv(b.context, inputs, b.normal({taps, 48}));
     }},
    {"delta rule", 1e-5,
     [](Builder& b) {
       const DeltaShape shape(b.dice);
       return shape.apply(b, b.normal({shape.state(), shape.sequences}));
     }},
    {"delta rule on a cache", 1e-5, delta_rule_on_cache},
    {"weighed experts", 0, weighed_experts},
});

/// With no threads, ggml computes it.
std::vector<float> result_of(const Operation& operation, unsigned seed, int threads) {
  Builder builder(seed);
  ggml_tensor* const node = operation.build(builder);
  const std::vector<float> result =
      threads == 0 ? builder.rig.compute_with_ggml(node) : builder.rig.compute(node, threads);
  return builder.cache != nullptr ? KernelRig::values_of(*builder.cache) : result;
}

class Operations : public EveryTarget {};

TEST_P(Operations, AgreeWithGgmlOnRandomShapesWhateverTheThreadsAndTheInstructionSet) {
  for (const Operation& operation : kOperations) {
    for (unsigned seed = 0; seed < 16; ++seed) {
      SCOPED_TRACE(testing::Message() << operation.name << ", seed " << seed);
      const std::vector<float> expected = result_of(operation, seed, 0);
      const std::vector<float> actual = result_of(operation, seed, 1);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        ASSERT_NEAR(actual[i], expected[i],
                    operation.allowed * std::max(1.0F, std::abs(expected[i])))
            << i;
      }
      ASSERT_EQ(result_of(operation, seed, 3), actual);
      ASSERT_TRUE(is_as_on_best_target(actual, [&] { return result_of(operation, seed, 1); }));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Operations, testing::ValuesIn(EveryTarget::targets()),
                         EveryTarget::name);

}  // namespace
}  // namespace baton
