#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <limits>

#include "base/cluster_key.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/text.h"
#include "cli/doctor/doctor.h"
#include "cli/local_worker.h"
#include "cli/model_commands.h"
#include "cli/plan_report.h"
#include "cli/progress_bar.h"
#include "cli/service.h"
#include "cli/settings.h"
#include "cli/stop_signals.h"
#include "cli/verify.h"
#include "llama/runtime.h"
#include "model/source.h"
#include "stage/device.h"
#include "stage/offload.h"

namespace baton::cli {
namespace {

void run(const NothingToDo& /*nothing*/) {}

void run(const PullSettings& settings) {
  ModelOptions model = settings.model;
  model.downloads_to_cache_dir = settings.is_own;
  ProgressBar bar;
  std::cout << pull_model(model, [&](const Progress& progress) { bar.show(progress); }).string()
            << '\n';
}

void run(const TerminalChatSettings& settings) { chat_in_terminal(settings); }

void run(const CatalogSettings& settings) { std::cout << manage_models(settings); }

void run(const RunningSettings& settings) { std::cout << list_running(settings); }

void run(const LoadSettings& settings) { std::cout << run_load_test(settings); }

void run(const KeySettings& settings) {
  if (settings.file.empty())
    fail(ErrorKind::kInvalidArgument, "name the file to make, as in `baton key FILE`");
  ClusterKey::generate().write(settings.file);
  std::cout << fmt::format(
      "Give {} to `serve` with --cluster-key. A machine gets it by joining, or as a copy.\n",
      printable(settings.file.string()));
}

void run(const ServiceSettings& settings) { std::cout << manage_service(settings); }

void run(const DoctorSettings& settings) {
  if (!examine(settings, std::cout))
    fail(ErrorKind::kUnavailable, "not all is well; see the problems above");
}

void run(const InviteSettings& settings) {
  const std::string& head = settings.head.empty() ? settings.serve.cluster_listen : settings.head;
  if (head.empty()) {
    fail(ErrorKind::kInvalidArgument,
         "name the head, as in `baton invite desk:9339 --cluster-key FILE`");
  }
  std::cout << make_join_token(head, settings.serve.engine.cluster_key,
                               std::chrono::ceil<std::chrono::seconds>(settings.lifetime))
            << '\n';
}

void run(WorkerSettings settings) {
  if (!settings.is_child) {
    exit_on_terminate();
    settings.worker.on_removed = [] { ::kill(::getpid(), SIGTERM); };
    Worker worker(settings.worker);
    if (wait_for_stop_signal() == Stop::kAtOnce) return;
    log::info("stopping, once the head has moved off this worker");
    if (!worker.drain(settings.drain_timeout))
      log::warning("the ring is still busy after --drain-timeout, and must recover");
    return;
  }
  // The head reports what its own workers hold, and why one could not start.
  set_log_level(log::Level::kError);
  // Where a signal goes to the whole service, the head needs its workers while it drains.
  for (const int signal : {SIGTERM, SIGHUP}) static_cast<void>(std::signal(signal, SIG_IGN));
  try {
    WorkerOptions options = settings.worker;
    options.health_listen.clear();
    const Worker worker(options);
    std::cout << worker.address() << '\n' << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    std::cout << printable(error.what()) << '\n';
  }
}

/// Adds them to the engine's options.
std::deque<LocalWorker> start_local_workers(ServeSettings& settings) {
  EngineOptions& options = settings.engine;
  if (settings.local_workers > 0 && options.compute.threads == 0) {
    options.compute.threads = std::max(1, physical_cores() / (settings.local_workers + 1));
  }
  WorkerOptions each{.compute = options.compute,
                     .cache_dir = options.model.cache_dir,
                     .cache_bytes = settings.local_cache_bytes,
                     .cluster_key = options.cluster_key};
  std::deque<LocalWorker> workers;
  if (settings.local_workers == 0) return workers;
  // With a process for each card, the cards work at the same time.
  const std::vector<Gpu> gpus = find_capacity(options.compute).gpus;
  const bool deals_cards = std::ssize(gpus) == settings.local_workers + 1 &&
                           options.compute.tensor_split.empty() &&
                           options.compute.tensor_overrides.empty();
  for (int i = 0; i < settings.local_workers; ++i) {
    if (deals_cards) each.compute.devices = {gpus[i].name};
    options.workers.push_back(workers.emplace_back(each).address());
  }
  if (deals_cards) options.compute.devices = {gpus.back().name};
  return workers;
}

/// Gives the port to the engine's and the server's options.
void open_join_port(ServeSettings& settings) {
  if (settings.cluster_listen.empty()) return;
  EngineOptions& engine = settings.engine;
  settings.server.join_server = engine.join_server = std::make_shared<JoinServer>(
      JoinOptions{settings.cluster_listen, engine.cluster_key, engine.model.cache_dir});
  log::info("machines can join with a token from `baton invite {} --cluster-key {}`",
            engine.join_server->address(), engine.cluster_key.string());
}

void run(PlanSettings settings) {
  if (settings.serve.worker_wait) settings.serve.engine.worker_wait = *settings.serve.worker_wait;
  const std::deque<LocalWorker> workers = start_local_workers(settings.serve);
  open_join_port(settings.serve);
  ProgressBar bar;
  EngineOptions options = options_to_plan(settings);
  options.on_progress = [&](const Progress& progress) { bar.show(progress); };
  report_plan(options, settings.serve.serves_several, settings.as_json, std::cout);
}

void run(const VerifySettings& settings) {
  ProgressBar bar;
  std::cout << verify_split(settings, [&](const Progress& progress) { bar.show(progress); });
}

/// Returns once the one model is loaded.
void serve_one(const ServeSettings& settings, Server& server) {
  EngineOptions options = settings.engine;
  // A model that has slept is loaded again with these options.
  options.on_progress = [bar = std::make_shared<ProgressBar>(), &server](const Progress& progress) {
    bar->show(progress);
    server.report(progress);
  };
  std::shared_ptr<Engine> engine;
  if (settings.idle_time) {
    const std::string name = resolve_model(options.model, options.on_progress).name;
    const auto pool = std::make_shared<ModelPool>(ModelPoolOptions{
        .models = {{name, options}}, .idle_time = settings.idle_time, .is_single = true});
    engine = pool->acquire(name);
    server.serve_models(pool);
  } else {
    engine = std::make_shared<Engine>(options);
    server.serve(engine);
  }
  log::info("serving {} at {}/v1, with a context of {}", engine->model().name, server.url(),
            describe_context(engine->model().context_tokens, engine->status().kv_tokens));
}

void serve_several(const ServeSettings& settings, Server& server) {
  const auto pool = std::make_shared<ModelPool>(pool_options(settings));
  const std::vector<ModelStatus> models = pool->list();
  for (const ModelSettings& model : settings.models) {
    if (std::ranges::count(models, model.name, &ModelStatus::name) == 0)
      log::warning("no model is called {}; give its table a `model`", model.name);
  }
  server.serve_models(pool);
  log::info("serving {} model{} at {}/v1, each loaded when it is asked for", models.size(),
            models.size() == 1 ? "" : "s", server.url());
}

void run(ServeSettings settings) {
  // With several models, it is a request that waits for the workers.
  settings.engine.worker_wait = settings.worker_wait.value_or(
      settings.serves_several ? settings.engine.worker_wait : std::chrono::milliseconds::max());
  if (!settings.worker_wait)
    settings.engine.partial_start_wait = std::chrono::seconds(settings.serves_several ? 3 : 10);
  exit_on_terminate();
  // Before the server, so that they inherit none of its sockets and outlive its engine.
  const std::deque<LocalWorker> workers = start_local_workers(settings);
  open_join_port(settings);
  Server server(settings.server);
  (settings.serves_several ? serve_several : serve_one)(settings, server);
  const bool drains = wait_for_stop_signal() == Stop::kDrain;
  log::info("stopping{}", drains ? ", once the requests in progress have ended" : "");
  if (!server.drain(drains ? settings.drain_timeout : std::chrono::milliseconds()) && drains)
    log::warning("some requests have not ended after --drain-timeout, and fail");
}

void prepare_process() {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  // A write past a limit on files then fails as it does on a full disk.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  keep_heap_small();
  exit_if_llama_divides_by_zero();
  // Each client holds a socket, and the usual soft limit is as low as 256.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 10240));
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

/// A package's libraries still have the paths of the machine that built it.
void settle_in_package(const Command& command) {
  const std::filesystem::path folder = own_executable().parent_path().parent_path();
  if (std::error_code ignored; !std::filesystem::exists(folder / "PACKAGE.txt", ignored)) return;
  if (!environment_variable("CURL_CA_BUNDLE") && !std::holds_alternative<ServiceSettings>(command))
    ::setenv("SSL_CERT_FILE", (folder / "ssl" / "cacert.pem").c_str(), 0);
  // It leaves out the hundreds of megabytes that MKL would open by name.
  if (std::filesystem::exists(folder / "lib" / "libggml-blas.so.0")) unload_blas();
}

/// OpenMP's threads otherwise spin for 200 ms after each step, and starve another stage on this
/// machine. With no such stage they spin longer, since waking them for each short step costs more
/// than it saves. OpenMP reads the setting once, when llama.cpp first uses it.
void limit_spinning(const Command& command) {
  const auto* const serve = std::get_if<ServeSettings>(&command);
  const bool is_alone = serve != nullptr && serve->local_workers == 0 &&
                        serve->engine.workers.empty() && serve->cluster_listen.empty();
  ::setenv("KMP_BLOCKTIME", is_alone ? "5" : "1", 0);
  // GNU's OpenMP, which Debian's llama.cpp uses, counts turns instead, and never yields in them.
  // OpenMP reads this before `main`, so only local workers get it.
  if (!is_alone) ::setenv("GOMP_SPINCOUNT", "2000", 0);
}

}  // namespace
}  // namespace baton::cli

int main(int argc, char** argv) {
  using namespace baton;
  try {
    cli::prepare_process();
    const cli::Command command = cli::parse_command_line(argc, argv);
    cli::limit_spinning(command);
    cli::settle_in_package(command);
    std::visit([](const auto& settings) { cli::run(settings); }, command);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << fmt::format("error: {}\n", printable(error.what()));
    return to_error(error).kind() == ErrorKind::kInvalidArgument ? 2 : EXIT_FAILURE;
  }
}
