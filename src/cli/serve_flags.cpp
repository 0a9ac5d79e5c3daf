#include "cli/serve_flags.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "model/model_file.h"
#include "model/source.h"

namespace baton::cli {
namespace {

/// Adds `names` for a model, and `hub_names` for the same without `hf:`.
Flag& add_source_flags(Flags& flags, std::string& source, std::string_view names,
                       std::string_view hub_names, std::string help) {
  Flag& flag = flags.add_with(
      names, ValueKind::kPath, [&source](const std::string& text) { source = text; },
      std::move(help));
  flags
      .add_with(
          hub_names, ValueKind::kText,
          [&source](const std::string& name) { source = "hf:" + name; },
          fmt::format("The same as --{} hf:owner/name[:quant]", flag.key))
      .instead_of(flag.key);
  return flag;
}

void add_speculation_flags(Flags& flags, SpeculationOptions& speculation) {
  flags.add_choice<SpeculationMode>(
      "--speculate", speculation.mode,
      {{"off", SpeculationMode::kOff},
       {"auto", SpeculationMode::kAuto},
       {"lookup", SpeculationMode::kLookup},
       {"draft", SpeculationMode::kDraft},
       {"mtp", SpeculationMode::kMtp}},
      "Where draft tokens come from: off, auto, lookup, draft or mtp");
  add_source_flags(flags, speculation.draft_model, "-md,--model-draft,--spec-draft-model",
                   "-hfd,-hfrd,--hf-repo-draft,--spec-draft-hf",
                   "A smaller model with the same vocabulary, or the model's MTP file, to draft "
                   "with; given as -m is");
  flags.add("--speculate-window", speculation.window,
            "Always send this many draft tokens of a request in a step; 0 adapts");
  flags.add("--speculate-depth", speculation.depth,
            "The most windows of a request in flight; 0 adapts");
}

void add_kind_flags(Flags& flags, EngineOptions& engine) {
  flags.add_choice<std::optional<Pooling>>(
      "--pooling", engine.pooling,
      {{"auto", std::nullopt},
       {"mean", Pooling::kMean},
       {"cls", Pooling::kFirst},
       {"last", Pooling::kLast},
       {"rank", Pooling::kRank}},
      "Embed by mean, cls or last, or rerank by rank; auto follows the model");
  flags
      .add_with(
          "--rerank,--reranking", ValueKind::kBare,
          [&engine](const std::string& text) {
            if (to_bool(text)) engine.pooling = Pooling::kRank;
          },
          "The same as --pooling rank")
      .instead_of("pooling");
  ImageOptions& images = engine.images;
  flags.add_with(
      "-mm,--mmproj", ValueKind::kPath,
      [&images](const std::string& text) { images.projector = text; },
      "The model's projector for images: a GGUF file or hf:owner/name[:quant]");
  flags.add_bare("--mmproj-offload,!--no-mmproj-offload", images.uses_gpu,
                 "Run the projector on a GPU, if there is one");
  flags.add("--image-min-tokens", images.least_tokens,
            "The least tokens for an image, where they follow its size; 0 for the projector's own");
  flags.add("--image-max-tokens", images.most_tokens, "The most tokens for such an image");
}

void add_observer_flags(Flags& flags, ServeSettings& serve) {
  ObserverOptions& observers = serve.engine.observers;
  flags.add("--receipts", observers.receipts_file,
            "Append a line of JSON to this file for each request, with its token ids");
  flags
      .add("--agent-session-header", serve.server.routes.agent_session_header,
           "The header that names an agent's session, for receipts and traces")
      .is_server_wide = true;
  flags.add_choice<Telemetry>(
      "--telemetry", observers.telemetry,
      {{"on", Telemetry::kOn}, {"off", Telemetry::kOff}, {"debug", Telemetry::kDebug}},
      "Histograms, a log line and a trace for each request: on, off, or debug to trace each stage");
}

void add_cluster_flags(Flags& flags, ServeSettings& serve) {
  constexpr int kMaxLocalWorkers = 64;
  EngineOptions& engine = serve.engine;
  flags.begin_group("The cluster", Flags::Scope::kServer);
  flags.add("--workers", engine.workers,
            "Workers as host:port,host:port, in pipeline order; a name means all its addresses");
  flags.add("--cluster-listen", serve.cluster_listen,
            "Also take in the workers that join at this host:port; see `baton invite`");
  flags.add_bare(
      "--allow-invite", serve.server.allows_invites,
      "Let clients, such as the dashboard, make tokens, which give the cluster key away");
  flags.begin_group("The cluster");
  flags.add("--split", engine.split,
            "The layer at which each worker's share ends (default: as planned)");
  flags.add("--groups", engine.groups,
            "Each stage's machines by their shares of its layers: 1:2,1 is two workers that divide "
            "theirs, and then the head (default: as planned)");
  flags.add_choice<Placement>(
      "--placement", engine.placement,
      {{"balanced", Placement::kBalanced}, {"latency", Placement::kLatency}},
      "balanced evens all stages' times; latency is fastest for one client, and may form groups");
  flags.begin_group("The cluster", Flags::Scope::kServer);
  flags.add("--local-workers", serve.local_workers, 0, kMaxLocalWorkers,
            "Start this many workers on this machine, for a first try");
  flags.add_size("--cache-size", serve.local_cache_bytes, "The most that their cached layers take");
  flags.add_seconds("--stage-timeout", engine.stage_timeout,
                    "Seconds of silence after which a worker counts as lost");
  flags.add_seconds(
      "--worker-wait", serve.worker_wait,
      "Seconds to wait for every worker at the start (default: 10, or until enough have come)");
  flags.add_seconds("--recovery-wait", engine.recovery_wait,
                    "Seconds that a request waits for a lost worker that the rest cannot replace");
  flags.add_seconds("--drain-timeout", serve.drain_timeout,
                    "Seconds after SIGTERM for the requests in progress to end");
  add_cluster_key_flag(flags, engine.cluster_key);
  flags.add_with(
      "--link-delay-ms", ValueKind::kNumber,
      [&engine](const std::string& text) {
        const double delay = to_number(text);
        check_range("the delay", delay, 0, 10'000);
        engine.link_delay = std::chrono::microseconds(std::llround(1000 * delay));
      },
      "Add this one-way delay to every link, to try out a slow network");
  flags.add("--link-mbps", engine.link_megabits_per_second,
            "Limit every link's steps to this many megabits a second; 0 for no limit");
}

void add_scheduling_flags(Flags& flags, ServeSettings& serve) {
  EngineOptions& engine = serve.engine;
  flags.add("-c,--ctx-size", engine.context_tokens,
            "Tokens in the KV pool that all requests share; 0 for what fits");
  flags
      .add_with(
          "-np,--parallel", ValueKind::kInteger,
          [&engine](const std::string& text) {
            if (const int count = to_int(text); count != -1) engine.parallel = count;
          },
          "Requests that run at once; -1 for the default")
      .by_default(std::to_string(engine.parallel));
  flags.add_with(
      "--queue", ValueKind::kInteger,
      [&engine](const std::string& text) { engine.queue = to_int(text); },
      "Requests that may wait (default: 8 x -np, from 16 to 256)");
  flags.add("-ub,--ubatch-size", engine.step_tokens, "The most tokens in one step");
  flags.add("-b,--batch-size", serve.batch_tokens, 0, 1 << 30,
            "Lowers -ub to this; 0 leaves it alone");
  flags.add("--chunk", engine.chunk_tokens,
            "A prompt's tokens in each step: one size, or a schedule such as 64,128,256 (default: "
            "adaptive)");
  flags.add_switch("--prefix-cache", engine.prefix_cache, "Reuse the work of earlier requests");
  flags.add_bare("--cache-prompt,!--no-cache-prompt", engine.prefix_cache, "")
      .instead_of("prefix-cache")
      .hidden();
  flags.add_size("--checkpoint-memory", engine.checkpoint_bytes,
                 "Memory for a recurrent model's checkpoints, over all stages");
  flags.add_size_or_off("--kv-store", engine.kv_store.most_bytes,
                        "The most disk space for conversations that outlast a restart, or off");
  flags.add("--kv-store-dir", engine.kv_store.folder,
            "Where they are kept (default: kv in --cache-dir)");
  flags.add("-ctk,--cache-type-k", engine.cache_type_k,
            "The type of cached keys: f16, bf16, f32, q8_0, q5_1, q5_0, q4_1, q4_0 or iq4_nl");
  flags.add("-ctv,--cache-type-v", engine.cache_type_v, "The type of cached values");
  flags.add_seconds("--request-timeout", serve.server.routes.request_timeout,
                    "A request's deadline in seconds (default: none)");
  flags.add_seconds(
      "--admission-timeout", engine.admission_timeout,
      "Seconds that a request may wait for its turn (default: while the ring makes progress)");
  flags.add_seconds("--keep-alive", serve.server.routes.keep_alive,
                    "Seconds of silence after which a stream gets an empty chunk");
}

void add_pool_flags(Flags& flags, ServeSettings& serve) {
  flags.begin_group("Several models", Flags::Scope::kServer);
  flags.add(
      "--models-dir", serve.models_folder,
      "Serve every model in this folder, by its file's stem; see also [models.NAME] in --config");
  flags.add_with(
      "--find-models,!--no-find-models", ValueKind::kBare,
      [&serve](const std::string& text) { serve.finds_models = to_bool(text); },
      "Serve what Baton, Ollama, LM Studio and llama.cpp have downloaded (default: with several)");
  flags.add("--models-max", serve.most_loaded, 0, 30,
            "The most that are loaded at once; 0 for all that fit");
  flags
      .add_with(
          "--sleep-idle-seconds", ValueKind::kNumber,
          [&serve](const std::string& text) {
            const double seconds = std::min(to_number(text), 1e9);
            serve.idle_time.reset();
            if (seconds > 0)
              serve.idle_time = std::chrono::milliseconds(std::llround(1000 * seconds));
          },
          "Unload a model after this long without a request; -1 for only to make room")
      .by_default("-1");
  flags.add_bare("--allow-pull", serve.server.allows_pull,
                 "Let clients download models into Baton's own cache, and delete them there");
}

}  // namespace

Flag& add_model_flags(Flags& flags, ModelOptions& model) {
  Flag& source = add_source_flags(
      flags, model.source, "-m,--model", "-hf,-hfr,--hf-repo",
      fmt::format("A GGUF file, a safetensors folder or hf:owner/name[:quant] (default: {})",
                  kDefaultModel));
  // The hub's client follows Hugging Face's own variables.
  flags
      .add_with(
          "-hft,--hf-token", ValueKind::kText,
          [](const std::string& token) { ::setenv("HF_TOKEN", token.c_str(), 1); },
          "A Hugging Face token (default: HF_TOKEN)")
      .secret();
  flags
      .add_with(
          "--offline", ValueKind::kBare,
          [](const std::string& text) {
            if (to_bool(text)) ::setenv("HF_HUB_OFFLINE", "1", 1);
          },
          "Use only models that have been downloaded")
      .other_variable = "LLAMA_OFFLINE";
  flags.add("--quant", model.quantization,
            "What safetensors become: Q8_0 (default), Q4_0, F16, BF16 or F32");
  flags
      .add("--cache-dir", model.cache_dir,
           "Where converted models and cached layers are kept (default: ~/.cache/baton)")
      .is_server_wide = true;
  return source;
}

void add_cluster_key_flag(Flags& flags, std::filesystem::path& key) {
  flags.add("--cluster-key", key, "A file from `baton key`; every link then uses mutual TLS");
}

void add_threads_flag(Flags& flags, int& threads) {
  flags
      .add_with(
          "-t,--threads", ValueKind::kInteger,
          [&threads](const std::string& text) {
            if (const int count = to_int(text); count != -1) threads = count;
          },
          "CPU threads; 0 or -1 for one for each physical core")
      .by_default("0");
}

void add_log_flags(Flags& flags) {
  flags.begin_group("Logs and telemetry", Flags::Scope::kServer);
  flags.add_with(
      "-v,--verbose,--log-verbose", ValueKind::kBare,
      [](const std::string& text) {
        if (to_bool(text)) set_log_level(log::Level::kDebug);
      },
      "Log llama.cpp's messages too");
  flags
      .add_with(
          "--log-format", ValueKind::kText,
          [](const std::string& text) {
            const std::vector<std::string> words = {"text", "json"};
            set_log_format(to_choice(text, words) == 0 ? LogFormat::kText : LogFormat::kJson);
          },
          "text, or json for one object a line")
      .by_default("text");
}

void add_compute_flags(Flags& flags, ComputeOptions& compute) {
  flags.begin_group("This machine");
  add_threads_flag(flags, compute.threads);
  for (const auto& [name, bytes, what] :
       {std::tuple("--memory", &compute.memory_bytes, "RAM"),
        {"--gpu-memory", &compute.gpu_memory_bytes, "GPU memory"}}) {
    flags
        .add_size(name, *bytes,
                  fmt::format("The {} to use here (default: nine tenths of what is free)", what))
        .require([size = bytes] { return *size > 0; }, "must be above 0")
        .is_server_wide = true;
  }
  flags
      .add_with(
          "-ngl,--gpu-layers,--n-gpu-layers", ValueKind::kWord,
          [&compute](const std::string& text) {
            if (text == "auto") return;
            if (text != "all" && !parse_integer(text))
              fail(ErrorKind::kInvalidArgument, "must be a number, auto or all, not '{}'", text);
            const bool is_all = text == "all" || to_int(text) < -1;
            compute.gpu_layers = is_all ? kMaxLayers + 1 : to_int(text);
          },
          "How many of this machine's layers go to its GPU: a number, all, or auto for what fits")
      .by_default("auto");
  flags.add("-ncmoe,--n-cpu-moe", compute.cpu_expert_layers,
            "Keep the experts of this machine's first N layers in RAM; -1 for as few as need be");
  flags
      .add_with(
          "-cmoe,--cpu-moe", ValueKind::kBare,
          [&compute](const std::string& text) {
            if (to_bool(text)) compute.cpu_expert_layers = kMaxLayers;
          },
          "Keep all of this machine's experts in RAM")
      .instead_of("n-cpu-moe");
  flags
      .add("-dev,--device", compute.devices,
           "The GPUs to use, such as CUDA0,CUDA1, or none; `baton doctor` lists them")
      .is_server_wide = true;
  flags.add_with(
      "-ts,--tensor-split", ValueKind::kList,
      [&compute](const std::string& text) {
        for (const std::string& share : split_trimmed(text, '/')) {
          if (!share.empty()) compute.tensor_split.push_back(static_cast<float>(to_number(share)));
        }
      },
      "Their shares of the layers, such as 3,1 (default: as their memory allows)");
  flags.add("-ot,--override-tensor", compute.tensor_overrides,
            "Put the weights whose names match on a device, as in exps=CPU");
  flags.add_with(
      "--op-offload,!--no-op-offload", ValueKind::kBare,
      [&compute](const std::string& text) { compute.op_offload = to_bool(text); },
      "Multiply prompts with experts in RAM on the GPU (default: where that is faster)");
  flags.add_switch("--kernels", compute.kernels,
                   "Baton's CPU kernels; off leaves everything to llama.cpp");
  add_log_flags(flags);
}

void add_serve_flags(Flags& flags, ServeSettings& serve) {
  flags.begin_group("The model");
  add_model_flags(flags, serve.engine.model).positional();
  flags.add("-hff,--hf-file", serve.hub_file,
            "The GGUF file in that repository, instead of its type");
  flags
      .add_with(
          "-a,--alias", ValueKind::kText,
          // Requests may name any model, so the others in llama-server's list work too.
          [&serve](const std::string& names) {
            serve.server.routes.alias = split_trimmed(names, ',').front();
          },
          "The model's name in replies")
      .is_server_wide = true;
  add_pool_flags(flags, serve);
  add_cluster_flags(flags, serve);
  flags.begin_group("The server and who may use it", Flags::Scope::kServerOnce);
  flags.add("--host", serve.server.host, "The address to listen on")
      .require([&serve] { return !serve.server.host.ends_with(".sock"); },
               "Unix sockets are not supported; give an address");
  flags.add("--port", serve.server.port, 0, 65535, "The port to listen on; 0 for any");
  flags.add("--api-prefix", serve.server.routes.path_prefix,
            "Also serve every route under this path");
  add_access_flags(flags, serve.server.door);
  flags.begin_group("Context, caches and queues");
  add_scheduling_flags(flags, serve);
  flags.begin_group("Embeddings, reranking and images");
  add_kind_flags(flags, serve.engine);
  flags.begin_group("Speculation");
  add_speculation_flags(flags, serve.engine.speculation);
  flags.begin_group("Sampling, templates and reasoning");
  add_reply_flags(flags, serve.server.routes.defaults, serve.engine.chat_template);
  flags.begin_group("Changes to the model");
  add_change_flags(flags, serve);
  add_compute_flags(flags, serve.engine.compute);
  flags.begin_group("Logs and telemetry");
  add_observer_flags(flags, serve);
  flags.begin_group("llama-server's");
  add_foreign_flags(flags);
}

}  // namespace baton::cli
