#pragma once

// A stage's part in the KV store, over the caches of its contexts: the model's, and perhaps that of
// a prediction layer.

#include <functional>
#include <span>

#include "stage/cache_rows.h"

namespace baton {

/// Probes each context. `take_cells` gives all of them a step of blank rows, and `clear` empties
/// them.
std::optional<KvShape> probe_shape(std::span<CacheRows* const> contexts, bool can_truncate,
                                   int step_rows,
                                   const std::function<void(const Step&)>& take_cells,
                                   const std::function<void()>& clear);

/// Adds the answer to a save to the step, in parts that hold up no link for long.
void save_pieces(std::span<CacheRows* const> contexts, const CacheOp& op, Step& step);

/// Takes the contexts' pieces out of the step's loads.
void load_pieces(std::span<CacheRows* const> contexts, Step& step);

}  // namespace baton
