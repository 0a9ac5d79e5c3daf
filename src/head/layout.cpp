#include "head/layout.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/types.h"
#include "llama/versions.h"
#include "placement/footprint.h"
#include "rpc/transport.h"
#include "schedule/scheduler.h"
#include "schedule/sequences.h"
#include "stage/device.h"
#include "stage/speed.h"
#include "stage/survey.h"

namespace baton {
namespace {

bool has_predictor(const ModelFile& model) {
  return model.layers() > model.main_layers() || model.assistant() != nullptr;
}

bool may_predict(const ModelFile& model, const EngineOptions& options) {
  const SpeculationMode mode = options.speculation.mode;
  return mode == SpeculationMode::kMtp || (mode == SpeculationMode::kAuto && has_predictor(model));
}

/// Says why not, if the options leave that open, and else throws.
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

/// The most cells that could be of use. A prompt that is read all at once must fit in a step.
int longest_context(const ModelFile& model) {
  const bool is_chunked = model.kind() == ModelKind::kDecoder;
  return std::min(model.trained_context(),
                  is_chunked ? StageLimits::kMaxContextTokens : StageLimits::kMaxStepRows);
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

Layout shared_layout(const ModelFile& model, const EngineOptions& options) {
  const int step_rows = rows_in_step(model, options);
  const Slice all(model, step_rows);
  const Survey whole = model.naming([&] {
    return survey_slice(all, llama_context_default_params(), may_predict(model, options));
  });
  Layout layout{.predicts = uses_prediction_layer(model, whole, options)};
  const bool speculates = options.speculation.mode != SpeculationMode::kOff;
  // The context has not been planned yet, unless it was given.
  const int cells = options.context_tokens > 0 ? options.context_tokens
                                               : std::min(32768, model.trained_context());
  layout.pool =
      plan_pool(model, whole, step_rows,
                {options.parallel, options.prefix_cache, speculates && !whole.can_truncate,
                 whole.sequence_bytes(cells), options.checkpoint_bytes,
                 StageLimits::kMaxSequences - (layout.predicts ? 1 : 0)});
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
    layout.pool.sequences = std::min(2 * options.parallel, StageLimits::kMaxSequences);
  if (options.prefix_cache && layout.pool.idle_sequences == 0) {
    log::warning(
        "the prefix cache can keep nothing once a request ends; lower -np or raise "
        "--checkpoint-memory");
  }
  layout.limits = {options.context_tokens, layout.pool.sequences, step_rows, options.cache_type_k,
                   options.cache_type_v};
  layout.link = {options.link_delay, options.link_megabits_per_second * 1e6 / 8};
  return layout;
}

LinkSpeed slowed(LinkSpeed link, const LinkLimits& limits) {
  link.seconds += in_seconds(limits.delay);
  if (limits.bytes_per_second > 0)
    link.bytes_per_second = std::min(link.bytes_per_second, limits.bytes_per_second);
  return link;
}

/// Processes on one machine were each offered what was free when they came, which is less once
/// the others hold their layers.
void even_out_shared_memory(std::vector<Machine>& machines) {
  for (Machine& machine : machines) {
    Capacity& own = machine.capacity;
    for (const Machine& other : machines) {
      if (!own.ram_id.empty() && own.ram_id == other.capacity.ram_id)
        own.ram_bytes = std::max(own.ram_bytes, other.capacity.ram_bytes);
      if (own.gpu_bytes > 0 && !own.gpu_id.empty() && own.gpu_id == other.capacity.gpu_id)
        own.gpu_bytes = std::max(own.gpu_bytes, other.capacity.gpu_bytes);
    }
  }
}

}  // namespace

KvPoolLimits plan_pool(const ModelFile& model, const Survey& survey, int step_rows,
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

Placer::Placer(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
               bool afresh)
    : model_(model),
      options_(options),
      afresh_(afresh),
      base_(shared_layout(model, options)),
      checker_(model, base_.limits.step_rows),
      rules_(rules_of(model, checker_)) {
  // Before anyone is waited for. A name may stand for as many workers as the split needs.
  const bool has_names = std::ranges::any_of(
      options.workers, [](const std::string& text) { return !Address::parse(text).is_numeric(); });
  const std::size_t workers =
      std::max(options.workers.size(), has_names ? options.split.size() : 0);
  CutSearch::check_counts(rules_.layers, static_cast<int>(workers), options.split);
  if (!options.split.empty()) CutSearch(rules_).follow(options.split);

  // A step is one message.
  const int widest = std::ranges::max(cut_widths(Anatomy::kTypicalCells));
  base_.limits.step_rows =
      std::min(base_.limits.step_rows,
               std::max(1, kMaxMessageBytes / 2 / static_cast<int>(sizeof(float)) / widest));
  const int sampled_rows = std::min(base_.limits.step_rows, options.parallel + kMostExtraSamples);
  costs_ = model.naming([&] {
    return measure_footprint(model, {base_.limits, sampled_rows, cut_widths(Anatomy::kTypicalCells),
                                     base_.predicts, draft, options.images.projector});
  });
  own_ = find_capacity(options.compute);
}

/// With no workers the cuts are not looked for, and count as 0.
std::vector<int> Placer::cut_widths(int cells) {
  std::vector<int> widths(rules_.layers);
  for (int layer = 0; layer < (options_.workers.empty() ? 1 : rules_.layers); ++layer)
    widths[layer] = checker_.width_before(layer, cells);
  return widths;
}

/// Who keeps the first ring from being planned, if anyone. Throws if waiting is of no use.
std::string Placer::awaited(const Membership& roll, bool is_overdue) const {
  const double seconds = in_seconds(options_.worker_wait);
  for (const auto& [name, why, leaves_gap, is_one_of_several] : roll.absent) {
    const bool is_final =
        why.kind > Disconnect::Kind::kSilent && (!is_one_of_several || is_overdue);
    if (leaves_gap && is_final && !roll.awaits_first_try) {
      fail(why.kind == Disconnect::Kind::kDuplicate ? ErrorKind::kInvalidArgument
                                                    : ErrorKind::kUnavailable,
           "cannot use the worker {}: {}", name, why.reason);
    }
  }
  const auto gap = std::ranges::find(roll.absent, true, &MissingWorker::leaves_gap);
  if (gap != roll.absent.end()) {
    std::string others;
    for (const MissingWorker& one : std::span(std::next(gap), roll.absent.end())) {
      if (one.leaves_gap) others += (others.empty() ? "; also missing: " : ", ") + one.name;
    }
    if (!is_overdue) return fmt::format("the worker {}: {}{}", gap->name, gap->why.reason, others);
    fail(ErrorKind::kUnavailable,
         "cannot reach the worker {0} after {1:g} s ({2}); start it there with `baton worker "
         "--listen {0}`{3}",
         gap->name, seconds, gap->why.reason, others);
  }
  if (roll.present.size() >= options_.split.size()) return "";
  std::string more =
      fmt::format("{} more of the {} workers that the split needs",
                  options_.split.size() - roll.present.size(), options_.split.size());
  if (is_overdue) fail(ErrorKind::kUnavailable, "after {:g} s, there are not {}", seconds, more);
  return more;
}

Layout Placer::place_first(const WorkerPool& pool) {
  using namespace std::chrono_literals;
  const Clock::time_point start = Clock::now();
  std::vector<std::shared_ptr<WorkerSession>> too_few;
  std::string shortfall;
  for (;; sleep_for(10ms)) {
    Membership roll = pool.roll();
    std::erase_if(roll.present, [](const Peer& one) { return one.is_unlisted; });
    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
    // A worker that is in use takes a while to say so.
    const bool is_overdue =
        waited >= options_.worker_wait && (!roll.awaits_first_try || waited > 5s);
    std::string missing = awaited(roll, is_overdue);
    if (missing.empty() && !roll.awaits_first_try && !roll.awaits_return) {
      try {
        if (is_overdue || shortfall.empty() ||
            !std::ranges::equal(roll.present, too_few, {}, &Peer::session)) {
          return place(roll.present);
        }
      } catch (const WorkerLost& lost) {
        if (lost.ending == Disconnect::Kind::kFailed) throw;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kUnavailable || afresh_ || is_overdue ||
            !options_.split.empty() || !pool.may_grow()) {
          throw;
        }
        shortfall = error.what();
        too_few.clear();
        for (const Peer& one : roll.present) too_few.push_back(one.session);
      }
      if (!shortfall.empty()) missing = "more workers, since " + shortfall;
    }
    if (missing.empty() || waited < 500ms) continue;
    if (options_.on_progress) options_.on_progress({"Waiting for " + missing});
    sleep_for(90ms);
  }
}

Layout Placer::place(std::vector<Peer> workers) {
  if (!options_.split.empty() && workers.size() >= options_.split.size()) {
    try {
      return place({workers.begin(), workers.begin() + std::ssize(options_.split)}, options_.split);
    } catch (const WorkerLost&) {
      throw;
    } catch (const Error&) {
      if (settled_context_ == 0) throw;
    }
  }
  workers.resize(std::min<std::size_t>(workers.size(), rules_.layers - 1));
  return place(std::move(workers), {});
}

Layout Placer::place(std::vector<Peer> workers, const std::vector<int>& split) {
  Layout layout = base_;
  layout.workers = std::move(workers);
  for (const Peer& worker : layout.workers)
    layout.machines.push_back({worker.name, worker.session->greeting().capacity});
  layout.machines.push_back({"head", own_});
  // Where cuts were given by hand nobody has been measured, and a recovery has no time for it.
  if (afresh_ || (!layout.workers.empty() && options_.split.empty())) measure(layout);
  even_out_shared_memory(layout.machines);

  layout.plan = make_plan(costs_, rules_,
                          {layout.machines, options_.placement, split,
                           settled_context_ > 0 ? settled_context_ : options_.context_tokens,
                           longest_context(model_), options_.parallel});
  layout.limits.context_tokens = layout.pool.cells = layout.plan.context;
  if (layout.plan.stages.size() == 1) layout.link = {};
  for (const PlannedStage& stage : layout.plan.stages)
    layout.slices.push_back(checker_.slice(stage.layers, layout.predicts));
  const int image_width = options_.images.projector.empty() ? 0 : model_.media_width();
  layout.widest_row = std::ranges::max(cut_widths(layout.plan.context)) + image_width;
  return layout;
}

/// One after another, since they may share a machine or a network.
void Placer::measure(Layout& layout) {
  constexpr LinkSpeed kTooSlowToTime{1, 5e4};
  const std::size_t count = layout.workers.size();
  const auto address_of = [&](std::size_t i) { return layout.workers[i].session->address(); };
  for (std::size_t i = 0; i < count; ++i) {
    WorkerSession& worker = *layout.workers[i].session;
    Machine& machine = layout.machines[i];
    Measured& known = measured_[worker.address()];
    if (known.instance != worker.greeting().instance) {
      const LinkSpeed from_head = worker.measure_link().value_or(kTooSlowToTime);
      const bool has_next = i + 1 < count && !detours_.has(worker.address(), address_of(i + 1));
      const std::optional<LinkSpeed> onward = worker.measure(
          machine.capacity, afresh_, has_next ? std::optional(address_of(i + 1)) : std::nullopt);
      if (onward && has_next) links_[{worker.address(), address_of(i + 1)}] = *onward;
      known = {worker.greeting().instance, machine.capacity.cpu, machine.capacity.gpu, from_head};
    }
    machine.capacity.cpu = known.cpu;
    machine.capacity.gpu = known.gpu;
    machine.from_previous = machine.from_head = slowed(known.from_head, layout.link);
    if (const auto link = i > 0 ? links_.find({address_of(i - 1), address_of(i)}) : links_.end();
        link != links_.end()) {
      machine.from_previous = slowed(link->second, layout.link);
    }
  }
  if (!std::exchange(is_own_measured_, true))
    measure_speeds(own_, options_.compute, options_.model.cache_dir, afresh_);
  layout.machines.back().capacity = own_;
  if (count > 0) layout.machines.back().from_previous = layout.machines[count - 1].from_head;
}

Dialer dialer_of(const EngineOptions& options) {
  return {ClusterKey::read_if_given(options.cluster_key), options.stage_timeout};
}

Layout lay_out_ring(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
                    bool afresh) {
  Placer placer(model, draft, options, afresh);
  EventCount changes;
  const WorkerPool pool(options.workers, dialer_of(options), changes);
  Layout layout = placer.place_first(pool);
  layout.workers.clear();
  return layout;
}

}  // namespace baton
