#include "engine/served_model.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/log.h"
#include "base/types.h"
#include "engine/check_options.h"
#include "engine/speculation/proposers.h"
#include "model/slice.h"
#include "stage/survey.h"

namespace baton {
namespace {

struct KindWords {
  std::string_view name;
  std::string_view work;
  std::string_view routes;
};

constexpr std::string_view kGeneratingRoutes =
    "/v1/chat/completions, /v1/completions, /v1/responses or /v1/messages";

const KindWords& words_for(ModelKind kind) {
  static constexpr auto kWords = std::to_array<KindWords>({
      {"a language model", "generate text", kGeneratingRoutes},
      {"an encoder-decoder model", "generate text", kGeneratingRoutes},
      {"an embedding model", "make embeddings", "/v1/embeddings"},
      {"a reranking model", "rerank documents", "/v1/rerank"},
  });
  return kWords.at(raw(kind));
}

[[noreturn]] void refuse_for_kind(std::string_view what, const ModelFile& model,
                                  std::string_view remedy) {
  fail(ErrorKind::kInvalidArgument, "{} is unsupported for {}; {}", what,
       words_for(model.kind()).name, remedy);
}

EngineOptions checked(EngineOptions options) {
  check_options(options);
  if (options.model.source.empty() && !options.speculation.draft_model.empty())
    options.model.source = kEarlierDefaultModel;
  options.queue = options.queue.value_or(std::clamp(8 * options.parallel, 16, 256));
  return options;
}

/// Such a model reads a whole prompt at once, so no prefix of it can be reused, and nothing
/// drafted.
void fit_to_encoder(const ModelFile& model, EngineOptions& options) {
  if (!options.workers.empty() || options.workers_laid_out() > 0) require_splittable(model);
  if (!options.images.projector.empty())
    refuse_for_kind("a projector", model, "leave out --mmproj");
  if (!options.speculation.draft_model.empty() || options.speculation.source)
    refuse_for_kind("speculation", model, "leave out the draft");
  options.speculation.mode = SpeculationMode::kOff;
  options.prefix_cache = false;
  options.join_server.reset();
  if (model.pools()) {
    options.chunk_tokens = {options.step_tokens};
  } else {
    // A context holds one encoded prompt, so the other requests wait for their turn.
    options.queue = options.queue.value_or(0) + std::exchange(options.parallel, 1) - 1;
  }
}

/// Where each request has a whole KV cache of its own, the usual number of them would leave each
/// a short context.
void fit_to_streams(const ModelFile& model, EngineOptions& options) {
  constexpr int kParallel = 4;
  if (options.context_tokens > 0 || options.parallel != EngineOptions().parallel ||
      !model.naming([&] { return survey_slice(Slice(model, 1)); }).has_streams) {
    return;
  }
  options.parallel = kParallel;
  log::info(
      "{} requests run at once, since in a {} model each needs a KV cache of its own; -np with -c "
      "changes that",
      kParallel, model.architecture());
}

/// llama.cpp's graph for PLaMo 2 gives wrong logits when a step has several sequences.
void keep_requests_apart(const ModelFile& model, EngineOptions& options) {
  if (model.architecture() != "plamo2" || options.parallel == 1) return;
  options.queue = options.queue.value_or(0) + std::exchange(options.parallel, 1) - 1;
  log::info("one request runs at a time, since llama.cpp cannot batch a plamo2 model's");
}

}  // namespace

ServedModel::ServedModel(EngineOptions given, bool is_one_of_several)
    : options(checked(std::move(given))),
      local(resolve_model(options.model, options.on_progress)),
      file(local.path, options.pooling, options.changes),
      vocabulary(file) {
  if (file.kind() != ModelKind::kDecoder && is_one_of_several) {
    options.workers.clear();
    options.split.clear();
    options.groups.clear();
  }
  if (file.kind() != ModelKind::kDecoder) fit_to_encoder(file, options);
  if (std::string& projector = options.images.projector; !projector.empty())
    projector = resolve_projector(projector, options.on_progress);
  draft = open_draft_model(options, file, vocabulary);
  keep_requests_apart(file, options);
  if (file.kind() == ModelKind::kDecoder) fit_to_streams(file, options);
}

void require_kind(const ModelInfo& model, ModelKind wanted) {
  const KindWords& own = words_for(model.kind);
  if (own.work == words_for(wanted).work) return;
  const bool could_embed = model.kind == ModelKind::kDecoder && wanted == ModelKind::kEmbedding;
  fail(ErrorKind::kInvalidArgument, "{} is {} and cannot {}; it can {}, at {}{}", model.name,
       own.name, words_for(wanted).work, own.work, own.routes,
       could_embed ? "; with --pooling it would embed instead" : "");
}

void require_splittable(const ModelFile& model) {
  if (model.kind() != ModelKind::kDecoder)
    refuse_for_kind("a split", model, "run it whole, without workers or --split");
}

}  // namespace baton
