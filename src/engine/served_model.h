#pragma once

#include <memory>
#include <string>

#include "baton/engine.h"
#include "grammar/token_trie.h"
#include "model/model_file.h"
#include "model/source.h"
#include "model/vocabulary.h"

namespace baton {

/// The files that some options name, fetched and opened, and those options as their kind of model
/// needs them. The engine and the planner both start from this.
struct ServedModel {
  /// Throws for options that are wrong, or that this kind of model does not support.
  /// A model that `is_one_of_several` leaves the workers to the others if it cannot be cut.
  explicit ServedModel(EngineOptions given, bool is_one_of_several = false);

  EngineOptions options;
  const LocalModel local;
  ModelFile file;
  const Vocabulary vocabulary;
  const TokenTrie token_trie{*vocabulary.get()};
  /// Null if there is none.
  std::unique_ptr<ModelFile> draft;
};

/// Throws `kInvalidArgument`, saying what the model can do, unless it is of the `wanted` kind. The
/// two kinds that generate count as one.
void require_kind(const ModelInfo& model, ModelKind wanted);

/// Throws `kInvalidArgument` unless a model of this kind can be cut.
void require_splittable(const ModelFile& model);

}  // namespace baton
