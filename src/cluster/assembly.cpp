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

class Assembler {
 public:
  Assembler(const ModelFile& model, const EngineOptions& options)
      : model_(model), options_(options) {
    set_limits();
    for (const std::string& text : options.workers) {
      addresses_.push_back(Address::parse(text));
      if (std::ranges::count(options.workers, text) > 1) {
        fail(ErrorKind::kInvalidArgument, "the worker {} is listed twice", text);
      }
    }

    ranges_ = place_layers(model.layers(), static_cast<int>(addresses_.size()), options.split,
                           addresses_.empty() ? 1 : cut_period(model));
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
    result_.pool = plan_sequences(
        options_.parallel, whole.state_bytes,
        options_.prefix_cache ? std::optional(options_.checkpoint_bytes) : std::nullopt);
    result_.pool.can_truncate = whole.can_truncate;
    if (options_.prefix_cache && result_.pool.idle_sequences == 0) {
      log::warning(
          "the prefix cache can keep nothing once a request ends; lower -np or raise "
          "--checkpoint-memory");
    }
    result_.limits = {options_.context_tokens, result_.pool.sequences, step_rows,
                      options_.cache_type_k, options_.cache_type_v};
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
    const double layer_bytes = static_cast<double>(model_.kv_values_per_layer()) *
                               std::max(cache_bytes_per_value(result_.limits.cache_type_k),
                                        cache_bytes_per_value(result_.limits.cache_type_v));
    // Workers on loopback may well share this machine, and then each has reported all its memory.
    const auto is_local = [&](std::size_t i) {
      return i == addresses_.size() || addresses_[i].is_loopback();
    };
    std::vector<StageMemory> stages;
    StageMemory local;
    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      const StageMemory& stage = stages.emplace_back(StageMemory{
          devices[i].free_bytes,
          slices_[i].size() +
              (state_bytes_ * result_.limits.sequences * ranges_[i].size() / model_.layers()),
          layer_bytes * ranges_[i].size()});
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
                                     result_.limits, options_.compute);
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
  const EngineOptions& options_;
  std::vector<Address> addresses_;
  std::vector<LayerRange> ranges_;
  std::vector<Slice> slices_;
  std::uint64_t state_bytes_ = 0;
  Assembly result_;
};

}  // namespace

Assembly assemble(const ModelFile& model, const EngineOptions& options) {
  return Assembler(model, options).run();
}

}  // namespace baton
