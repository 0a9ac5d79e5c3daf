#include "placement/model_limits.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "llama/versions.h"

namespace baton {

namespace {

bool has_predictor(const ModelFile& model) {
  return model.layers() > model.main_layers() || model.assistant() != nullptr;
}

bool may_predict(const ModelFile& model, const EngineOptions& options) {
  const SpeculationMode mode = options.speculation.mode;
  return mode == SpeculationMode::kMtp || (mode == SpeculationMode::kAuto && has_predictor(model));
}

/// If the layer cannot be used, logs why, or throws if the options demand it.
bool uses_prediction_layer(const ModelFile& model, const Survey& survey,
                           const EngineOptions& options) {
  if (!may_predict(model, options)) return false;
  std::string objection;
  if (!has_predictor(model)) {
    objection = "the model has no such layer; if it comes as a file of its own, give that to -md";
  } else if (model.assistant() != nullptr ? survey.last_state_width == 0
                                          : !survey.has_prediction_layer) {
    objection =
        fmt::format("the file lacks its weights, or llama.cpp {} cannot run it for a {} model",
                    llama_build(), model.architecture());
  } else if (options.parallel >= StageLimits::kMaxSequences) {
    objection = fmt::format("it needs -np below {}", StageLimits::kMaxSequences);
  } else if (!options.images.projector.empty()) {
    objection = "it needs every row's token, which the images of --mmproj have not";
  } else {
    return true;
  }
  if (options.speculation.mode == SpeculationMode::kMtp) {
    fail(ErrorKind::kInvalidArgument,
         "--speculate mtp cannot use a multi-token-prediction layer: {}; use --speculate auto",
         objection);
  }
  log::info("the multi-token-prediction layer is not used: {}", objection);
  return false;
}

int rows_in_step(const ModelFile& model, const EngineOptions& options) {
  if (model.kind() != ModelKind::kDecoder) {
    const int context =
        options.context_tokens > 0 ? options.context_tokens : longest_context(model);
    return std::max(options.step_tokens, std::min(context, longest_context(model)));
  }
  // Stages feed row numbers as token ids, so a step has no more rows than there are tokens.
  // With no more rows than requests, those that decode would leave none for a new prompt.
  return std::min(std::max(options.step_tokens, options.parallel + 1), model.vocabulary_size());
}

/// How many sequences' windows the stages have room for: those of the requests that run at once,
/// and one more. The usual `parallel` is meant for short requests, which take less than a window.
int count_windows(const Survey& survey, const EngineOptions& options, int sequences) {
  const int running = options.parallel == EngineOptions().parallel ? 4 : options.parallel;
  const std::uint64_t affordable = options.checkpoint_bytes / 4 / survey.window_bytes;
  return static_cast<int>(
      std::min<std::uint64_t>(std::max<std::uint64_t>(running + 1, affordable), sequences));
}

}  // namespace

int longest_context(const ModelFile& model) {
  const bool is_chunked = model.kind() == ModelKind::kDecoder;
  return std::min(model.trained_context(),
                  is_chunked ? StageLimits::kMaxContextTokens : StageLimits::kMaxStepRows);
}

ExecutorLimits choose_limits(const ModelFile& model, const EngineOptions& options) {
  const int step_rows = rows_in_step(model, options);
  const Slice all(model, step_rows);
  const Survey whole = model.naming([&] {
    return survey_slice(all, llama_context_default_params(), may_predict(model, options));
  });
  ExecutorLimits limits{.predicts = uses_prediction_layer(model, whole, options)};
  const bool speculates = options.speculation.mode != SpeculationMode::kOff;
  // The context has not been planned yet, unless it was given.
  const int cells = options.context_tokens > 0 ? options.context_tokens
                                               : std::min(32768, model.trained_context());
  limits.kv_pool =
      plan_kv_pool(model, whole, step_rows,
                   {options.parallel, options.prefix_cache, speculates && !whole.can_truncate,
                    whole.sequence_bytes(cells), options.checkpoint_bytes,
                    StageLimits::kMaxSequences - (limits.predicts ? 1 : 0)});
  const auto is_indexer = [](const StoredTensor& tensor) {
    return tensor.name().find(".indexer.") != std::string_view::npos;
  };
  if (!whole.has_indexer && std::ranges::any_of(model.tensors(), is_indexer)) {
    log::warning(
        "llama.cpp {} lets this model attend to every token, though it was trained to pick some; "
        "for long texts build Baton on a later one (see BATON_LLAMA_BUILD)",
        llama_build());
  }
  // A step's inputs all end with it, and their ids are free only after the next.
  if (model.pools())
    limits.kv_pool.sequences = std::min(2 * options.parallel, StageLimits::kMaxSequences);
  if (options.prefix_cache && options.kv_store.most_bytes == 0 &&
      limits.kv_pool.idle_sequences == 0) {
    log::warning(
        "the prefix cache can keep nothing once a request ends; lower -np or raise "
        "--checkpoint-memory");
  }
  limits.stage = {options.context_tokens, limits.kv_pool.sequences, step_rows, options.cache_type_k,
                  options.cache_type_v};
  limits.stage.stores = options.prefix_cache && options.kv_store.most_bytes > 0;
  if (whole.window > 0) {
    limits.stage.windows = count_windows(whole, options, limits.kv_pool.sequences);
    limits.kv_pool.window = whole.window;
    limits.kv_pool.window_cells = whole.window * limits.stage.windows;
  }
  return limits;
}

KvPoolLimits plan_kv_pool(const ModelFile& model, const Survey& survey, int step_rows,
                          SequenceNeeds needs) {
  needs.has_streams = survey.has_streams;
  if (survey.has_streams) {
    needs.most =
        most_streams(Slice(model, step_rows),
                     {.sequences = plan_sequences(needs).sequences, .step_rows = step_rows});
    if (needs.most < needs.running) {
      fail(ErrorKind::kInvalidArgument,
           "llama.cpp can run only about {} requests of a {} model at once; lower -np", needs.most,
           model.architecture());
    }
  }
  KvPoolLimits pool = plan_sequences(needs);
  pool.can_truncate = survey.can_truncate;
  return pool;
}

CutRules rules_of(const ModelFile& model, CutChecker& checker) {
  return {model.main_layers(), [&](int layer) -> std::optional<std::string> {
            if (model.assistant() != nullptr && layer + 1 == model.main_layers())
              return "the assistant of -md reads the last two layers' KV caches on the head";
            return checker.objection(layer);
          }};
}

}  // namespace baton
