#include "cli/verify.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/fail.h"
#include "engine/served_model.h"
#include "model/source.h"
#include "model/vocabulary.h"
#include "placement/model_limits.h"
#include "stage/device.h"
#include "stage/survey.h"
#include "stage/verifier.h"

namespace baton::cli {
namespace {

Ranges ranges_to_verify(const CutRules& rules, const std::vector<int>& split) {
  const CutSearch search(rules);
  if (!split.empty()) return search.follow(split);
  const std::optional<Ranges> halves = search.best(
      2, Spares::kNone, [](int /*stage*/, LayerRange range) { return std::pow(range.size(), 2); });
  if (!halves)
    fail(ErrorKind::kInvalidArgument, "the model has no legal cut, so it only runs whole");
  return *halves;
}

}  // namespace

std::string verify_split(const VerifySettings& settings, const ProgressCallback& on_progress) {
  thread_count({.threads = settings.threads});
  const ModelFile model(resolve_model(settings.model, on_progress).path);
  require_splittable(model);
  if (Vocabulary(model).size() < Verifier::kStepRows)
    model.reject("it has too few tokens to be verified");
  const Slice all(model, Verifier::kStepRows);
  model.naming([&] { return survey_slice(all); });

  CutChecker checker(model, Verifier::kStepRows);
  std::vector<CheckedSlice> slices;
  std::vector<int> cuts;
  for (const LayerRange range : ranges_to_verify(rules_of(model, checker), settings.split)) {
    slices.push_back(checker.slice(range));
    if (range.begin > 0) cuts.push_back(range.begin);
  }
  const Verifier verifier(model, settings.tokens, settings.threads, on_progress);
  const float drift = verifier.drift(slices);
  if (std::isnan(drift)) model.reject("its logits are not numbers; its weights may be damaged");
  if (drift != 0) {
    fail(ErrorKind::kInternal,
         "split at {}, the logits differ from the whole model's by {:.2g} of the largest; do not "
         "use this split",
         fmt::join(cuts, ","), drift);
  }
  if (settings.restores && !verifier.restores_exactly(slices)) {
    fail(ErrorKind::kInternal,
         "the logits change when the KV cache is saved and restored; serve it with --kv-store off");
  }
  return fmt::format("Split at {}, all {} logits equal the whole model's bit for bit.\n{}",
                     fmt::join(cuts, ","), verifier.logits(),
                     settings.restores ? "Saving and restoring the KV cache changes none.\n" : "");
}

}  // namespace baton::cli
