#include "stage/input_rows.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace baton {

InputRows::InputRows(const ModelFile& model)
    : model_(model), tables_(token_tables(model)), ngram_hash_(NgramHash::of(model)) {
  for (std::size_t number = 0; const Adapter& adapter : model.adapters()) {
    const auto pair = std::ranges::find(adapter.pairs, kEmbeddingTensor, &Adapter::Pair::weight);
    if (++number; pair == adapter.pairs.end()) continue;
    std::vector<std::int32_t> rows(model.width());
    std::iota(rows.begin(), rows.end(), 0);
    std::vector<float> b(ggml_nelements(pair->b->info));
    read_rows(model, *pair->b, rows, b.data());
    for (float& value : b)
      value *= adapter.alpha == 0 ? 1 : adapter.alpha / static_cast<float>(pair->b->info->ne[0]);
    adapted_.push_back({number - 1, pair->a, std::move(b)});
  }
  const StoredTensor* const segments = model.find_tensor(kSegmentTensor);
  if (segments == nullptr || segments->info->ne[0] != model.width() || segments->info->ne[1] < 2)
    return;
  std::vector<float> both(2 * static_cast<std::size_t>(model.width()));
  read_rows(model, *segments, std::array{0, 1}, both.data());
  second_segment_.resize(model.width());
  std::transform(both.begin() + model.width(), both.end(), both.begin(), second_segment_.begin(),
                 std::minus());
}

void InputRows::follow(Step& step) {
  if (!ngram_hash_) return;
  for (const CacheOp& op : step.ops) {
    if (op.kind == CacheOp::Kind::kSave || op.kind == CacheOp::Kind::kKeep) continue;
    std::vector<Token>& text = texts_[op.sequence];
    if (op.copies()) text = texts_[op.source];
    if (op.kind != CacheOp::Kind::kCopy)
      text.resize(op.kind == CacheOp::Kind::kDrop ? 0 : op.length);
  }
  for (std::size_t i = 0; i < step.rows.size(); ++i) {
    std::vector<Token>& text = texts_[step.rows[i].sequence];
    text.push_back(step.media ? -1 : step.tokens[i]);
    ngram_hash_->add_ids(text, step.ngram_ids);
  }
}

void InputRows::adapt(Token token, std::span<const float> scales,
                      std::span<float> embedding) const {
  for (const AdaptedTable& table : adapted_) {
    std::vector<float> a(table.a->info->ne[0]);
    read_rows(model_, *table.a, {&token, 1}, a.data());
    for (std::size_t i = 0; i < embedding.size(); ++i) {
      embedding[i] += scales[table.adapter] *
                      std::inner_product(a.begin(), a.end(), &table.b[i * a.size()], 0.0F);
    }
  }
}

void InputRows::look_up(Step& step) const {
  if (step.is_blank) return;
  const auto tables = std::span(tables_).subspan(step.media ? 1 : 0);
  for (std::size_t i = 0; i < step.rows.size(); ++i) {
    const std::size_t start = step.values.size();
    // An image's rows count as token 0, which is padding.
    const Token token = step.media ? 0 : step.tokens[i];
    for (const auto& [table, width] : tables) {
      std::span<const std::int32_t> ids(&token, 1);
      if (ngram_hash_ && table->name() == kPerLayerTable) {
        const auto count = static_cast<std::size_t>(ngram_hash_->ids_per_token());
        ids = std::span(step.ngram_ids).subspan(i * count, count);
      }
      step.values.resize(step.values.size() + width);
      read_rows(model_, *table, ids, &step.values.back() + 1 - width);
    }
    if (!step.media && !step.adapter_scales.empty())
      adapt(token, step.adapter_scales, std::span(step.values).subspan(start, model_.width()));
    if (!step.rows[i].is_second) continue;
    for (std::size_t j = 0; j < second_segment_.size(); ++j)
      step.values[start + j] += second_segment_[j];
  }
  model_.check_unchanged();
}

}  // namespace baton
