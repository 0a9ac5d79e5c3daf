#pragma once

#include "base/types.h"
#include "model/gguf_header.h"
#include "model/model_file.h"

namespace baton {

/// Writes the model's parameters, changed so that a model of only `layers` has the same kinds of
/// layer, as far as metadata can say that.
void describe_slice(const ModelFile& model, LayerRange layers, const GgufHeader& header);

}  // namespace baton
