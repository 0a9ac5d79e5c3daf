#include "kernels/recurrent.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/types.h"
#include "kernels/tensors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrent.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "kernels/small_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

/// What one token brings to one head, as rows of the head's size.
struct HeadInputs {
  enum Row { kQuery, kKey, kDecay, kDecayedKey, kRows };

  float* rows;
  const float* values;
  float* outputs;
  float beta;
};

/// A head's state has a row for each of its values. This takes `kLanes` of those, from `first` on,
/// through one token.
HWY_INLINE void advance_rows(const float* before, float* after, std::size_t first, std::size_t size,
                             const HeadInputs& token, float scale) {
  const auto load = [&](HeadInputs::Row row, std::size_t at)
                        HWY_ATTR { return hn::Load(Floats(), token.rows + (row * size) + at); };
  std::array<FloatVec, kSumWidth> sums;
  std::array<FloatVec, kLanes> running;
  BATON_UNROLL for (std::size_t part = 0; part < kSumVectors; ++part) {
    running.fill(hn::Zero(Floats()));
    for (std::size_t at = part * kLanes; at < size; at += kSumWidth) {
      const FloatVec key = load(HeadInputs::kDecayedKey, at);
      BATON_UNROLL for (std::size_t r = 0; r < kLanes; ++r) {
        running[r] = hn::MulAdd(hn::LoadU(Floats(), before + (r * size) + at), key, running[r]);
      }
    }
    BATON_UNROLL for (std::size_t r = 0; r < kLanes; ++r) sums[(r * kSumVectors) + part] =
        running[r];
  }
  // How far each value is from what the state recalls for this key.
  std::array<float, kLanes> deltas{};
  hn::StoreU((hn::LoadU(Floats(), token.values + first) - add_sixteens(sums)) *
                 hn::Set(Floats(), token.beta),
             Floats(), deltas.data());

  BATON_UNROLL for (std::size_t part = 0; part < kSumVectors; ++part) {
    running.fill(hn::Zero(Floats()));
    for (std::size_t at = part * kLanes; at < size; at += kSumWidth) {
      const FloatVec decay = load(HeadInputs::kDecay, at);
      const FloatVec key = load(HeadInputs::kKey, at);
      const FloatVec query = load(HeadInputs::kQuery, at);
      BATON_UNROLL for (std::size_t r = 0; r < kLanes; ++r) {
        const FloatVec state = hn::MulAdd(hn::Set(Floats(), deltas[r]), key,
                                          hn::LoadU(Floats(), before + (r * size) + at) * decay);
        hn::StoreU(state, Floats(), after + (r * size) + at);
        running[r] = hn::MulAdd(state, query, running[r]);
        hwy::Prefetch(before + ((kLanes + r) * size) + at);
      }
    }
    BATON_UNROLL for (std::size_t r = 0; r < kLanes; ++r) sums[(r * kSumVectors) + part] =
        running[r];
  }
  hn::StoreU(add_sixteens(sums) * hn::Set(Floats(), scale), Floats(), token.outputs + first);
}

HeadInputs read_inputs(const ggml_tensor& node, std::size_t head, std::size_t token,
                       std::size_t sequence, float* rows) {
  const ggml_tensor& values = *node.src[2];
  const auto size = static_cast<std::size_t>(values.ne[0]);
  const auto row = [&](int operand) {
    const ggml_tensor& tensor = *node.src[operand];
    return row_at<const float>(tensor, head % tensor.ne[1], token,
                               sequence / (values.ne[3] / tensor.ne[3]));
  };
  const float* const query = row(0);
  const float* const key = row(1);
  // The logarithm of the decay, for the whole head or for each of its channels.
  const float* const gate = row(3);
  FloatVec decay = exp_or_zero(hn::Set(Floats(), *gate));
  for (std::size_t at = 0; at < size; at += kLanes) {
    if (node.src[3]->ne[0] > 1) decay = exp_or_zero(hn::LoadU(Floats(), gate + at));
    hn::Store(hn::LoadU(Floats(), query + at), Floats(), rows + (HeadInputs::kQuery * size) + at);
    hn::Store(hn::LoadU(Floats(), key + at), Floats(), rows + (HeadInputs::kKey * size) + at);
    hn::Store(decay, Floats(), rows + (HeadInputs::kDecay * size) + at);
    hn::Store(hn::LoadU(Floats(), key + at) * decay, Floats(),
              rows + (HeadInputs::kDecayedKey * size) + at);
  }
  const std::size_t output = (((sequence * values.ne[2]) + token) * values.ne[1]) + head;
  return {rows, row(2), row_of<float>(node, 0) + (output * size), *row(4)};
}

void advance_head_here(const ggml_tensor& node, std::size_t head, std::size_t sequence,
                       StatePlaces places) {
  // A few rows of the state and this many tokens fit the nearest cache together.
  constexpr std::size_t kTokensAtOnce = 8;
  const auto size = static_cast<std::size_t>(node.src[2]->ne[0]);
  const auto tokens = static_cast<std::size_t>(node.src[2]->ne[2]);
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  thread_local hwy::AlignedVector<float> memory;
  memory.resize(kTokensAtOnce * HeadInputs::kRows * size);
  std::array<HeadInputs, kTokensAtOnce> inputs{};
  for (std::size_t done = 0; done < tokens; done += kTokensAtOnce) {
    const std::size_t count = std::min(kTokensAtOnce, tokens - done);
    for (std::size_t i = 0; i < count; ++i) {
      inputs[i] =
          read_inputs(node, head, done + i, sequence, &memory[i * HeadInputs::kRows * size]);
    }
    for (std::size_t first = 0; first < size; first += kLanes) {
      const std::size_t at = ((head * size) + first) * size;
      for (std::size_t i = 0; i < count; ++i) {
        advance_rows((done + i == 0 ? places.before : places.after) + at, places.after + at, first,
                     size, inputs[i], scale);
      }
    }
  }
}

/// Turns `kLanes` rows of `length` floats, which follow one another, into `length` vectors.
HWY_INLINE void transpose_rows(const float* rows, std::size_t length, float* out) {
  if (length == 4) {
    std::array<FloatVec, 4> columns;
    hn::LoadInterleaved4(Floats(), rows, columns[0], columns[1], columns[2], columns[3]);
    BATON_UNROLL for (std::size_t i = 0; i < 4; ++i)
        hn::Store(columns[i], Floats(), out + (i * kLanes));
    return;
  }
  std::size_t at = 0;
  for (; at + kLanes <= length; at += kLanes)
    transpose_square(rows + at, length, out + (at * kLanes), kLanes);
  for (; at < length; ++at) {
    for (std::size_t row = 0; row < kLanes; ++row)
      out[(at * kLanes) + row] = rows[(row * length) + at];
  }
}

/// SSM_CONV: each channel is a row of inputs over time, and has its own few taps.
void convolve(const ggml_tensor& node, const Member& member) {
  const auto times = static_cast<std::size_t>(node.src[0]->ne[0]);
  const auto taps = static_cast<std::size_t>(node.src[1]->ne[0]);
  const std::size_t bands = node.ne[0] / kLanes;
  thread_local hwy::AlignedVector<float> memory;
  memory.resize((taps + times) * kLanes);
  float* const weights = memory.data();
  float* const inputs = weights + (taps * kLanes);
  for (std::size_t band = member.share_begin(bands); band < member.share_end(bands); ++band) {
    transpose_rows(row_of<const float>(*node.src[1], band * kLanes), taps, weights);
    for (std::int64_t sequence = 0; sequence < node.ne[2]; ++sequence) {
      transpose_rows(row_at<const float>(*node.src[0], band * kLanes, sequence, 0), times, inputs);
      for (std::size_t time = 0; time + taps <= times; ++time) {
        FloatVec sum = hn::Zero(Floats());
        for (std::size_t tap = 0; tap < taps; ++tap) {
          sum = hn::MulAdd(hn::Load(Floats(), inputs + ((time + tap) * kLanes)),
                           hn::Load(Floats(), weights + (tap * kLanes)), sum);
        }
        hn::StoreU(sum, Floats(), row_at<float>(node, time, sequence, 0) + (band * kLanes));
      }
    }
  }
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(advance_head_here);
HWY_EXPORT(convolve);

std::size_t state_floats(const ggml_tensor& node) {
  const ggml_tensor& values = *node.src[2];
  return values.ne[0] * values.ne[0] * values.ne[1];
}

bool supports_delta_rule(const ggml_tensor& node) {
  if (node.op != GGML_OP_GATED_DELTA_NET || !has_only_f32_rows(node)) return false;
  const ggml_tensor& values = *node.src[2];
  const std::size_t states = state_floats(node) * values.ne[3];
  return values.ne[0] % kSumWidth == 0 && node.src[1]->ne[0] == values.ne[0] &&
         std::cmp_equal(ggml_nelements(node.src[5]), states) &&
         std::cmp_equal(ggml_nelements(&node), ggml_nelements(&values) + states);
}

StatePlaces own_places(const ggml_tensor& node, std::size_t sequence) {
  const std::size_t at = sequence * state_floats(node);
  return {row_of<const float>(*node.src[5], 0) + at,
          row_of<float>(node, 0) + ggml_nelements(node.src[2]) + at};
}

void apply_delta_rule(const ggml_tensor& node,
                      const std::function<StatePlaces(std::size_t)>& places_of,
                      const Member& member) {
  const auto heads = static_cast<std::size_t>(node.src[2]->ne[1]);
  const std::size_t count = heads * node.src[2]->ne[3];
  for (std::size_t i = member.share_begin(count); i < member.share_end(count); ++i)
    HWY_DYNAMIC_DISPATCH(advance_head_here)(node, i % heads, i / heads, places_of(i / heads));
}

Kernel recurrent_kernel(const ggml_tensor& node) {
  if (supports_delta_rule(node)) {
    return [](const ggml_tensor& rule, const Member& member) {
      apply_delta_rule(
          rule, [&](std::size_t sequence) { return own_places(rule, sequence); }, member);
    };
  }
  if (node.op != GGML_OP_SSM_CONV || !has_only_f32_rows(node) || node.ne[0] % kSumWidth != 0 ||
      !ggml_is_contiguous(node.src[0]) || !ggml_is_contiguous(node.src[1]))
    return {};
  return HWY_DYNAMIC_POINTER(convolve);
}

}  // namespace baton::kernels
#endif
