#include "stage/groups/symbols.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/split_mix.h"
#include "kernels/recurrent.h"
#include "kernels/tensors.h"

namespace baton {
namespace {

using Symbols = std::vector<Symbol>;
using Sources = std::array<Operand, GGML_MAX_SRC>;

Symbol digest_of(std::span<const Symbol> symbols, Symbol start = 0) {
  return std::accumulate(symbols.begin(), symbols.end(), start, mix_symbols);
}

/// `count` values, each of which depends on all that the digest does.
void append_derived(Symbols& out, Symbol digest, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) out.push_back(mix_symbols(digest, i));
}

/// 0 where zeros stand in for the weight, or fill it up.
Symbol factor_of(const SymbolMemory& memory, int dimension, std::int64_t index) {
  const WeightShare& share = present(memory.weight);
  if (share.is_zero) return 0;
  if (dimension != share.dimension || share.runs.empty())
    return mix_symbols(memory.seed + dimension, index) | 1;
  for (const Extent& run : share.runs) {
    if (index < run.count) return mix_symbols(memory.seed + dimension, run.begin + index) | 1;
    index -= run.count;
  }
  return 0;
}

/// The place in its memory of a row's first value, and the step to its next.
std::pair<std::size_t, std::size_t> locate_row(const ggml_tensor& tensor, std::int64_t i1,
                                               std::int64_t i2, std::int64_t i3) {
  const std::size_t size = ggml_type_size(tensor.type);
  const std::size_t offset = tensor.view_offs + (i1 % tensor.ne[1] * tensor.nb[1]) +
                             (i2 % tensor.ne[2] * tensor.nb[2]) +
                             (i3 % tensor.ne[3] * tensor.nb[3]);
  return {offset / size, tensor.nb[0] / size};
}

void for_each_row(const ggml_tensor& tensor, const auto& visit) {
  for (std::int64_t row = 0; row < ggml_nrows(&tensor); ++row)
    visit(row % tensor.ne[1], row / tensor.ne[1] % tensor.ne[2], row / tensor.ne[1] / tensor.ne[2]);
}

void put_row(const Operand& to, std::span<const Symbol> row, std::int64_t i1, std::int64_t i2,
             std::int64_t i3) {
  const auto [first, step] = locate_row(*to.tensor, i1, i2, i3);
  for (std::size_t i = 0; i < row.size(); ++i) to.memory->values.at(first + (i * step)) = row[i];
}

/// An id is a hash too, which picks one of `count` things.
std::int64_t pick(const Operand& ids, std::int64_t i0, std::int64_t i1, std::int64_t count) {
  return static_cast<std::int64_t>(ids.row(i1).at(i0) % count);
}

/// The second row is repeated to the length of the first.
Symbols combined(Symbols a, std::span<const Symbol> b, const auto& combine) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = combine(a[i], b[i % b.size()]);
  return a;
}

/// One row of an operation that works row by row. Empty for any other.
Symbols row_of_result(const Operand& node, const Sources& in, std::int64_t i1, std::int64_t i2,
                      std::int64_t i3) {
  const ggml_tensor& result = *node.tensor;
  const std::array seed = {node.memory->seed};
  const auto row = [&](int source) { return in.at(source).row(i1, i2, i3); };
  Symbols out;
  switch (result.op) {
    case GGML_OP_ADD:
      return combined(row(0), row(1), std::plus());
    case GGML_OP_MUL:
      return combined(row(0), row(1), std::multiplies());
    case GGML_OP_ADD_ID:
      return combined(row(0), in[1].row(pick(in[2], i1, i2, in[1].tensor->ne[1])), std::plus());
    case GGML_OP_SCALE:
      if (kernels::parameter<float>(result, 1) != 0) return combined(row(0), seed, mix_symbols);
      return combined(row(0), std::array{seed[0] | 1}, std::multiplies());
    case GGML_OP_UNARY:
    case GGML_OP_SQR:
    case GGML_OP_CLAMP:
      return combined(row(0), seed, mix_symbols);
    case GGML_OP_GLU:
      out = row(0);
      if (in[1].tensor != nullptr) return combined(out, row(1), mix_symbols);
      return combined({out.begin(), out.begin() + result.ne[0]}, std::span(out).last(result.ne[0]),
                      mix_symbols);
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_L2_NORM:
    case GGML_OP_ROPE:
      append_derived(out, digest_of(row(0), seed[0] + (result.op == GGML_OP_ROPE ? i2 : 0)),
                     result.ne[0]);
      return out;
    case GGML_OP_REPEAT:
      return combined(Symbols(result.ne[0]), row(0), std::plus());
    case GGML_OP_CONCAT:
      if (kernels::parameter<std::int32_t>(result, 0) != 0) return {};
      out = row(0);
      std::ranges::copy(row(1), std::back_inserter(out));
      return out;
    case GGML_OP_GET_ROWS:
      return in[0].row(pick(in[1], i1, i2, in[0].tensor->ne[1]), i2, i3);
    default:
      return {};
  }
}

/// Since a weight's values are products of factors, a row of the result takes one sum.
Symbols multiplied(const ggml_tensor& node, const Sources& in) {
  const ggml_tensor& weights = *in[0].tensor;
  if (!in[0].memory->weight || weights.view_src != nullptr) return {};
  std::array<Symbols, 2> factors;
  for (const int dimension : {0, 1}) {
    for (std::int64_t i = 0; i < weights.ne[dimension]; ++i)
      factors.at(dimension).push_back(factor_of(*in[0].memory, dimension, i));
  }
  Symbols out;
  for_each_row(node, [&](std::int64_t i1, std::int64_t i2, std::int64_t i3) {
    const std::int64_t matrix = node.op == GGML_OP_MUL_MAT_ID ? pick(in[2], i1, i2, weights.ne[2])
                                                              : i2 / (node.ne[2] / weights.ne[2]);
    const Symbols input = in[1].row(i1, i2, i3);
    const Symbol sum =
        std::inner_product(input.begin(), input.end(), factors[0].begin(), Symbol{}) *
        factor_of(*in[0].memory, 2, matrix);
    for (const Symbol factor : factors[1]) out.push_back(sum * factor);
  });
  return out;
}

Symbols attended(const ggml_tensor& node, const Sources& in) {
  // ALiBi's slopes depend on a head's number, and on how many there are.
  if (kernels::parameter<float>(node, 1) != 0) return {};
  const ggml_tensor& keys = *in[1].tensor;
  Symbols kv_heads(keys.ne[2]);
  for_each_row(keys, [&](std::int64_t cell, std::int64_t head, std::int64_t stream) {
    for (const Operand& cache : {in[1], in[2]})
      kv_heads[head] = digest_of(cache.row(cell, head, stream), kv_heads[head]);
  });
  Symbols out;
  for_each_row(node, [&](std::int64_t head, std::int64_t token, std::int64_t stream) {
    const Symbol sink = in[4].tensor != nullptr ? in[4].row(0).at(head) : 0;
    const Symbol seen = mix_symbols(kv_heads[head / (node.ne[1] / keys.ne[2])], sink);
    append_derived(out, digest_of(in[0].row(token, head, stream), seen), node.ne[0]);
  });
  return out;
}

Symbols convolved(const ggml_tensor& node, const Sources& in) {
  Symbols channels;
  for (std::int64_t channel = 0; channel < node.ne[0]; ++channel)
    channels.push_back(digest_of(in[0].row(channel), digest_of(in[1].row(channel))));
  Symbols out;
  for (std::int64_t token = 0; token < node.ne[1]; ++token) {
    for (const Symbol channel : channels) out.push_back(mix_symbols(channel, token));
  }
  return out;
}

/// Each head's outputs, token by token, and then its new state.
Symbols after_delta_rule(const ggml_tensor& node, const Sources& in) {
  if (!kernels::supports_delta_rule(node)) return {};
  const auto [size, heads, tokens, sequences] = std::to_array(in[2].tensor->ne);
  const Symbols states = in[5].all();
  Symbols digests;
  for (std::int64_t head = 0; head < heads; ++head) {
    Symbol digest = digest_of(std::span(states).subspan(head * size * size, size * size));
    for (std::int64_t token = 0; token < tokens; ++token) {
      for (const Operand& input : std::span(in).first(5))
        digest = digest_of(input.row(head, token), digest);
    }
    digests.push_back(digest);
  }
  Symbols out;
  for (std::int64_t token = 0; token <= tokens; ++token) {
    for (const Symbol digest : digests)
      append_derived(out, mix_symbols(digest, token), token < tokens ? size : size * size);
  }
  return out;
}

/// All of the result. Empty if the operation is not known.
Symbols result_of(const Operand& node, const Sources& in) {
  switch (node.tensor->op) {
    case GGML_OP_CONT:
    case GGML_OP_CPY:
      return in[0].all();
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
      return multiplied(*node.tensor, in);
    case GGML_OP_FLASH_ATTN_EXT:
      return attended(*node.tensor, in);
    case GGML_OP_SSM_CONV:
      return convolved(*node.tensor, in);
    case GGML_OP_GATED_DELTA_NET:
      return after_delta_rule(*node.tensor, in);
    default:
      break;
  }
  Symbols out;
  for_each_row(*node.tensor, [&](std::int64_t i1, std::int64_t i2, std::int64_t i3) {
    const Symbols row = row_of_result(node, in, i1, i2, i3);
    out.insert(out.end(), row.begin(), row.end());
  });
  return out;
}

}  // namespace

Symbol mix_symbols(Symbol a, Symbol b) { return split_mix((a * kSplitMixStep) + b + 1); }

std::vector<Symbol> Operand::row(std::int64_t i1, std::int64_t i2, std::int64_t i3) const {
  const ggml_tensor& owner = *owner_of(tensor);
  const auto [first, step] = locate_row(*tensor, i1, i2, i3);
  Symbols values(tensor->ne[0]);
  for (std::size_t i = 0, at = first; i < values.size(); ++i, at += step) {
    if (memory->weight) {
      const auto place = static_cast<std::int64_t>(at);
      values[i] = factor_of(*memory, 0, place % owner.ne[0]) *
                  factor_of(*memory, 1, place / owner.ne[0] % owner.ne[1]) *
                  factor_of(*memory, 2, place / owner.ne[0] / owner.ne[1]);
    } else {
      values[i] = memory->values.empty() ? mix_symbols(memory->seed, at) : memory->values.at(at);
    }
  }
  return values;
}

std::vector<Symbol> Operand::all() const {
  Symbols values;
  for_each_row(*tensor, [&](std::int64_t i1, std::int64_t i2, std::int64_t i3) {
    const Symbols one = row(i1, i2, i3);
    values.insert(values.end(), one.begin(), one.end());
  });
  return values;
}

void Operand::assign(std::span<const Symbol> all) const {
  for_each_row(*tensor, [&](std::int64_t i1, std::int64_t i2, std::int64_t i3) {
    put_row(*this, all.first(tensor->ne[0]), i1, i2, i3);
    all = all.subspan(tensor->ne[0]);
  });
}

bool compute_symbols(const Operand& node, const Sources& sources) {
  if (ggml_is_empty(node.tensor)) return true;
  if (node.tensor->op == GGML_OP_SET_ROWS) {
    for_each_row(*sources[0].tensor, [&](std::int64_t i1, std::int64_t i2, std::int64_t i3) {
      put_row(node, sources[0].row(i1, i2, i3), pick(sources[1], i1, i2, node.tensor->ne[1]), i2,
              i3);
    });
    return true;
  }
  const Symbols values = result_of(node, sources);
  if (std::ssize(values) != ggml_nelements(node.tensor)) return false;
  node.assign(values);
  return true;
}

}  // namespace baton
