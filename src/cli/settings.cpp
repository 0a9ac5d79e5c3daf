#include "cli/settings.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "cli/flags.h"
#include "model/llama_runtime.h"
#include "model/model_file.h"
#include "model/source.h"

namespace baton::cli {
namespace {

/// llama-server's flags of one dash and several letters, which CLI11 would read as groups.
const std::map<std::string_view, std::string_view> kSpellings = {
    {"-np", "--parallel"},      {"-ngl", "--gpu-layers"},           {"-hf", "--hf-repo"},
    {"-md", "--model-draft"},   {"-ub", "--ubatch-size"},           {"-ctk", "--cache-type-k"},
    {"-ctv", "--cache-type-v"}, {"--n-gpu-layers", "--gpu-layers"}, {"-cmoe", "--cpu-moe"},
    {"-ncmoe", "--n-cpu-moe"}};

constexpr std::string_view kSplitAdvice =
    "leave the shares to the planner, or give the cuts with --split";

/// llama-server's flags for what Baton does another way.
const std::map<std::string_view, std::string_view> kReplacements = {
    {"--rpc", "run `baton worker` on each machine, and list them with --workers"},
    {"-ts", kSplitAdvice},
    {"--tensor-split", kSplitAdvice}};

void add_model_flags(Flags& flags, ModelOptions& model, const std::string& names) {
  flags.add(names, model.source,
            fmt::format("A GGUF file, a safetensors folder or hf:owner/name[:quant] (default: {})",
                        kDefaultModel));
  flags.add_with<std::string>(
      "--hf-repo", [&model](const std::string& name) { model.source = "hf:" + name; },
      "(-hf) The same as -m hf:owner/name[:quant]");
  flags.add("--quant", model.quantization,
            "What safetensors become: Q8_0 (default), Q4_0, F16, BF16 or F32");
  flags.add("--cache-dir", model.cache_dir,
            "Where converted models and cached layers are kept (default: ~/.cache/baton)");
}

void add_threads_flag(Flags& flags, int& threads) {
  flags.add_with<int>(
      "-t,--threads", [&threads](int count) { threads = count == -1 ? 0 : count; },
      "CPU threads (default: one for each physical core)");
}

void add_compute_flags(Flags& flags, ComputeOptions& compute) {
  add_threads_flag(flags, compute.threads);
  for (const auto& [name, bytes, what] :
       {std::tuple("--memory", &compute.memory_bytes, "RAM"),
        {"--gpu-memory", &compute.gpu_memory_bytes, "GPU memory"}}) {
    flags
        .add_size(name, *bytes,
                  fmt::format("The {} to use here (default: nine tenths of what is free)", what))
        ->check([](const std::string& text) {
          return parse_bytes(text) == 0 ? "must be above 0" : "";
        });
  }
  flags.add("--gpu-layers", compute.gpu_layers,
            "(-ngl) How many of this machine's layers go to its GPU; -1 for what fits");
  flags.add("--n-cpu-moe", compute.cpu_expert_layers,
            "Keep the experts of this machine's first N layers in RAM; -1 for as few as need be");
  flags.add_flag(
      "--cpu-moe", [&compute] { compute.cpu_expert_layers = kMaxLayers; },
      "Keep all of this machine's experts in RAM");
  flags.add_switch("--kernels", compute.kernels,
                   "Baton's CPU kernels; off leaves everything to llama.cpp");
  flags.add_verbose();
}

void add_speculation_flags(Flags& flags, SpeculationOptions& speculation) {
  static const std::map<std::string, SpeculationMode> kModes = {
      {"off", SpeculationMode::kOff},
      {"auto", SpeculationMode::kAuto},
      {"lookup", SpeculationMode::kLookup},
      {"draft", SpeculationMode::kDraft},
      {"mtp", SpeculationMode::kMtp}};
  const auto store = [&speculation](const std::string& word) {
    if (!kModes.contains(word))
      throw CLI::ValidationError("must be off, auto, lookup, draft or mtp");
    speculation.mode = kModes.at(word);
  };
  flags
      .add_with<std::string>("--speculate", store,
                             "Who guesses tokens ahead: off, auto, lookup, draft or mtp")
      ->default_str("auto");
  flags.add("--model-draft", speculation.draft_model,
            "(-md) A smaller model with the same vocabulary, to guess with; given as -m is");
  flags.add("--speculate-window", speculation.window,
            "Always send this many guesses of a request in a step; 0 adapts");
  flags.add("--speculate-depth", speculation.depth,
            "The most windows of a request in flight; 0 adapts");
}

void add_serve_flags(CLI::App& command, ServeSettings& serve) {
  Flags flags(command);
  EngineOptions& engine = serve.engine;
  add_model_flags(flags, engine.model, "-m,--model");
  flags.add("-a,--alias", serve.routes.alias, "The model's name in replies");
  flags.add("--host", serve.host, "The address to listen on");
  flags.add("--port", serve.port, "The port to listen on; 0 for any");
  flags.add("--workers", engine.workers, "Workers as host:port,host:port, in pipeline order")
      ->delimiter(',')
      ->default_str("");
  flags
      .add("--split", engine.split,
           "The layer at which each worker's share ends (default: as planned)")
      ->delimiter(',')
      ->default_str("");
  flags
      .add_with<std::string>(
          "--placement",
          [&engine](const std::string& word) {
            engine.placement = word == "latency" ? Placement::kLatency : Placement::kBalanced;
          },
          "balanced evens all stages' times; latency is fastest for one client")
      ->check(CLI::IsMember({"balanced", "latency"}))
      ->default_str("balanced");
  flags.add("--local-workers", serve.local_workers,
            "Start this many workers on this machine, for a first try");
  flags.add_size("--cache-size", serve.local_cache_bytes, "The most that their cached layers take");
  flags.add("-c,--ctx-size", engine.context_tokens,
            "Tokens in the KV pool that all requests share; 0 for what fits");
  flags.add("--parallel", engine.parallel, "(-np) Requests that run at once");
  flags.add("--queue", engine.queue, "Requests that may wait (default: 8 x -np, from 16 to 256)");
  flags.add("--ubatch-size", engine.step_tokens, "(-ub) The most tokens in one step");
  flags
      .add("--chunk", engine.chunk_tokens,
           "A prompt's tokens in each step: one size, or a schedule such as 64,128,256 (default: "
           "adaptive)")
      ->delimiter(',')
      ->default_str("");
  flags.add_switch("--prefix-cache", engine.prefix_cache, "Reuse the work of earlier requests");
  flags.add_size("--checkpoint-memory", engine.checkpoint_bytes,
                 "Memory for a recurrent model's checkpoints, over all stages");
  flags.add("--cache-type-k", engine.cache_type_k,
            "(-ctk) The type of cached keys: f16, q8_0, q4_0, bf16 or f32");
  flags.add("--cache-type-v", engine.cache_type_v, "(-ctv) The type of cached values");
  flags.add_seconds("--request-timeout", serve.routes.request_timeout,
                    "A request's deadline (default: none)");
  flags
      .add_seconds("--stage-timeout", engine.stage_timeout,
                   "Silence after which a worker counts as lost")
      ->default_str("10");
  flags
      .add_seconds("--worker-wait", engine.worker_wait, "How long to wait for workers at the start")
      ->default_str("30");
  flags.add_seconds(
      "--admission-timeout", engine.admission_timeout,
      "How long a request may wait for its turn (default: while the ring makes progress)");
  flags
      .add_seconds("--keep-alive", serve.routes.keep_alive,
                   "Silence after which a stream gets an empty chunk")
      ->default_str("10");
  flags
      .add_with<double>(
          "--link-delay-ms",
          [&engine](double delay) {
            engine.link_delay = std::chrono::microseconds(std::llround(1000 * delay));
          },
          "Add this one-way delay to every link, to try out a slow network")
      ->check(CLI::Range(0.0, 10'000.0));
  flags.add("--link-mbps", engine.link_megabits_per_second,
            "Limit every link's steps to this many megabits a second; 0 for no limit");
  add_speculation_flags(flags, engine.speculation);
  add_compute_flags(flags, engine.compute);
}

void add_worker_flags(CLI::App& command, WorkerSettings& settings) {
  Flags flags(command);
  flags.add("--listen", settings.worker.listen, "The loopback address to listen on, as host:port");
  flags.add("--cache-dir", settings.worker.cache_dir,
            "Where layers are kept for the next start (default: ~/.cache/baton)");
  flags.add_size("--cache-size", settings.worker.cache_bytes, "The most that they may take there");
  add_compute_flags(flags, settings.worker.compute);
  command.add_flag("--child", settings.is_child)->group("");
}

void add_verify_flags(CLI::App& command, VerifySettings& verify) {
  Flags flags(command);
  add_model_flags(flags, verify.model, "-m,--model");
  flags
      .add("--split", verify.split,
           "The cuts to verify (default: the legal one nearest the middle)")
      ->delimiter(',')
      ->default_str("");
  flags.add("--tokens", verify.tokens, "The prompt's length");
  add_threads_flag(flags, verify.threads);
  flags.add_verbose();
}

void add_bench_flags(CLI::App& command, LoadSettings& load) {
  Flags flags(command);
  flags.add("url,--url", load.url, "An OpenAI-compatible server");
  flags.add("--workload", load.workload, "What each client sends")
      ->check(CLI::IsMember(workload_names()));
  flags.add("--clients", load.clients, "Clients at once")->check(CLI::Range(1, 1024));
  flags.add("--rounds", load.rounds, "Conversations that each client holds, one after another")
      ->check(CLI::Range(1, 100'000));
  flags.add("--model-name", load.model, "The model to ask for (default: the server's first)");
  flags.add("--api-key", load.api_key, "Sent as a bearer token")->default_str("");
  flags.add_switch("--ignore-eos", load.ignore_eos,
                   "Ask for full-length replies, which not every server understands");
  command.add_flag("--json", load.as_json, "Print the results as JSON");
}

void check(ServeSettings& serve) {
  constexpr int kMaxLocalWorkers = 64;
  if (serve.port < 0 || serve.port > 65535) {
    fail(ErrorKind::kInvalidArgument, "--port must be between 0 and 65535, not {}", serve.port);
  }
  if (serve.local_workers < 0 || serve.local_workers > kMaxLocalWorkers) {
    fail(ErrorKind::kInvalidArgument, "--local-workers must be between 0 and {}, not {}",
         kMaxLocalWorkers, serve.local_workers);
  }
  for (auto* timeout : {&serve.routes.request_timeout, &serve.engine.admission_timeout}) {
    if (*timeout == std::chrono::milliseconds(0)) timeout->reset();
  }
}

}  // namespace

Command parse_command_line(int count, const char* const* arguments) {
  CLI::App app("Runs one language model across several machines, behind an OpenAI-compatible API.",
               "baton");
  const std::string release = fmt::format("baton {} (llama.cpp {})", version(), kLlamaBuild);
  app.set_version_flag("--version", release);
  app.require_subcommand(0, 1);

  ServeSettings serve;
  CLI::App& serve_command =
      *app.add_subcommand("serve", "Serve a model: the API and the last layers");
  serve_command.set_version_flag("--version", release);
  add_serve_flags(serve_command, serve);

  WorkerSettings worker;
  CLI::App& worker_command = *app.add_subcommand("worker", "Lend this machine to a server");
  add_worker_flags(worker_command, worker);

  PlanSettings plan;
  CLI::App& plan_command =
      *app.add_subcommand("plan", "Show who would hold which layers; takes the flags of serve");
  add_serve_flags(plan_command, plan.serve);
  plan_command.add_flag("--json", plan.as_json, "Print the plan as JSON");

  VerifySettings verify;
  CLI::App& verify_command =
      *app.add_subcommand("verify", "Check that a split gives the whole model's logits");
  add_verify_flags(verify_command, verify);

  PullSettings pull;
  CLI::App& pull_command =
      *app.add_subcommand("pull", "Download and convert a model, and print its path");
  Flags pull_flags(pull_command);
  add_model_flags(pull_flags, pull.model, "source,-m,--model");

  LoadSettings load;
  CLI::App& bench_command =
      *app.add_subcommand("bench", "Put load on any OpenAI-compatible server, and time it");
  add_bench_flags(bench_command, load);

  // CLI11 takes the arguments last first.
  std::vector<std::string> words;
  for (int i = count - 1; i > 0; --i) {
    if (const auto other = kReplacements.find(arguments[i]); other != kReplacements.end())
      fail(ErrorKind::kInvalidArgument, "instead of {}, {}", other->first, other->second);
    const auto known = kSpellings.find(arguments[i]);
    words.emplace_back(known == kSpellings.end() ? arguments[i] : known->second);
  }
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return NothingToDo{};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail(ErrorKind::kInvalidArgument, "{}; see `baton {}--help`", error.what(),
         chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }
  if (worker_command.parsed()) return worker;
  if (plan_command.parsed()) {
    check(plan.serve);
    return plan;
  }
  if (verify_command.parsed()) return verify;
  if (pull_command.parsed()) return pull;
  if (bench_command.parsed()) return load;
  if (!serve_command.parsed())
    fail(ErrorKind::kInvalidArgument, "give a command, such as `baton serve`; see `baton --help`");
  check(serve);
  return serve;
}

}  // namespace baton::cli
