#include "stage/verifier.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "llama/runtime.h"
#include "stage/batch.h"
#include "stage/groups/local_stage.h"
#include "stage/input_rows.h"
#include "stage/llama_stage.h"
#include "stage/slice_loader.h"
#include "stage/survey.h"

namespace baton {
namespace {

constexpr int kShortPrompt = 3;
constexpr int kDecodeSteps = 2;

/// Saves a sequence block by block, and adds the steps that restore it.
void add_restoring(LocalStage& stage, SequenceId sequence, int length, std::vector<Step>& steps) {
  Step loading;
  for (int begin = 0; begin <= length; begin += kBlockTokens) {
    const int end = std::min(length, begin + kBlockTokens);
    Step saving{
        .ops = {{CacheOp::Kind::kSave, sequence, {}, end, begin, end < begin + kBlockTokens}}};
    stage->run(saving);
    for (KvSaved& part : saving.saved)
      loading.loads.push_back({sequence, begin, end, 0, length, std::move(part.pieces)});
    Step& blank = steps.emplace_back(Step{.is_blank = true});
    for (int place = begin; place < end; ++place) blank.rows.push_back({sequence, Position{place}});
  }
  steps.push_back(std::move(loading));
}

}  // namespace

Verifier::Verifier(const ModelFile& model, int tokens, int threads, ProgressCallback on_progress,
                   std::string cache_type_k, std::string cache_type_v)
    : model_(model),
      compute_{.threads = threads, .gpu_layers = 0, .kernels = false},
      on_progress_(std::move(on_progress)) {
  const int most = std::min(model.trained_context(), StageLimits::kMaxContextTokens / 2);
  check_range("the number of tokens", tokens, 1, most - kDecodeSteps);
  limits_ = {.context_tokens = tokens + kStepRows,
             .sequences = 2,
             .step_rows = kStepRows,
             .cache_type_k = std::move(cache_type_k),
             .cache_type_v = std::move(cache_type_v),
             .repacks = false};
  make_steps(tokens);
  run_whole();
}

void Verifier::make_steps(int tokens) {
  std::array<int, 2> lengths{};
  std::uint64_t count = 0;
  const auto add = [&](int sequence, bool sampled) {
    constexpr std::uint64_t kStride = 2654435761;
    steps_.back().rows.push_back({SequenceId{sequence}, Position{lengths[sequence]++}, sampled});
    steps_.back().tokens.push_back(
        static_cast<Token>(++count * kStride % model_.vocabulary_size()));
  };
  steps_.emplace_back();
  for (int i = 0; i < tokens; ++i) {
    if (steps_.back().rows.size() == kStepRows) steps_.emplace_back();
    add(0, i + 1 == tokens);
    if (i < kShortPrompt) add(1, true);
  }
  for (int i = 0; i < kDecodeSteps; ++i) {
    steps_.emplace_back();
    add(0, true);
    if (i == 0) add(1, true);
  }
}

void Verifier::tell(std::string activity) const {
  if (on_progress_) on_progress_({std::move(activity)});
}

void Verifier::run_whole() {
  tell("Running the whole model");
  const LlamaGuard guard;
  const llama_model_ptr whole(
      llama_model_load_from_file(model_.path().c_str(), cpu_model_params()));
  if (!whole) model_.reject(guard.reason());
  const bool has_streams = survey_slice(Slice(model_, kStepRows)).has_streams;
  const llama_context_ptr context =
      make_context(*whole, context_params(limits_, compute_, has_streams));
  for (const Step& step : steps_) {
    if (decode_rows(*context, step.rows, step.tokens, false) != 0) model_.reject(guard.reason());
    for (std::size_t i = 0; i < step.rows.size(); ++i) {
      if (!step.rows[i].sampled) continue;
      std::copy_n(llama_get_logits_ith(context.get(), static_cast<int>(i)),
                  model_.vocabulary_size(), std::back_inserter(expected_));
    }
  }
}

std::vector<Step> Verifier::looked_up() const {
  std::vector<Step> steps = steps_;
  for (InputRows input(model_); Step& step : steps) {
    input.follow(step);
    input.look_up(step);
  }
  return steps;
}

bool Verifier::restores_exactly(std::span<const CheckedSlice> slices) const {
  // Only on the kernels does it not matter which cells a token has.
  ComputeOptions compute = compute_;
  compute.kernels = true;
  StageLimits limits = limits_;
  limits.stores = true;
  std::vector<Step> steps = looked_up();
  const std::span<Step> prompts = std::span(steps).first(steps.size() - kDecodeSteps);
  const std::span<Step> expected = std::span(steps).last(kDecodeSteps);
  std::vector<Step> after(expected.begin(), expected.end());
  std::array<int, 2> lengths{};
  for (const Step& step : prompts) {
    for (const Row& row : step.rows) ++lengths.at(raw(row.sequence));
  }
  for (const std::span<const CheckedSlice> members : by_stage(slices)) {
    const LayerRange layers = members.front().layers;
    tell(fmt::format("Restoring layers [{}, {})", layers.begin, layers.end));
    std::optional<LocalStage> loaded;
    LocalStage& stage = loaded.emplace(members, limits, compute);
    if (!stage->kv_shape()) model_.reject("the KV store cannot save its caches");
    for (Step& step : prompts) stage->run(step);
    std::vector<Step> restoring;
    for (const int sequence : {1, 0})
      add_restoring(stage, SequenceId{sequence}, lengths.at(sequence), restoring);
    for (Step& step : expected) stage->run(step);
    LocalStage& anew = loaded.emplace(members, limits, compute);
    for (Step& step : restoring) anew->run(step);
    for (Step& step : after) anew->run(step);
  }
  return std::ranges::equal(after, expected, {}, &Step::values, &Step::values);
}

float Verifier::drift(std::span<const CheckedSlice> slices, bool kernels) const {
  ComputeOptions compute = compute_;
  compute.kernels = kernels;
  return drift_on(slices, compute);
}

float Verifier::drift_on(std::span<const CheckedSlice> slices,
                         const ComputeOptions& compute) const {
  std::vector<Step> steps = slices.empty() ? steps_ : looked_up();
  if (slices.empty()) {
    LlamaStage whole(model_, limits_, compute);
    for (Step& step : steps) whole.run(step);
  }
  for (const std::span<const CheckedSlice> members : by_stage(slices)) {
    const LayerRange layers = members.front().layers;
    tell(fmt::format("Running layers [{}, {})", layers.begin, layers.end));
    LocalStage stage(members, limits_, compute);
    for (Step& step : steps) stage->run(step);
  }
  float largest = 0;
  float difference = 0;
  std::size_t index = 0;
  for (const Step& step : steps) {
    for (const float logit : step.values) {
      const float expected = expected_.at(index++);
      if (std::isnan(logit - expected)) return logit - expected;
      largest = std::max(largest, std::abs(expected));
      difference = std::max(difference, std::abs(logit - expected));
    }
  }
  if (index != expected_.size()) fail(ErrorKind::kInternal, "the split gave too few logits");
  return difference == 0 ? 0 : difference / largest;
}

}  // namespace baton
