#include "engine/speculation/proposers.h"

#include "base/fail.h"
#include "engine/speculation/draft_proposer.h"
#include "engine/speculation/mtp_proposer.h"
#include "engine/speculation/source_proposer.h"
#include "model/source.h"

namespace baton {
namespace {

bool uses(const SpeculationOptions& options, SpeculationMode proposer) {
  return options.mode == proposer || options.mode == SpeculationMode::kAuto;
}

}  // namespace

void check_speculation(const SpeculationOptions& options) {
  if (options.mode == SpeculationMode::kDraft && options.draft_model.empty()) {
    fail(ErrorKind::kInvalidArgument,
         "speculating with a draft needs a draft model; give one with -md");
  }
  if (options.mode == SpeculationMode::kSource && !options.source) {
    fail(ErrorKind::kInvalidArgument, "speculating with a source needs a proposal source");
  }
}

std::unique_ptr<ModelFile> open_draft_model(EngineOptions& options, ModelFile& model,
                                            const Vocabulary& vocabulary) {
  SpeculationOptions& speculation = options.speculation;
  const bool drafts = uses(speculation, SpeculationMode::kDraft);
  if (speculation.draft_model.empty() || (!drafts && speculation.mode != SpeculationMode::kMtp))
    return nullptr;
  const ModelOptions source{.source = speculation.draft_model,
                            .cache_dir = options.model.cache_dir};
  const std::filesystem::path path =
      resolve_model(source, options.on_progress, GgufPart::kDraft).path;
  if (model.attach_sidecar(path)) {
    if (speculation.mode == SpeculationMode::kDraft) speculation.mode = SpeculationMode::kMtp;
    return nullptr;
  }
  if (!drafts) return nullptr;
  auto draft = std::make_unique<ModelFile>(path);
  if (draft->kind() != ModelKind::kDecoder) draft->reject("a draft must be able to continue text");
  if (const std::optional<std::string> difference =
          Vocabulary(*draft).difference_from(vocabulary)) {
    draft->reject(fmt::format(
        "a draft needs the main model's vocabulary, but {}; use a smaller model of the same family",
        *difference));
  }
  return draft;
}

Proposers make_proposers(const EngineOptions& options, const Vocabulary& vocabulary,
                         const ModelFile* draft, Executor& executor, const Proposer::Reply& reply) {
  const SpeculationOptions& speculation = options.speculation;
  ComputeThread& thread = executor.compute_thread();
  Proposers proposers;
  if (speculation.source && uses(speculation, SpeculationMode::kSource)) {
    proposers.source = make_source_proposer(speculation.source, vocabulary.size(), reply);
  }
  if (draft != nullptr) {
    EngineOptions own = options;
    own.compute = beside_last_layer(executor.limits().offload.applied_to(options.compute));
    proposers.models.push_back(make_draft_proposer(*draft, vocabulary.size(),
                                                   executor.limits().stage, own, thread, reply));
  }
  if (executor.limits().predicts) proposers.models.push_back(make_mtp_proposer(thread, reply));
  if (uses(speculation, SpeculationMode::kLookup)) proposers.lookup.emplace();
  return proposers;
}

}  // namespace baton
