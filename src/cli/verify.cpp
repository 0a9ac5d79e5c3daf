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

std::string judge_split(float drift, std::span<const int> cuts, const Verifier& verifier) {
  if (drift != 0) {
    fail(ErrorKind::kInternal,
         "split at {}, the logits differ from the whole model's by {:.2g} of the largest; do not "
         "use this split",
         fmt::join(cuts, ","), drift);
  }
  return fmt::format("Split at {}, all {} logits equal the whole model's bit for bit.\n",
                     fmt::join(cuts, ","), verifier.logits());
}

/// Any change of rounding may have a router pick other experts, so the measure for a group is what
/// other kernels do to the same model undivided.
std::string judge_groups(float drift, float drift_of_kernels, const Verifier& verifier) {
  if (drift > std::max(Verifier::kDriftOfRounding, 2 * drift_of_kernels)) {
    fail(ErrorKind::kInternal,
         "the logits differ from the whole model's by {:.2g} of the largest, where other kernels "
         "make {:.2g}; do not use these groups",
         drift, drift_of_kernels);
  }
  return fmt::format(
      "All {} logits are the whole model's to within {:.2g} of the largest. Other kernels alone "
      "make {:.2g}.\n",
      verifier.logits(), drift, drift_of_kernels);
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
  std::vector<CheckedSlice> undivided;
  std::vector<int> cuts;
  std::string report;
  for (const LayerRange range : ranges_to_verify(rules_of(model, checker), settings)) {
    if (range.begin > 0) cuts.push_back(range.begin);
    undivided.push_back(checker.slice(range, true));
    if (settings.groups.empty() || settings.groups[cuts.size()].size() == 1) {
      slices.push_back(undivided.back());
      continue;
    }
    const std::vector<Share> shares = divider.shares(settings.groups[cuts.size()]);
    std::ranges::move(divider.slices(range, shares, false), std::back_inserter(slices));
    const auto [divided, repeated] = describe_parts(model, shares.front());
    report += fmt::format("In layers [{}, {}), {} members divide {}{}{}. That is proved.\n",
                          range.begin, range.end, shares.size(), divided,
                          repeated.empty() ? "" : ", and repeat ", repeated);
  }
  const Verifier verifier(model, settings.tokens, settings.threads, on_progress);
  const float drift = verifier.drift(slices);
  if (std::isnan(drift)) model.reject("its logits are not numbers; its weights may be damaged");
  report += report.empty() ? judge_split(drift, cuts, verifier)
                           : judge_groups(drift, verifier.drift(undivided, true), verifier);
  if (settings.restores && !verifier.restores_exactly(slices)) {
    fail(ErrorKind::kInternal,
         "the logits change when the KV cache is saved and restored; serve it with --kv-store off");
  }
  return report + (settings.restores ? "Saving and restoring the KV cache changes none.\n" : "");
}

}  // namespace baton::cli
