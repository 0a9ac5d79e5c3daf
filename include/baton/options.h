#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/observers.h"
#include "baton/speculation.h"

namespace baton {

class JoinServer;

/// What a slow start is busy with. `total_bytes` is 0 where the work has no size.
struct Progress {
  std::string activity;
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;
};

/// May be called from several threads, but never from two at once.
using ProgressCallback = std::function<void(const Progress&)>;

/// Where a model comes from.
struct ModelOptions {
  /// A GGUF file or any of its shards, a safetensors folder, `hf:owner/name[:quant]` or an address
  /// on the Hub; or the name of a model that Ollama or another tool has downloaded. Empty: the
  /// default model.
  std::string source;
  /// The type that safetensors are converted to: Q8_0, Q4_0, F16, BF16 or F32. Empty: Q8_0.
  std::string quantization;
  /// Where converted models, digests and measured speeds are kept. Empty: `baton` in the user's
  /// cache folder.
  std::filesystem::path cache_dir;
  /// Downloads go there too, and not to the Hub's cache, which other tools share.
  bool downloads_to_cache_dir = false;
};

/// How one machine computes its layers.
struct ComputeOptions {
  /// CPU threads. 0: one for each physical core.
  int threads = 0;
  /// How many of this machine's layers go to a GPU, if it has one. Negative: as many as fit.
  int gpu_layers = -1;
  /// False leaves every operation to llama.cpp, for those who link their own build of it.
  bool kernels = true;
  /// How many of this machine's first layers keep their experts in RAM. Negative: as few as the
  /// GPU's memory allows.
  int cpu_expert_layers = -1;
  /// The RAM and the GPU memory that may be used. 0: nine tenths of what is free.
  std::uint64_t memory_bytes = 0;
  std::uint64_t gpu_memory_bytes = 0;
  /// The GPUs to use, by llama.cpp's names, such as "CUDA1"; or "none". Empty: all.
  std::vector<std::string> devices;
  /// Their shares of the layers. Empty: as their memory allows.
  std::vector<float> tensor_split;
  /// Each is `PATTERN=DEVICE`: the weights whose names match go to that GPU, or to "CPU".
  std::vector<std::string> tensor_overrides;
  /// Whether the GPU multiplies prompts with the experts in RAM. Absent: where that is faster.
  std::optional<bool> op_offload;

  bool uses_gpus() const { return gpu_layers != 0 && devices != std::vector<std::string>{"none"}; }
};

/// How one vector is made of an input's tokens.
enum class Pooling {
  kMean,
  /// The first token's, which BERT calls CLS.
  kFirst,
  kLast,
  /// The model's classifier gives a score instead.
  kRank,
};

struct ImageOptions {
  /// A GGUF file that turns images into the model's embeddings, or `hf:owner/name[:quant]` for the
  /// one in that repository. Empty: the model reads only text.
  std::string projector;
  /// Bounds on an image's tokens, where they follow its size. 0: the projector's own.
  int least_tokens = 0;
  int most_tokens = 0;
  /// False keeps the projector on the CPU.
  bool uses_gpu = true;
};

enum class Placement {
  /// Uses every worker that can hold a slice, and evens their step times.
  kBalanced,
  /// Is fastest for one client. It leaves out the workers that would slow it down, and has groups
  /// of machines divide each layer where their links are quick enough.
  kLatency,
};

/// Replaces what a model's file says about its rotary positions. Absent: as the file has it.
struct RopeOptions {
  /// "none", "linear" or "yarn". Empty: as the file has it.
  std::string scaling;
  /// How many times the original context is stretched. The model's length grows to match.
  std::optional<float> scale;
  std::optional<float> frequency_base;
  std::optional<int> original_context;
  std::optional<float> yarn_extrapolation;
  std::optional<float> yarn_attention;
  std::optional<float> yarn_beta_fast;
  std::optional<float> yarn_beta_slow;
};

struct ScaledFile {
  std::filesystem::path path;
  float scale = 1;
};

/// Changes to a model that leave its files as they are.
struct ModelChanges {
  /// Metadata, each as llama.cpp's `KEY=TYPE:VALUE`, with the type int, float, bool or str.
  std::vector<std::string> overrides;
  RopeOptions rope;
  /// LoRA adapters in GGUF files, with their scales for requests that give none.
  std::vector<ScaledFile> adapters;
  /// Control vectors in GGUF files. Their sum is added to these layers' outputs, both included.
  std::vector<ScaledFile> control_vectors;
  int first_controlled_layer = 1;
  std::optional<int> last_controlled_layer;
};

/// Keeps what has been computed on the head's disk, through evictions, restarts and new plans.
struct KvStoreOptions {
  /// For all the models that share the folder. 0: there is no store.
  std::uint64_t most_bytes = std::uint64_t{16} << 30;
  /// Empty: `kv` in the model's `cache_dir`.
  std::filesystem::path folder;
};

struct EngineOptions {
  ModelOptions model;
  ComputeOptions compute;
  /// The source of a Jinja chat template or the name of one of llama.cpp's, to use instead of the
  /// model's own.
  std::string chat_template;
  /// The workers' `host:port`, in pipeline order. A name with several addresses means all of them,
  /// and is looked up again and again. With none, the whole model runs here.
  std::vector<std::string> workers;
  /// A file from `baton key`. With it, every link uses mutual TLS.
  std::filesystem::path cluster_key;
  /// The layer at which each worker's share ends. Empty: `placement` decides.
  std::vector<int> split;
  Placement placement = Placement::kBalanced;
  /// Tokens in the KV pool, which all requests share. 0: what fits, up to the model's length.
  int context_tokens = 0;
  /// Requests that run at once.
  int parallel = 16;
  /// Requests that may wait. Absent: 8 x `parallel`, at least 16 and at most 256.
  std::optional<int> queue;
  /// The most tokens in one step.
  int step_tokens = 512;
  /// How many of a prompt's tokens go into each of its steps, the last size repeating. Empty: the
  /// size follows the measured speed of the stages and links.
  std::vector<int> chunk_tokens;
  /// How long a request may wait for its turn. Absent: as long as the ring makes progress.
  std::optional<std::chrono::milliseconds> admission_timeout;
  /// False keeps nothing of a request once it has ended.
  bool prefix_cache = true;
  /// The memory, over all stages, for the checkpoints of a recurrent or hybrid model. A model with
  /// sliding windows takes a quarter of it.
  std::uint64_t checkpoint_bytes = std::uint64_t{1} << 30;
  /// The types of the KV cache's keys and values: f16, bf16, f32, q8_0, q5_1, q5_0, q4_1, q4_0 or
  /// iq4_nl.
  std::string cache_type_k = "f16";
  std::string cache_type_v = "f16";
  /// How long to wait at the start for a worker that is not listening yet. `max()`: for ever.
  std::chrono::milliseconds worker_wait = std::chrono::seconds(30);
  /// How long a request waits for a lost worker, if the rest cannot hold the model.
  std::chrono::milliseconds recovery_wait = std::chrono::seconds(30);
  /// A worker that is silent for this long counts as lost. A slow step is not silence.
  std::chrono::milliseconds stage_timeout = std::chrono::seconds(10);
  /// To try out a slow network: each link's added one-way delay, and its speed (0: no limit).
  std::chrono::microseconds link_delay{};
  double link_megabits_per_second = 0;
  SpeculationOptions speculation;
  /// Told about downloads, conversions and transfers while the engine starts.
  ProgressCallback on_progress;
  /// Makes the model embed or rerank in this way. Absent: its file decides what it does.
  std::optional<Pooling> pooling;
  ImageOptions images;
  ObserverOptions observers;
  ModelChanges changes;
  /// Only with `prefix_cache`.
  KvStoreOptions kv_store;
  /// After this long, the start goes ahead without the missing workers, if the rest can hold the
  /// model and there is no `split`. They join when they come. Absent: it waits for all.
  std::optional<std::chrono::milliseconds> partial_start_wait;
  /// The machines that have joined there are workers too, after those of `workers`. It must have
  /// the same `cluster_key`.
  std::shared_ptr<JoinServer> join_server;
  /// For each stage, the proportions in which its machines divide every one of its layers. The
  /// machines are the workers in order, and then the head. `split` then has a cut between each two
  /// stages, or none. Empty: `placement` decides.
  std::vector<std::vector<double>> groups;

  bool may_have_workers() const { return !workers.empty() || join_server; }
  /// The workers that `groups` or `split` has places for. 0 if `placement` decides.
  std::size_t workers_laid_out() const {
    std::size_t machines = 0;
    for (const std::vector<double>& group : groups) machines += group.size();
    return machines > 0 ? machines - 1 : split.size();
  }
};

}  // namespace baton
