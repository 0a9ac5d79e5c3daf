#include "cli/verify.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/fail.h"
#include "engine/served_model.h"
#include "model/source.h"
#include "model/vocabulary.h"
#include "placement/model_limits.h"
#include "stage/device.h"
#include "stage/groups/division_checker.h"
#include "stage/survey.h"
#include "stage/verifier.h"

namespace baton::cli {
namespace {

Ranges ranges_to_verify(const CutRules& rules, const VerifySettings& settings) {
  const int stages = settings.groups.empty() ? 2 : static_cast<int>(settings.groups.size());
  if (!settings.groups.empty()) check_cuts_between(settings.groups, settings.split);
  const CutSearch search(rules);
  if (!settings.split.empty()) return search.follow(settings.split);
  const std::optional<Ranges> even =
      search.best(stages, Spares::kNone,
                  [](int /*stage*/, LayerRange range) { return std::pow(range.size(), 2); });
  if (!even) fail(ErrorKind::kInvalidArgument, "the model has no legal cut, so it only runs whole");
  return *even;
}

}  // namespace

std::string verify_split(const VerifySettings& settings, const ProgressCallback& on_progress) {
  thread_count({.threads = settings.threads});
  check_groups(settings.groups);
  const ModelFile model(resolve_model(settings.model, on_progress).path);
  require_splittable(model);
  if (Vocabulary(model).size() < Verifier::kStepRows)
    model.reject("it has too few tokens to be verified");
  const Slice all(model, Verifier::kStepRows);
  model.naming([&] { return survey_slice(all); });

  CutChecker checker(model, Verifier::kStepRows);
  DivisionChecker divider(model, checker);
  std::vector<CheckedSlice> slices;
  std::vector<int> cuts;
  std::string divided;
  for (const LayerRange range : ranges_to_verify(rules_of(model, checker), settings)) {
    if (range.begin > 0) cuts.push_back(range.begin);
    if (settings.groups.empty() || settings.groups[cuts.size()].size() == 1) {
      slices.push_back(checker.slice(range));
      continue;
    }
    const std::vector<Share> shares = divider.shares(settings.groups[cuts.size()]);
    std::ranges::move(divider.slices(range, shares, false), std::back_inserter(slices));
    divided +=
        fmt::format("{} members divide {} in layers [{}, {}), which is proved.\n", shares.size(),
                    describe_divided(model, shares.front()), range.begin, range.end);
  }
  const Verifier verifier(model, settings.tokens, settings.threads, on_progress);
  const float drift = verifier.drift(slices);
  if (std::isnan(drift)) model.reject("its logits are not numbers; its weights may be damaged");
  if (drift > (divided.empty() ? 0 : Verifier::kDriftOfRounding)) {
    fail(ErrorKind::kInternal,
         "{}, the logits differ from the whole model's by {:.2g} of the largest; do not use this "
         "split",
         divided.empty() ? fmt::format("split at {}", fmt::join(cuts, ",")) : "in these groups",
         drift);
  }
  if (settings.restores && !verifier.restores_exactly(slices)) {
    fail(ErrorKind::kInternal,
         "the logits change when the KV cache is saved and restored; serve it with --kv-store off");
  }
  const std::string verdict =
      divided.empty()
          ? fmt::format("Split at {}, all {} logits equal the whole model's bit for bit.\n",
                        fmt::join(cuts, ","), verifier.logits())
          : fmt::format("All {} logits are the whole model's to within {:.2g} of the largest.\n",
                        verifier.logits(), drift);
  return divided + verdict +
         (settings.restores ? "Saving and restoring the KV cache changes none.\n" : "");
}

}  // namespace baton::cli
