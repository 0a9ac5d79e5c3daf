#pragma once

#include "head/layout.h"
#include "store/disk_store.h"

namespace baton {

/// For a model that has been loaded with those limits, and whose KV has that shape.
DiskStore::Settings store_settings(const ModelFile& model, const EngineOptions& options,
                                   const ExecutorLimits& limits, const KvShape& shape);

/// All but the layers that are kept.
EpochTraits traits_of(const Layout& layout);

}  // namespace baton
