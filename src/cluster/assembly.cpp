#include "cluster/assembly.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <random>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "model/slice.h"
#include "schedule/placement.h"
#include "stage/survey.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

bool uses_prediction_layer(const ModelFile& model, const EngineOptions& options) {
  const SpeculationMode mode = options.speculation.mode;
  // The layer needs a sequence id of its own.
  const bool can = can_predict(model) && options.parallel < StageLimits::kMaxSequences;
  if (mode == SpeculationMode::kMtp && !can) {
    fail(ErrorKind::kInvalidArgument,
         "--speculate mtp needs a qwen35 or qwen35moe model with one multi-token-prediction layer, "
         "and -np below {}; use --speculate auto",
         StageLimits::kMaxSequences);
  }
  return can && (mode == SpeculationMode::kMtp || mode == SpeculationMode::kAuto);
}

class Assembler {
 public:
  Assembler(const ModelFile& model, const ModelFile* draft, const EngineOptions& options)
      : model_(model),
        draft_(draft),
        options_(options),
        predicts_(uses_prediction_layer(model, options)) {
    set_limits();
    for (const std::string& text : options.workers) {
      addresses_.push_back(Address::parse(text));
      if (std::ranges::count(options.workers, text) > 1) {
        fail(ErrorKind::kInvalidArgument, "the worker {} is listed twice", text);
      }
    }

    ranges_ = place_layers(model.main_layers(), static_cast<int>(addresses_.size()), options.split,
                           addresses_.empty() ? 1 : cut_period(model));
    ranges_.back().end = model.layers();
    for (const LayerRange range : ranges_)
      slices_.emplace_back(model, range, result_.limits.step_rows);
  }

  Assembly run() {
    const std::vector<Device> devices = claim_devices();
    if (result_.limits.context_tokens == 0)
      result_.limits.context_tokens = default_context(devices);
    result_.pool.cells = result_.limits.context_tokens;
    load_all();
    for (std::size_t i = addresses_.size(); i-- > 0;) {
      result_.workers[i]->link(i + 1 < addresses_.size() ? std::optional(addresses_[i + 1])
                                                         : std::nullopt);
    }
    if (!result_.workers.empty()) result_.workers.front()->open_feed();

    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      const bool is_head = i == addresses_.size();
      const StageStatus& stage = result_.statuses.emplace_back(StageStatus{
          is_head ? "head" : addresses_[i].to_string(), ranges_[i].begin, ranges_[i].end, "ready",
          devices[i].description, is_head ? 0 : slices_[i].size()});
      log::info("{} has layers [{}, {}), {}, on {}", stage.address, stage.first_layer,
                stage.end_layer, format_bytes(slices_[i].size()), stage.device);
    }
    return std::move(result_);
  }

 private:
  void tell(const Progress& progress) const {
    if (options_.on_progress) options_.on_progress(progress);
  }

  /// Runs `work`, and names the model in what libllama finds wrong with it.
  template <typename Work>
  auto naming_model(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kBadModel) model_.reject(error.what());
      throw;
    }
  }

  void set_limits() {
    // Stages feed row numbers as token ids, so a step has no more rows than there are tokens.
    // With no more rows than requests, those that decode would leave none for a new prompt.
    const int step_rows =
        std::min(std::max(options_.step_tokens, options_.parallel + 1), model_.vocabulary_size());
    const Survey whole =
        naming_model([&] { return survey_slice(Slice(model_, {0, model_.layers()}, step_rows)); });
    state_bytes_ = whole.state_bytes;
    const bool guesses = options_.speculation.mode != SpeculationMode::kOff;
    result_.pool =
        plan_sequences({options_.parallel, options_.prefix_cache, guesses && !whole.can_truncate,
                        whole.state_bytes, options_.checkpoint_bytes,
                        StageLimits::kMaxSequences - (predicts_ ? 1 : 0)});
    result_.pool.can_truncate = whole.can_truncate;
    if (options_.prefix_cache && result_.pool.idle_sequences == 0) {
      log::warning(
          "the prefix cache can keep nothing once a request ends; lower -np or raise "
          "--checkpoint-memory");
    }
    result_.limits = {options_.context_tokens, result_.pool.sequences, step_rows,
                      options_.cache_type_k, options_.cache_type_v};
    if (options_.workers.empty()) return;
    result_.link = {options_.link_delay, options_.link_megabits_per_second * 1e6 / 8};
  }

  std::vector<Device> claim_devices() {
    const Device own = find_device(options_.compute);
    std::random_device entropy;
    const std::uint64_t ring = std::uniform_int_distribution<std::uint64_t>(1)(entropy);
    const auto deadline = std::chrono::steady_clock::now() + options_.worker_wait;
    std::vector<Device> devices;
    for (const Address& address : addresses_) {
      RemoteStage& worker = *result_.workers.emplace_back(
          std::make_unique<RemoteStage>(address, ring, options_.stage_timeout));
      while (!worker.wait_until_reachable(500ms)) {
        if (std::chrono::steady_clock::now() >= deadline) {
          fail(ErrorKind::kUnavailable,
               "cannot reach the worker {0} after {1:g} s; start it there with `baton worker "
               "--listen {0}`",
               address.to_string(), std::chrono::duration<double>(options_.worker_wait).count());
        }
        tell({fmt::format("Waiting for the worker {}, which cannot be reached",
                          address.to_string())});
      }
      devices.push_back(worker.greet());
    }
    devices.push_back(own);
    return devices;
  }

  int default_context(const std::vector<Device>& devices) const {
    const double value_bytes = std::max(cache_bytes_per_value(result_.limits.cache_type_k),
                                        cache_bytes_per_value(result_.limits.cache_type_v));
    const auto kv_bytes = [&](const ModelFile& model, int layers) {
      return value_bytes * static_cast<double>(model.kv_values_per_layer() * layers);
    };
    // Workers on loopback may well share this machine, and then each has reported all its memory.
    const auto is_local = [&](std::size_t i) {
      return i == addresses_.size() || addresses_[i].is_loopback();
    };
    std::vector<StageMemory> stages;
    StageMemory local;
    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      StageMemory& stage = stages.emplace_back(StageMemory{
          devices[i].free_bytes,
          slices_[i].size() +
              (state_bytes_ * result_.limits.sequences * ranges_[i].size() / model_.layers()),
          kv_bytes(model_, ranges_[i].size())});
      if (draft_ != nullptr && i == addresses_.size()) {
        stage.weight_bytes += draft_->weight_bytes();
        stage.kv_bytes_per_token += kv_bytes(*draft_, draft_->layers());
      }
      if (!is_local(i)) continue;
      local.free_bytes = std::max(local.free_bytes, stage.free_bytes);
      local.weight_bytes += stage.weight_bytes;
      local.kv_bytes_per_token += stage.kv_bytes_per_token;
    }
    stages.push_back(local);
    return fitting_context(stages,
                           std::min(model_.trained_context(), StageLimits::kMaxContextTokens));
  }

  void load_head() {
    result_.head = naming_model([&] {
      return std::make_unique<Stage>(slices_.back(), StagePlace{addresses_.empty(), true},
                                     result_.limits, options_.compute,
                                     predicts_ ? &model_ : nullptr);
    });
  }

  void load_all() {
    Progress sent{"Sending layers to the workers"};
    for (std::size_t i = 0; i < addresses_.size(); ++i) sent.total_bytes += slices_[i].size();
    if (addresses_.empty()) tell({"Loading the model"});

    std::mutex mutex;
    std::exception_ptr first_error;
    const auto on_sent = [&](std::size_t bytes) {
      const std::scoped_lock lock(mutex);
      sent.done_bytes += bytes;
      tell(sent);
    };
    const auto load = [&](std::size_t i) {
      try {
        i == addresses_.size() ? load_head()
                               : result_.workers[i]->load(slices_[i], ranges_[i], result_.limits,
                                                          result_.link, on_sent);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!first_error) first_error = std::current_exception();
        for (const auto& worker : result_.workers) worker->cancel();
      }
    };
    {
      std::vector<std::jthread> loaders;
      loaders.reserve(ranges_.size());
      for (std::size_t i = 0; i < ranges_.size(); ++i) loaders.emplace_back(load, i);
    }
    if (first_error) std::rethrow_exception(first_error);
  }

  const ModelFile& model_;
  const ModelFile* draft_;
  const EngineOptions& options_;
  const bool predicts_;
  std::vector<Address> addresses_;
  std::vector<LayerRange> ranges_;
  std::vector<Slice> slices_;
  std::uint64_t state_bytes_ = 0;
  Assembly result_;
};

}  // namespace

Assembly assemble(const ModelFile& model, const ModelFile* draft, const EngineOptions& options) {
  return Assembler(model, draft, options).run();
}

}  // namespace baton
