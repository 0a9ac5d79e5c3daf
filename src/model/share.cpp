#include "model/share.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>

namespace baton {
namespace {

/// How a weight's length follows from its axis.
enum class Fusion {
  kNone,
  /// The gate and the up projection may lie one after the other.
  kGateAndUp,
  /// Queries, keys and values do.
  kQueriesKeysValues,
};

struct DividingRule {
  /// The weight's name without its layer and its ending.
  std::string_view stem;
  Axis axis;
  /// Of a matrix. Dividing dimension 0 makes its products partial sums.
  int dimension;
  Fusion fusion = Fusion::kNone;
};

constexpr auto kDividingRules = std::to_array<DividingRule>({
    {"attn_q", Axis::kHeads, 1},
    {"attn_k", Axis::kKvHeads, 1},
    {"attn_v", Axis::kKvHeads, 1},
    {"attn_qkv", Axis::kHeads, 1, Fusion::kQueriesKeysValues},
    {"attn_gate", Axis::kHeads, 1},
    {"attn_sinks", Axis::kHeads, 1},
    {"attn_q_b", Axis::kHeads, 1},
    {"attn_kv_b", Axis::kHeads, 1},
    {"attn_k_b", Axis::kHeads, 2},
    {"attn_v_b", Axis::kHeads, 2},
    {"attn_output", Axis::kHeads, 0},
    {"ssm_conv1d", Axis::kStateHeads, 1, Fusion::kQueriesKeysValues},
    {"ssm_alpha", Axis::kStateHeads, 1},
    {"ssm_beta", Axis::kStateHeads, 1},
    {"ssm_dt", Axis::kStateHeads, 1},
    {"ssm_a", Axis::kStateHeads, 1},
    {"ssm_out", Axis::kStateHeads, 0},
    {"ffn_gate", Axis::kWidth, 1},
    {"ffn_up", Axis::kWidth, 1, Fusion::kGateAndUp},
    {"ffn_down", Axis::kWidth, 0},
    {"ffn_gate_exps", Axis::kExpertWidth, 1},
    {"ffn_up_exps", Axis::kExpertWidth, 1},
    {"ffn_gate_up_exps", Axis::kExpertWidth, 1, Fusion::kGateAndUp},
    {"ffn_down_exps", Axis::kExpertWidth, 0},
    {"ffn_gate_shexp", Axis::kExpertWidth, 1},
    {"ffn_up_shexp", Axis::kExpertWidth, 1},
    {"ffn_down_shexp", Axis::kExpertWidth, 0},
});

struct CountingKey {
  std::string_view key;
  Axis axis;
};

constexpr auto kCountingKeys = std::to_array<CountingKey>({
    {"attention.head_count", Axis::kHeads},
    {"attention.head_count_kv", Axis::kKvHeads},
    {"ssm.group_count", Axis::kStateHeads},
    {"ssm.time_step_rank", Axis::kStateHeads},
    {"ssm.inner_size", Axis::kStateHeads},
    {"feed_forward_length", Axis::kWidth},
    {"expert_feed_forward_length", Axis::kExpertWidth},
    {"expert_shared_feed_forward_length", Axis::kExpertWidth},
});

/// A weight along the dimension that is divided: segments, of each of which a member has a portion.
struct Segments {
  int dimension = 0;
  std::vector<std::pair<Axis, std::int64_t>> lengths;
  /// It takes the axis back to the model's width: a matrix, or with no lengths the experts' bias.
  std::optional<Axis> closes;
};

/// One for all layers, or one for each.
std::vector<std::int64_t> counts_of(const ModelFile& model, std::string_view key) {
  const std::vector<std::int64_t> counts =
      model.integers(model.architecture() + "." + std::string(key));
  return counts.empty() && key == "attention.head_count_kv"
             ? counts_of(model, "attention.head_count")
             : counts;
}

std::int64_t count_in_layer(const ModelFile& model, std::string_view key, int layer) {
  const std::vector<std::int64_t> counts = counts_of(model, key);
  return counts.empty() ? 0 : counts[std::min<std::size_t>(layer, counts.size() - 1)];
}

/// Experts with no width of their own have the dense layers'.
Axis settled(const ModelFile& model, Axis axis) {
  return axis == Axis::kExpertWidth && !model.parameter("expert_feed_forward_length") ? Axis::kWidth
                                                                                      : axis;
}

Segments segments_of(const ModelFile& model, const StoredTensor& weight) {
  const std::optional<int> layer = weight.layer();
  if (!layer) {
    const bool is_tied = model.find_tensor(kOutputTensor) == nullptr;
    if (weight.name() == "output.bias") return {0, {{Axis::kVocabulary, weight.info->ne[0]}}};
    if (weight.name() != (is_tied ? kEmbeddingTensor : kOutputTensor)) return {};
    return {1, {{Axis::kVocabulary, weight.info->ne[1]}}};
  }
  const std::string prefix = "blk." + std::to_string(*layer) + ".";
  const std::string_view name = weight.name().substr(std::min(prefix.size(), weight.name().size()));
  const std::string_view stem = name.substr(0, name.find('.'));
  const std::string_view ending = name.substr(stem.size());
  const auto* const rule = std::ranges::find(kDividingRules, stem, &DividingRule::stem);
  if (rule == kDividingRules.end() || (!ending.empty() && ending != ".weight" && ending != ".bias"))
    return {};

  const bool is_linear = stem.starts_with("attn_") &&
                         model.find_tensor(prefix + "ssm_out.weight") != nullptr &&
                         model.find_tensor(prefix + "attn_output.weight") == nullptr;
  const Axis axis = is_linear ? Axis::kStateHeads : settled(model, rule->axis);
  const bool is_vector = ending != ".weight" || ggml_is_vector(weight.info);
  if (rule->dimension == 0 && is_vector)
    return {.closes = is_of_experts(name) ? std::optional(axis) : std::nullopt};
  Segments segments{.dimension = is_vector ? 0 : rule->dimension};
  if (rule->dimension == 0) segments.closes = axis;
  const std::int64_t length = weight.info->ne[segments.dimension];

  std::int64_t count = 1;
  if (axis == Axis::kStateHeads) {
    // Value heads take the key heads in turn, round after round.
    count = model.parameter("ssm.time_step_rank").value_or(1) /
            std::max<std::int64_t>(1, model.parameter("ssm.group_count").value_or(1));
    if (rule->fusion == Fusion::kQueriesKeysValues) count += 2;
  } else if (rule->fusion == Fusion::kGateAndUp) {
    const StoredTensor* const down = model.find_tensor(prefix + "ffn_down.weight");
    count = is_of_experts(name) || (down != nullptr && length == 2 * down->info->ne[0]) ? 2 : 1;
  } else if (rule->fusion == Fusion::kQueriesKeysValues) {
    const std::int64_t heads = count_in_layer(model, "attention.head_count", *layer);
    const std::int64_t kv_heads = count_in_layer(model, "attention.head_count_kv", *layer);
    const std::int64_t size = length / std::max<std::int64_t>(1, heads + (2 * kv_heads));
    segments.lengths = {{Axis::kHeads, length - (2 * kv_heads * size)},
                        {Axis::kKvHeads, kv_heads * size},
                        {Axis::kKvHeads, kv_heads * size}};
    return segments;
  }
  if (count < 1 || length % count != 0) count = 1;
  segments.lengths.assign(count, {axis, length / count});
  return segments;
}

/// For each axis, the most equal parts that all of its weights can be cut into. 0 if it has none.
std::array<std::int64_t, kAxes> count_units(const ModelFile& model) {
  // The kernels and GPUs are fastest on such widths.
  constexpr std::int64_t kVectorValues = 32;
  std::array<std::int64_t, kAxes> units{};
  for (const StoredTensor& weight : model.tensors()) {
    const Segments segments = segments_of(model, weight);
    for (const auto& [axis, length] : segments.lengths) {
      std::int64_t step = segments.dimension == 0 ? ggml_blck_size(weight.info->type) : 1;
      if (segments.closes && length % kVectorValues == 0) step = std::lcm(step, kVectorValues);
      units.at(raw(axis)) = std::gcd(units.at(raw(axis)), length % step == 0 ? length / step : 1);
    }
  }
  for (const auto& [key, axis] : kCountingKeys) {
    // A file may have a width that nothing uses. Latent attention has a KV head without weights.
    if (axis >= Axis::kWidth || (axis != Axis::kKvHeads && units.at(raw(axis)) == 0)) continue;
    for (const std::int64_t count : counts_of(model, key))
      units.at(raw(axis)) = std::gcd(units.at(raw(axis)), count);
  }
  return units;
}

/// Gives every member some units, so that the one that takes longest is done soonest.
std::vector<Portion> apportion(std::int64_t units, std::span<const double> proportions) {
  const std::int64_t members = std::ssize(proportions);
  if (units < members) return std::vector<Portion>(members);
  const double each =
      static_cast<double>(units - members) / std::reduce(proportions.begin(), proportions.end());
  std::vector<std::int64_t> counts;
  for (const double proportion : proportions)
    counts.push_back(std::max<std::int64_t>(1, static_cast<std::int64_t>(each * proportion)));
  for (std::int64_t left = units - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
    ++*std::ranges::min_element(counts, {}, [&](const std::int64_t& count) {
      return static_cast<double>(count + 1) / proportions[&count - counts.data()];
    });
  }
  std::vector<Portion> portions;
  portions.reserve(counts.size());
  for (std::int64_t begin = 0; const std::int64_t count : counts) {
    portions.push_back({begin, begin + count, units});
    begin += count;
  }
  return portions;
}

/// Members have whole KV heads with their query heads or, if those are too few, share one.
void divide_heads(std::int64_t heads, std::int64_t kv_heads, std::span<const double> proportions,
                  std::span<Share> shares) {
  const std::int64_t members = std::ssize(shares);
  if (std::gcd(heads, kv_heads) >= members) {
    const std::vector<Portion> portions = apportion(std::gcd(heads, kv_heads), proportions);
    for (std::int64_t i = 0; i < members; ++i)
      shares[i][Axis::kHeads] = shares[i][Axis::kKvHeads] = portions[i];
    return;
  }
  if (heads < members || kv_heads < 1 || heads % kv_heads != 0) return;
  const std::int64_t per_kv_head = heads / kv_heads;
  for (std::int64_t head = 0; head < kv_heads; ++head) {
    const auto [first, count] = Extent{
        members * head / kv_heads, (members * (head + 1) / kv_heads) - (members * head / kv_heads)};
    for (std::int64_t i = first;
         const Portion& part : apportion(per_kv_head, proportions.subspan(first, count))) {
      const std::int64_t before = head * per_kv_head;
      shares[i][Axis::kHeads] = {before + part.begin, before + part.end, heads};
      shares[i++][Axis::kKvHeads] = {head, head + 1, kv_heads};
    }
  }
}

}  // namespace

std::vector<Share> divide_model(const ModelFile& model, std::span<const double> proportions,
                                const std::set<Axis>& repeated) {
  std::array<std::int64_t, kAxes> units = count_units(model);
  const bool has_dense_layers = units[raw(Axis::kWidth)] > 0;
  for (const Axis axis : repeated) units.at(raw(axis)) = 0;
  std::vector<Share> shares(proportions.size(), {.is_first = false});
  shares.front().is_first = true;
  if (const std::int64_t heads = units[raw(Axis::kHeads)]; heads > 0)
    divide_heads(heads, units[raw(Axis::kKvHeads)], proportions, shares);
  for (const Axis axis : {Axis::kStateHeads, Axis::kWidth, Axis::kExpertWidth, Axis::kVocabulary}) {
    for (std::size_t i = 0; const Portion& portion : apportion(units.at(raw(axis)), proportions))
      shares[i++][axis] = portion;
  }
  // With no dense layers, their width may be the shared expert's.
  for (Share& share : shares) {
    if (!has_dense_layers) share[Axis::kWidth] = share[Axis::kExpertWidth];
  }
  return shares;
}

std::optional<Axis> axis_of(const ModelFile& model, const StoredTensor& weight) {
  const Segments segments = segments_of(model, weight);
  return segments.lengths.empty() ? std::nullopt : std::optional(segments.lengths.front().first);
}

WeightShare share_of(const ModelFile& model, const StoredTensor& weight, const Share& share) {
  const Segments segments = segments_of(model, weight);
  WeightShare own{.dimension = segments.dimension,
                  .is_partial = segments.closes && !share[*segments.closes].is_whole()};
  own.is_zero = own.is_partial && segments.lengths.empty() && !share.is_first;
  bool is_whole = true;
  for (std::int64_t start = 0; const auto& [axis, length] : segments.lengths) {
    const Extent run = share[axis].of(length);
    own.runs.push_back({start + run.begin, run.count});
    is_whole = is_whole && share[axis].is_whole();
    start += length;
  }
  if (is_whole) own.runs.clear();
  return own;
}

void set_thin_parameters(const ModelFile& model, const Share& share, const GgufHeader& header) {
  const std::string prefix = model.architecture() + ".";
  // Without these, libllama would take a head's size from the number of heads.
  if (const std::int64_t heads = count_in_layer(model, "attention.head_count", 0);
      heads > 0 && !share[Axis::kHeads].is_whole()) {
    for (const char* key : {"attention.key_length", "attention.value_length"})
      header.set_integer(prefix + key, model.parameter(key).value_or(model.width() / heads));
  }
  for (const auto& [key, axis] : kCountingKeys) {
    const Portion& portion = share[settled(model, axis)];
    // The number of KV heads may be left out where it is that of the heads.
    if (share[axis == Axis::kKvHeads ? Axis::kHeads : settled(model, axis)].is_whole()) continue;
    std::vector<std::int32_t> counts;
    for (const std::int64_t count : counts_of(model, key))
      counts.push_back(static_cast<std::int32_t>(portion.of(count).count));
    const std::string name = prefix + std::string(key);
    if (counts.size() == 1) header.set_integer(name, counts.front());
    if (counts.size() > 1)
      gguf_set_arr_data(header.get(), name.c_str(), GGUF_TYPE_INT32, counts.data(), counts.size());
  }
}

}  // namespace baton
