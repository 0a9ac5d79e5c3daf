#include "stage/kv_transfer.h"

namespace baton {

std::optional<KvShape> probe_shape(std::span<CacheRows* const> contexts, bool can_truncate,
                                   int step_rows,
                                   const std::function<void(const Step&)>& take_cells,
                                   const std::function<void()>& clear) {
  const auto add = [&](int begin, int end) {
    while (begin < end) {
      Step step{.is_blank = true};
      while (begin < end && std::ssize(step.rows) < step_rows)
        step.rows.push_back({SequenceId{0}, Position{begin++}});
      step.tokens.resize(step.rows.size());
      take_cells(step);
    }
  };
  KvShape all;
  for (CacheRows* const context : contexts) {
    const std::optional<KvShape> own = context->probe(add, can_truncate);
    clear();
    if (!own) return std::nullopt;
    all = {all.token_bytes + own->token_bytes, all.state_bytes + own->state_bytes,
           all.window_token_bytes + own->window_token_bytes, own->window};
  }
  return all;
}

void save_pieces(std::span<CacheRows* const> contexts, const CacheOp& op, Step& step) {
  constexpr std::size_t kPartBytes = 1 << 20;
  std::size_t held = 0;
  for (const KvSaved& part : step.saved) held += size_of(part.pieces);
  std::vector<KvPiece> pieces;
  // Only a head that ignores its credit asks for more.
  bool is_sound = held <= 2 * KvSaved::kCreditBytes;
  for (CacheRows* const context : contexts) is_sound = is_sound && context->save(op, pieces);
  step.saved.push_back({.save = op.save, .has_failed = !is_sound});
  if (!is_sound) return;
  for (KvPiece& piece : pieces) {
    if (size_of(step.saved.back().pieces) >= kPartBytes) {
      step.saved.back().is_last = false;
      step.saved.push_back({.save = op.save});
    }
    step.saved.back().pieces.push_back(std::move(piece));
  }
}

void load_pieces(std::span<CacheRows* const> contexts, Step& step) {
  for (KvLoad& load : step.loads) {
    for (CacheRows* const context : contexts) context->load(load);
  }
  std::erase_if(step.loads, [](const KvLoad& load) { return load.pieces.empty(); });
}

}  // namespace baton
