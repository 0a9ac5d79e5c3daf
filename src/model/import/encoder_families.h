#pragma once

#include <span>

#include "model/import/families.h"

namespace baton {

/// T5 and BERT.
std::span<const Family> encoder_families();

}  // namespace baton
