#pragma once

#include <span>

#include "model/share.h"
#include "stage/groups/division.h"

namespace baton {

/// Shows that members with these shares together compute what the whole model does, and finds out
/// which parts of the caches they then hold. No weights are read.
///
/// libllama builds the whole model's graph and each member's, which are gone through side by side.
/// They must have the same operations. Wherever a share makes a difference, those are computed on
/// symbols: each sum must come out as the whole model's value, and so must the logits.
///
/// Throws `kBadModel` with the reason if they do not.
Division prove_division(const ModelFile& model, std::span<const Share> shares, int step_rows);

}  // namespace baton
