#include "stage/groups/proof.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/fail.h"
#include "llama/internals.h"
#include "model/slice.h"
#include "stage/groups/all_reduce.h"
#include "stage/groups/symbols.h"
#include "stage/limits.h"
#include "stage/slice_loader.h"
#include "stage/survey.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

/// Enough to fill the state of a short convolution.
constexpr int kProofRows = 4;

bool lie_alike(const ggml_tensor& a, const ggml_tensor& b) {
  return ggml_are_same_shape(&a, &b) && ggml_are_same_stride(&a, &b) && a.view_offs == b.view_offs;
}

void expect_of_node(bool holds, const ggml_tensor& node, std::string_view problem) {
  if (!holds) fail(ErrorKind::kBadModel, "{} ({}) {}", node.name, ggml_op_desc(&node), problem);
}

/// Where in `whole` the symbols of `part` are, if they are there in that order.
std::vector<Extent> find_runs(std::span<const Symbol> part, std::span<const Symbol> whole) {
  std::vector<Extent> runs;
  for (auto next = whole.begin(); const Symbol symbol : part) {
    next = std::find(next, whole.end(), symbol);
    if (next == whole.end()) return {};
    const std::int64_t place = next++ - whole.begin();
    if (runs.empty() || runs.back().begin + runs.back().count != place) runs.push_back({place, 0});
    ++runs.back().count;
  }
  return runs;
}

/// The whole model, or a member.
struct Party {
  Party(const ModelFile& file, const std::optional<Share>& own, int step_rows, bool has_streams)
      : share(own.value_or(Share())),
        model(SliceLoader(Slice(file, {0, file.layers()}, step_rows, own)).load()),
        context(make_context(*model,
                             context_params({256, 1, kProofRows}, {.threads = 1}, has_streams))),
        graph(&build_graph(*context, {kProofRows, 1, kProofRows})),
        nodes(nodes_of(*graph)) {}

  Share share;
  llama_model_ptr model;
  llama_context_ptr context;
  ggml_cgraph* graph;
  std::span<ggml_tensor* const> nodes;
  std::vector<ggml_tensor*> sums;
};

class Proof {
 public:
  Proof(const ModelFile& model, std::span<const Share> shares, int step_rows) : model_(model) {
    const bool has_streams = survey_slice(Slice(model, step_rows)).has_streams;
    parties_.emplace_back(model, std::nullopt, step_rows, has_streams);
    for (const StoredTensor& weight : model.tensors()) {
      if (share_of(model, weight, shares.front()).is_partial)
        division_.partial_weights.emplace(weight.name());
    }
    for (const Share& share : shares) {
      Party& member = parties_.emplace_back(model, share, step_rows, has_streams);
      if (member.nodes.size() != whole().nodes.size())
        fail(ErrorKind::kBadModel, "a share's graph has other operations than the whole model's");
      member.sums = find_sums(Dataflow(*member.graph), division_);
    }
  }

  Division run() {
    std::unordered_map<const ggml_tensor*, std::size_t> last_uses;
    for (std::size_t i = 0; const ggml_tensor* node : whole().nodes) {
      for (const ggml_tensor* tensor : touched_by(*node)) last_uses[tensor] = i;
      ++i;
    }
    for (std::size_t i = 0; i < whole().nodes.size(); ++i) {
      follow_node(i);
      if (i + 1 == whole().nodes.size()) compare_logits();
      for (const ggml_tensor* tensor : touched_by(*whole().nodes[i])) {
        if (last_uses.at(tensor) == i && tensors_.contains(tensor)) release(tensors_.at(tensor));
      }
    }
    check_cuts();
    return std::move(division_);
  }

 private:
  /// A tensor that is no view, in each party.
  struct Twins {
    std::vector<const ggml_tensor*> tensors;
    std::vector<SymbolMemory> memories;
    /// Otherwise all have the same values.
    bool is_divided = false;
    bool is_cache = false;

    void make_room() {
      is_divided = true;
      for (std::size_t i = 0; i < tensors.size(); ++i)
        memories[i].values.assign(ggml_nelements(tensors[i]), 1);
    }
  };
  using Select = std::function<const ggml_tensor*(const Party&)>;

  const Party& whole() const { return parties_.front(); }

  static std::set<const ggml_tensor*> touched_by(const ggml_tensor& node) {
    std::set<const ggml_tensor*> owners = {owner_of(&node)};
    for (const ggml_tensor* source : node.src) {
      if (source != nullptr) owners.insert(owner_of(source));
    }
    return owners;
  }

  /// Those behind the tensors that are in one place of every graph.
  Twins& twins_of(const Select& select) {
    const ggml_tensor& first = *owner_of(select(whole()));
    std::vector<const ggml_tensor*> owners;
    for (const Party& party : parties_) {
      expect_of_node(select(party) != nullptr, first, "is not read in a share");
      owners.push_back(owner_of(select(party)));
    }
    const auto [place, is_new] = tensors_.try_emplace(&first, Twins{owners});
    Twins& twins = place->second;
    expect_of_node(twins.tensors == owners, first, "has another place in a share's graph");
    if (!is_new) return twins;

    const StoredTensor* const weight =
        first.op == GGML_OP_NONE ? model_.find_tensor(first.name) : nullptr;
    twins.memories.assign(owners.size(), {mix_symbols(0, tensors_.size())});
    for (std::size_t i = 0; i < owners.size(); ++i) {
      twins.is_divided |= !ggml_are_same_shape(owners[i], &first);
      if (weight == nullptr) continue;
      expect_of_node(owners[i]->name == weight->name(), first, "is another weight in a share");
      const WeightShare& share =
          twins.memories[i].weight.emplace(share_of(model_, *weight, parties_[i].share));
      twins.is_divided |= share.is_partial || !share.runs.empty();
    }
    if (twins.is_divided && weight == nullptr) {
      twins.is_cache = first.op == GGML_OP_NONE;
      expect_of_node(!twins.is_cache || layer_of(first), first, "has another shape in a share");
      twins.make_room();
    }
    return twins;
  }

  void follow_node(std::size_t index) {
    const ggml_tensor& node = *whole().nodes[index];
    for (const Party& party : parties_) {
      const ggml_tensor& own = *party.nodes[index];
      expect_of_node(own.op == node.op && own.type == node.type &&
                         is_computed(own) == is_computed(node) &&
                         (is_view(node) || std::ranges::equal(own.op_params, node.op_params)),
                     node, "has other settings in a share");
    }
    // The head looks the rows up, for all members alike.
    if (!is_computed(node) || is_view(node) || is_lookup(node)) return;

    Twins& result = twins_of([&](const Party& party) { return party.nodes[index]; });
    bool differs = result.is_divided;
    std::vector<std::array<Operand, GGML_MAX_SRC>> sources(parties_.size());
    for (int k = 0; k < GGML_MAX_SRC; ++k) {
      if (node.src[k] == nullptr) continue;
      Twins& read = twins_of([&](const Party& party) { return party.nodes[index]->src[k]; });
      for (std::size_t i = 0; i < parties_.size(); ++i) {
        const ggml_tensor* const source = parties_[i].nodes[index]->src[k];
        sources[i].at(k) = {source, &read.memories[i]};
        differs = differs || read.is_divided || !lie_alike(*source, *node.src[k]);
      }
    }
    if (!differs) return;

    expect_of_node(result.is_divided || node.view_src == nullptr, node,
                   "writes a share's values where all must have the same");
    if (!result.is_divided) result.make_room();
    for (std::size_t i = 0; i < parties_.size(); ++i) {
      expect_of_node(compute_symbols({parties_[i].nodes[index], &result.memories[i]}, sources[i]),
                     node, "cannot be computed in shares");
    }
    if (std::ranges::count(parties_.back().sums, parties_.back().nodes[index]) > 0)
      add_up(result, index);
  }

  void add_up(Twins& result, std::size_t index) {
    std::vector<Symbol> rest = result.memories.front().values;
    for (std::size_t i = 1; i < parties_.size(); ++i) {
      const std::vector<Symbol>& part = result.memories[i].values;
      expect_of_node(part.size() == rest.size() &&
                         std::ranges::count(parties_[i].sums, parties_[i].nodes[index]) > 0,
                     *whole().nodes[index], "is not the same sum in every share");
      std::ranges::transform(rest, part, rest.begin(), std::minus());
    }
    expect_of_node(std::ranges::count(rest, 0) == std::ssize(rest), *whole().nodes[index],
                   "does not add up to the whole model's");
    result.is_divided = false;
    release(result);
  }

  void release(Twins& twins) {
    if (std::exchange(twins.is_cache, false)) note_cache(twins);
    for (SymbolMemory& memory : twins.memories) memory.values = std::vector<Symbol>();
  }

  /// Finds the members' values in a cell that has been written.
  void note_cache(Twins& twins) {
    const ggml_tensor& cache = *twins.tensors.front();
    const auto cell = [&](std::size_t party, std::int64_t index) {
      return Operand{twins.tensors[party], &twins.memories[party]}.row(index);
    };
    std::int64_t written = 0;
    while (written < cache.ne[1] && cell(0, written).front() == 1) ++written;
    CacheShares& shares = division_.caches[cache.name] = {cache.ne[0]};
    std::vector<bool> is_held(cache.ne[0]);
    for (std::size_t i = 1; i < parties_.size(); ++i) {
      const auto& runs = shares.runs.emplace_back(find_runs(cell(i, written), cell(0, written)));
      expect_of_node(!runs.empty(), cache, "gets other values in a share");
      for (const Extent& run : runs) std::fill_n(is_held.begin() + run.begin, run.count, true);
    }
    expect_of_node(std::ranges::count(is_held, false) == 0, cache, "is not all in the shares");
  }

  void compare_logits() {
    Twins& logits = twins_of([](const Party& party) { return party.nodes.back(); });
    const auto row = [&](std::size_t party, int token) {
      return Operand{parties_[party].nodes.back(), &logits.memories[party]}.row(token);
    };
    for (std::size_t i = 1; i < parties_.size(); ++i) {
      const Portion& portion = parties_[i].share[Axis::kVocabulary];
      const auto [begin, count] = portion.of(model_.vocabulary_size());
      const bool is_needed = !portion.is_whole() || i + 1 == parties_.size();
      division_.logits.push_back(is_needed ? static_cast<int>(count) : 0);
      for (int token = 0; token < kProofRows; ++token) {
        const std::vector<Symbol> all = row(0, token);
        const std::vector<Symbol> own = row(i, token);
        expect_of_node(std::ssize(all) >= begin + count && std::ssize(own) >= count &&
                           std::equal(own.begin(), own.begin() + count, all.begin() + begin),
                       *whole().nodes.back(), "has other logits in a share");
      }
    }
  }

  /// A group may end at any cut, where the leader hands on what it has.
  void check_cuts() const {
    const Dataflow flow(*whole().graph);
    for (int layer = 1; layer < model_.main_layers(); ++layer) {
      const std::optional<std::size_t> place = flow.place_before(layer);
      for (const ggml_tensor* live : place ? flow.live_at(*place) : std::vector<ggml_tensor*>()) {
        const auto found = tensors_.find(owner_of(live));
        expect_of_node(found == tensors_.end() || !found->second.is_divided, *live,
                       "is in shares between two layers");
      }
    }
  }

  const ModelFile& model_;
  /// The whole model, and then the members.
  std::deque<Party> parties_;
  /// By the whole model's tensor.
  std::unordered_map<const ggml_tensor*, Twins> tensors_;
  Division division_;
};

}  // namespace

Division prove_division(const ModelFile& model, std::span<const Share> shares, int step_rows) try {
  const LlamaGuard guard;
  return Proof(model, shares, step_rows).run();
} catch (const std::exception& error) {
  // Such as an assertion of libllama's, over a thin header that it cannot build.
  throw Error(ErrorKind::kBadModel, error.what());
}

}  // namespace baton
