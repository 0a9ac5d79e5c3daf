#include "stage/cut_checker.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "model/llama_runtime.h"
#include "stage/slice_loader.h"
#include "stage/weightless.h"

namespace baton {
namespace {

template <typename... Args>
[[noreturn]] void object(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::kBadModel, format, std::forward<Args>(args)...);
}

std::size_t required_cut(const Trace& trace, int layer) {
  const std::optional<std::size_t> cut = trace.cut_before(layer);
  if (!cut) object("by themselves they have no single input");
  return *cut;
}

/// The factors that differ, provided that each can be told from all others by its value.
std::vector<Rescale> find_rescales(const std::multimap<float, float>& pairs,
                                   const std::set<float>& other_scales) {
  std::vector<Rescale> rescales;
  for (const auto& [from, to] : pairs) {
    if (pairs.lower_bound(from)->second != to ||
        (from != to && (other_scales.contains(from) || pairs.contains(to)))) {
      object("a constant follows the number of layers, and cannot be repaired");
    }
    if (from != to && std::ranges::count(rescales, from, &Rescale::from) == 0)
      rescales.push_back({from, to});
  }
  return rescales;
}

/// Throws unless `part` holds the operations that `whole` has for those layers.
Seams compare(const Trace& whole, const Trace& part, LayerRange layers, bool is_last) {
  if (part.inputs != whole.inputs)
    object("by themselves they would use other positions, masks or caches");
  const std::size_t from = layers.begin == 0 ? 0 : required_cut(whole, layers.begin);
  const std::size_t to = is_last ? whole.operations.size() - 1 : required_cut(whole, layers.end);
  const std::size_t entry = layers.begin == 0 ? 0 : required_cut(part, layers.begin);
  const std::size_t exit = entry + (to - from);

  std::multimap<float, float> scales;
  int layer = layers.begin;
  for (std::size_t i = 1; i <= to - from; ++i) {
    const Operation& expected = whole.operations[from + i];
    layer = std::max(layer, expected.layers.end - 1);
    if (entry + i >= part.operations.size() ||
        part.operations[entry + i].meaning != expected.meaning) {
      object(
          "layer {} would compute otherwise, since it depends on its place or on the number of "
          "layers",
          layer);
    }
    const std::optional<float>& scale = part.operations[entry + i].scale;
    if (scale && expected.scale) scales.emplace(*scale, *expected.scale);
  }
  if (is_last ? exit + 1 != part.operations.size() : !part.operations[exit].is_bottleneck)
    object("by themselves they would not end as they do in the whole model");
  return {layers.begin == 0 ? NodeMark::lookup() : part.operations[entry].mark,
          is_last ? std::nullopt : std::optional(part.operations[exit].mark),
          find_rescales(scales, part.other_scales)};
}

}  // namespace

CutChecker::Graphs::Graphs(const Slice& slice, int first_layer) {
  constexpr int kRows = 16;
  const LlamaGuard guard;
  const llama_model_ptr model = load_weightless(slice);
  llama_context_params params = llama_context_default_params();
  params.n_ctx = 256;
  params.n_batch = params.n_ubatch = kRows;
  params.n_seq_max = 2;
  params.kv_unified = true;
  const llama_context_ptr context = make_context(*model, params);
  for (const BatchShape shape : {BatchShape{1, 1, 1}, BatchShape{kRows, 2, kRows}})
    traces.emplace_back(build_graph(*context, shape), first_layer);
  window = llama_model_n_swa(model.get());
}

const CutChecker::Whole& CutChecker::whole() {
  if (whole_) return *whole_;
  const LayerRange all{0, model_.layers()};
  Whole result{.graphs = Graphs(Slice(model_, all, step_rows_), 0)};
  try {
    result.ties_output = load_weightless(Slice(model_, all, step_rows_, true)) != nullptr;
  } catch (const Error&) {
    result.ties_output = false;
  }
  for (int layer = 0; layer < model_.main_layers(); ++layer) {
    result.has_cut.push_back(std::ranges::all_of(result.graphs.traces, [&](const Trace& trace) {
      return trace.cut_before(layer).has_value();
    }));
  }
  result.inputs.resize(model_.layers());
  int layer = -1;
  for (const Operation& operation : result.graphs.traces.front().operations) {
    layer = std::max(layer, operation.layers.end - 1);
    if (layer >= 0) result.inputs.at(layer) |= operation.inputs;
  }
  return whole_.emplace(std::move(result));
}

std::optional<std::string> CutChecker::implausibility(LayerRange layers) {
  if (layers.size() == model_.main_layers()) return std::nullopt;
  const Whole& known = whole();
  for (const int cut : {layers.begin, layers.end}) {
    if (cut > 0 && cut < model_.main_layers() && !known.has_cut[cut])
      return fmt::format("layer {} needs more than one tensor from the layers before it", cut);
  }
  InputSet all;
  InputSet used;
  for (int layer = 0; layer < model_.main_layers(); ++layer) {
    all |= known.inputs[layer];
    if (layers.contains(layer)) used |= known.inputs[layer];
  }
  if (used != all) return "libllama needs one of each of the model's kinds of layer in a stage";
  return std::nullopt;
}

CheckedSlice CutChecker::check(LayerRange layers) {
  const bool is_last = layers.end == model_.main_layers();
  const LayerRange held{layers.begin, is_last ? model_.layers() : layers.end};
  if (held.size() == model_.layers()) return {held, Slice(model_, held, step_rows_), {}};
  if (const std::optional<std::string> reason = implausibility(layers)) object("{}", *reason);

  Slice slice(model_, held, step_rows_, ties_output());
  const Graphs part = [&] {
    try {
      return Graphs(slice, layers.begin);
    } catch (const Error& error) {
      log::write(log::Level::kDebug, error.what());
      object("by themselves llama.cpp would take them for other kinds of layer");
    }
  }();
  const Graphs& expected = whole().graphs;
  if (part.window != expected.window) object("their attention's window would change");
  Seams seams = compare(expected.traces[0], part.traces[0], layers, is_last);
  if (seams != compare(expected.traces[1], part.traces[1], layers, is_last))
    object("their input or output moves with the batch's shape");
  return {held, std::move(slice), std::move(seams)};
}

const CutChecker::Verdict& CutChecker::verdict(LayerRange layers) {
  const std::pair key(layers.begin, layers.end);
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) return known->second;
  try {
    return verdicts_.emplace(key, check(layers)).first->second;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) throw;
    return verdicts_.emplace(key, error.what()).first->second;
  }
}

std::optional<std::string> CutChecker::objection(LayerRange layers) {
  const auto* const reason = std::get_if<std::string>(&verdict(layers));
  if (reason == nullptr) return std::nullopt;
  return fmt::format("layers [{}, {}) cannot be a stage: {}", layers.begin, layers.end, *reason);
}

const CheckedSlice& CutChecker::slice(LayerRange layers) {
  if (const std::optional<std::string> reason = objection(layers)) model_.reject(*reason);
  return std::get<CheckedSlice>(verdict(layers));
}

}  // namespace baton
