#pragma once

// The models that a pool can serve, and what can be told of them and done to them while unloaded.

#include <optional>
#include <string>
#include <vector>

#include "baton/models.h"
#include "model/stored_models.h"

namespace baton {

struct CatalogEntry {
  std::string name;
  EngineOptions options;
  /// Absent if it is yet to be downloaded or converted.
  std::optional<StoredModel> stored;
};

/// For the start. A folder that goes later only has no models.
void check_folder(const ModelPoolOptions& options);

/// Those that the options name, and those that are on the disk now, in the order of their names.
std::vector<CatalogEntry> scan_catalog(const ModelPoolOptions& options);

/// The one that `wanted` means. Throws `kNotFound`, with the names. With `is_strict`, a name that
/// has no tag must not stand for several.
const CatalogEntry& entry_named(const std::vector<CatalogEntry>& entries, std::string_view wanted,
                                bool is_strict = false);

/// Reads the headers. Absent for safetensors. Throws `kBadModel`.
std::optional<ModelDetails> read_details(const CatalogEntry& entry);

/// What a model's layers take in one machine's layer cache.
struct LayerStock {
  /// A worker's address, or "" for this machine.
  std::string worker;
  std::uint64_t bytes = 0;
  /// Why that is not known.
  std::string problem;
};

/// For this machine, and then each of `options.workers`.
std::vector<LayerStock> stock_of(const StoredModel& model, const EngineOptions& options);

/// Throws `kDenied`, saying whose the model is, unless it is in Baton's own cache.
const StoredModel& require_own(const CatalogEntry& entry);
/// Deletes a model's layers from the caches that can be reached, and returns what was in those. Its
/// files go too if they are Baton's own.
std::vector<LayerStock> delete_model(const StoredModel& model, const EngineOptions& options);

}  // namespace baton
