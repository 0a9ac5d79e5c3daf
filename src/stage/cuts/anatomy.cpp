#include "stage/cuts/anatomy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/fail.h"
#include "base/sha256.h"
#include "llama/internals.h"
#include "llama/versions.h"
#include "stage/cuts/dataflow.h"
#include "stage/limits.h"
#include "stage/slice_loader.h"
#include "stage/survey.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

/// Two sequences can share them.
constexpr int kSampleRows = 14;

/// The graph for one kind of batch.
struct Sample {
  Sample(llama_model& model, bool has_streams, int cells, BatchShape shape)
      : context(make_context(model, context_params({cells, shape.sequences, kSampleRows},
                                                   {.threads = 1}, has_streams))),
        graph(&build_graph(*context, shape)),
        flow(*graph) {}

  llama_context_ptr context;
  ggml_cgraph* graph;
  Dataflow flow;
};

/// One row; several; and those in two sequences, with twice the cells.
using Samples = std::array<Sample, 3>;

int words_of(const ggml_tensor& tensor) {
  return static_cast<int>(divide_up(ggml_nbytes(&tensor), sizeof(float)));
}

/// Adds the part for a tensor, as it is in each sample. False if it has no share for each row.
bool add_part(const ggml_tensor& one, const ggml_tensor& several, const ggml_tensor& other,
              Anatomy::Place& place) {
  if (!ggml_is_contiguous(&several) || one.type != several.type || other.type != several.type ||
      ggml_nbytes(&several) != kSampleRows * ggml_nbytes(&one)) {
    return false;
  }
  Cut::Part part{.inner = words_of(one)};
  const bool is_looked_up = is_lookup(several);
  if (is_looked_up && place.cut.layer == 0) part.table = several.src[0]->name;
  const auto rows = std::ranges::mismatch(one.ne, several.ne).in1 - one.ne;
  for (auto outer = rows + 1; outer < GGML_MAX_DIMS; ++outer)
    part.outer *= static_cast<int>(one.ne[outer]);
  part.inner /= part.outer;
  // A lookup's ids are in the order of the rows, however many a row has.
  const bool is_plain = is_looked_up || (several.type == GGML_TYPE_F32 && one.ne[rows] == 1 &&
                                         ggml_are_same_shape(&several, &other));
  place.cut.in_lockstep = place.cut.in_lockstep || !is_plain;
  place.words_per_cell += std::max(0, words_of(other) - words_of(several)) /
                          static_cast<double>(kSampleRows * Anatomy::kTypicalCells);
  place.cut.parts.push_back(std::move(part));
  return true;
}

std::variant<Anatomy::Place, std::string> find_place(const Samples& samples, int layer) {
  if (samples[0].flow.tokens() == nullptr)
    return "the model does more with tokens than look them up";
  std::array<std::vector<ggml_tensor*>, 3> live;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::optional<std::size_t> at = samples[i].flow.place_before(layer);
    if (!at) return "the layers on its two sides share a KV cache or weights";
    live[i] = samples[i].flow.live_at(*at);
    if (live[i].size() != live[0].size()) return "what would cross it changes with the batch";
  }
  Anatomy::Place place{.cut = {.layer = layer}};
  for (std::size_t i = 0; i < live[0].size(); ++i) {
    if (!add_part(*live[0][i], *live[1][i], *live[2][i], place))
      return fmt::format("{} would cross it, and does not divide into rows", live[0][i]->name);
  }
  return place;
}

/// The operations of the nodes [from, to), without what builds differ in to no effect: numbers of
/// operations, views, and the forms of masks and other inputs.
std::string describe(const Dataflow& flow, std::size_t from, std::size_t to) {
  std::string text;
  std::map<std::size_t, std::size_t> ordinals;
  for (std::size_t i = from; i < to; ++i) {
    const Dataflow::Node& node = flow.nodes()[i];
    if (!node.is_work || (!node.is_live && node.layers.size() == 0)) continue;
    ordinals.emplace(i, ordinals.size());
    const ggml_tensor& tensor = *node.tensor;
    const bool has_kind = tensor.op == GGML_OP_UNARY || tensor.op == GGML_OP_GLU;
    text +=
        fmt::format("\n{} {} {} {}", ggml_op_desc(&tensor), ggml_type_name(tensor.type),
                    ggml_nelements(&tensor), std::span(tensor.op_params).subspan(has_kind ? 1 : 0));
    for (const std::size_t source : node.sources) {
      if (ordinals.contains(source)) text += fmt::format(" @{}", ordinals.at(source));
    }
    for (const ggml_tensor* source : tensor.src) {
      if (source == nullptr) continue;
      const ggml_tensor& base = *owner_of(source);
      if (source->view_offs > 0) text += fmt::format(" +{}", source->view_offs);
      if (base.op == GGML_OP_NONE && base.buffer != nullptr) text += fmt::format(" {}", base.name);
    }
  }
  return text;
}

}  // namespace

Anatomy::Anatomy(const ByteSource& slice, int layers) {
  const LlamaGuard guard;
  const bool streams = survey_slice(slice).has_streams;
  const llama_model_ptr model = SliceLoader(slice).load();
  const Samples samples = {Sample(*model, streams, kTypicalCells, {1, 1, 1}),
                           Sample(*model, streams, kTypicalCells, {kSampleRows, 1, 1}),
                           Sample(*model, streams, 2 * kTypicalCells, {kSampleRows, 2, 2})};
  for (const ggml_tensor* cache : caches_used(*samples[0].graph)) {
    if (!layer_of(*cache)) fail(ErrorKind::kBadModel, "{} belongs to no layer", cache->name);
  }
  for (int layer = 0; layer < layers; ++layer) places_.push_back(find_place(samples, layer));

  const Dataflow& flow = samples[1].flow;
  std::size_t end = flow.nodes().size();
  for (int layer = layers; layer-- > 0;) {
    auto* const place = std::get_if<Place>(&places_[layer]);
    if (place == nullptr) continue;
    const std::size_t begin = flow.place_before(layer).value_or(0);
    // The window decides the values in a mask, which no graph shows.
    place->digest = sha256(fmt::format("{} {}", llama_model_n_swa(model.get()),
                                       describe(flow, begin, std::exchange(end, begin))));
  }
}

std::string Anatomy::fingerprint(LayerRange layers) const {
  std::string text;
  for (int layer = layers.begin; layer <= layers.end && layer < std::ssize(places_); ++layer) {
    const Place* const place = std::get_if<Place>(&places_[layer]);
    if (place != nullptr && layer < layers.end) text += place->digest;
    if (layer != layers.begin && layer != layers.end) continue;
    if (place == nullptr) return "";
    for (const Cut::Part& part : place->cut.parts)
      text += fmt::format(" {}x{} {}", part.inner, part.outer, part.table);
    if (place->cut.in_lockstep) text += llama_build();
  }
  return sha256(text);
}

}  // namespace baton
