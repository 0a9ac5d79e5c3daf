#include "stage/cuts/cut_checker.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "model/lookups.h"

namespace baton {

Cut input_cut(const ModelFile& model) {
  Cut cut;
  for (const auto& [table, width] : token_tables(model))
    cut.parts.push_back({width, 1, std::string(table->name())});
  return cut;
}

void CutChecker::examine() {
  if (anatomy_ || objection_) return;
  try {
    anatomy_.emplace(Slice(model_, {}, step_rows_), model_.main_layers());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadModel) throw;
    objection_ = fmt::format("the model cannot be taken apart ({})", error.what());
    return;
  }
  const auto* const start = std::get_if<Anatomy::Place>(&anatomy_->before(0));
  if (start == nullptr) {
    objection_ = std::get<std::string>(anatomy_->before(0));
    return;
  }
  const Cut looked_up = input_cut(model_);
  for (const Cut::Part& part : start->cut.parts) {
    if (std::ranges::count(looked_up.parts, part) == 0)
      objection_ = fmt::format("the model looks {} up in an unknown way", part.table);
  }
}

std::optional<std::string> CutChecker::objection(int layer) {
  examine();
  if (objection_ || !anatomy_) return objection_;
  const auto* const reason = std::get_if<std::string>(&anatomy_->before(layer));
  if (reason == nullptr) return std::nullopt;
  return fmt::format("there is no cut before layer {}: {}", layer, *reason);
}

int CutChecker::width_before(int layer, int cells) {
  if (layer == 0) return input_cut(model_).width();
  if (objection(layer) || !anatomy_) return 0;
  const auto& place = std::get<Anatomy::Place>(anatomy_->before(layer));
  const double growth = place.words_per_cell * std::max(0, cells - Anatomy::kTypicalCells);
  return place.cut.width() + static_cast<int>(std::ceil(growth));
}

Cut CutChecker::cut_before(int layer) {
  if (const std::optional<std::string> reason = objection(layer)) model_.reject(*reason);
  return layer == 0 || !anatomy_ ? input_cut(model_)
                                 : std::get<Anatomy::Place>(anatomy_->before(layer)).cut;
}

CheckedSlice CutChecker::slice(LayerRange layers, bool takes_rows) {
  const bool is_last = layers.end == model_.main_layers();
  const LayerRange held{layers.begin, is_last ? model_.layers() : layers.end};
  CheckedSlice slice{held, Slice(model_, held, step_rows_)};
  if (layers.begin == 0 && is_last) {
    if (takes_rows || model_.pools()) slice.cuts.entry = input_cut(model_);
    return slice;
  }
  slice.cuts = {cut_before(layers.begin),
                is_last ? std::nullopt : std::optional(cut_before(layers.end))};
  if (anatomy_) slice.fingerprint = anatomy_->fingerprint(layers);
  return slice;
}

}  // namespace baton
