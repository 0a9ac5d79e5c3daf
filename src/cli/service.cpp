#include "cli/service.h"

#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/file.h"
#include "base/join_token.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "cli/service_unit.h"
#include "cli/sources.h"
#include "cli/spawn.h"
#include "model/source.h"
#include "stage/device.h"
#include "worker/enrollment.h"
#include "worker/listen_check.h"

namespace baton::cli {
namespace {

using Words = std::vector<std::string>;

/// The starts of the variables that a service keeps, since they change what Baton does.
constexpr auto kKeptVariables = std::to_array<std::string_view>(
    {"BATON_", "LLAMA_", "HF_", "OTEL_", "GGML_", "CUDA_VISIBLE_DEVICES", "VK_", "OLLAMA_MODELS",
     "XDG_CACHE_HOME", "SSL_CERT_FILE", "CURL_CA_BUNDLE"});

/// How one service manager is told of a unit.
struct Manager {
  std::filesystem::path file;
  std::string text;
  /// These may fail, as when there is nothing to stop.
  std::vector<Words> stop;
  std::vector<Words> start;
  std::string how_to_read_log;
};

std::filesystem::path home_folder() { return environment_variable("HOME").value_or("/"); }

ServiceUnit unit_for(const ServiceSettings& settings) {
  using namespace std::chrono;
  // Receipts and traces may take some seconds after the drain.
  ServiceUnit unit{"baton-" + settings.role,
                   {own_executable(), settings.role},
                   std::filesystem::current_path(),
                   {{"HOME", home_folder()}},
                   ceil<seconds>(settings.drain_timeout) + 15s,
                   settings.is_system.value_or(::geteuid() == 0)};
  unit.command.insert(unit.command.end(), settings.words.begin(), settings.words.end());
  for (const std::string& name : variable_names()) {
    const auto is_start = [&](std::string_view start) { return name.starts_with(start); };
    if (std::ranges::any_of(kKeptVariables, is_start) && name != "BATON_JOIN")
      unit.variables[name] = environment_variable(name.c_str()).value_or("");
  }
  return unit;
}

Manager systemd_for(const ServiceUnit& unit) {
  const std::filesystem::path own =
      environment_variable("XDG_CONFIG_HOME").value_or(home_folder() / ".config");
  const std::string name = unit.name + ".service";
  const std::string scope = unit.is_system ? "--system" : "--user";
  return {(unit.is_system ? "/etc/systemd/system" : own / "systemd" / "user") / name,
          unit.for_systemd(),
          {{"systemctl", scope, "disable", "--now", name}},
          {{"systemctl", scope, "daemon-reload"}, {"systemctl", scope, "enable", "--now", name}},
          fmt::format("journalctl {} -u {}", scope, unit.name)};
}

Manager launchd_for(const ServiceUnit& unit) {
  const std::filesystem::path library = (unit.is_system ? "/" : home_folder()) / "Library";
  const std::filesystem::path file =
      library / (unit.is_system ? "LaunchDaemons" : "LaunchAgents") / (unit.name + ".plist");
  const std::filesystem::path log = library / "Logs" / (unit.name + ".log");
  const std::string domain = unit.is_system ? "system" : fmt::format("gui/{}", ::geteuid());
  return {file,
          unit.for_launchd(log),
          {{"launchctl", "bootout", domain, file}},
          {{"launchctl", "bootstrap", domain, file}},
          "tail " + log.string()};
}

/// A unit that cannot start would only show in the log, and would replace one that can.
void check_files(const ServeSettings& serve) {
  ClusterKey::read_if_given(serve.engine.cluster_key);
  std::vector<ModelOptions> models = {serve.engine.model};
  for (const ModelSettings& one : serve.models) models.push_back(one.engine.model);
  for (const ModelOptions& model : models) {
    // What is left is another tool's download, or an error. Nothing is fetched or converted.
    if (!model.source.empty() && !std::filesystem::exists(model.source) &&
        !hub_request(model.source, model)) {
      resolve_model(model, {});
    }
  }
}

/// The same for a worker, which then spends its token.
void prepare(const WorkerOptions& worker) {
  find_capacity(worker.compute);
  const bool joins = worker.rejoins || !worker.join_token.empty();
  if (!worker.listen.empty()) {
    check_exposure(Address::parse(worker.listen),
                   joins || ClusterKey::read_if_given(worker.cluster_key), worker.insecure);
  }
  if (!worker.join_token.empty()) {
    Enrollment::obtain(worker.cache_dir, worker.join_token);
  } else if (worker.rejoins) {
    Enrollment::require(worker.cache_dir);
  }
}

bool succeeds(const Words& command) {
  pid_t process = 0;
  int status = 0;
  return spawn(command, std::nullopt, process) == 0 && ::waitpid(process, &status, 0) == process &&
         status == 0;
}

}  // namespace

std::string manage_service(const ServiceSettings& settings) {
  const ServiceUnit unit = unit_for(settings);
  const Manager manager = settings.is_for_launchd ? launchd_for(unit) : systemd_for(unit);
  const std::string file = printable(manager.file.string());
  if (!settings.worker.join_token.empty()) JoinToken::parse(settings.worker.join_token);
  if (settings.only_prints)
    return settings.installs ? manager.text : "It would remove " + file + ".\n";

  const bool was_there = std::filesystem::exists(manager.file);
  if (!settings.installs && !was_there)
    fail(ErrorKind::kNotFound, "there is no such service, since {} does not exist", file);
  if (settings.installs)
    settings.role == "serve" ? check_files(settings.serve) : prepare(settings.worker);
  for (const Words& command : was_there ? manager.stop : std::vector<Words>()) succeeds(command);
  if (!settings.installs) {
    std::filesystem::remove(manager.file);
    return fmt::format("Removed {}.\n", file);
  }

  replace_privately(manager.file, manager.text);
  if (settings.has_secret) {
    log::warning("the unit has a secret, which other users may see; a file of --config is safer");
  } else {
    using std::filesystem::perms;
    std::filesystem::permissions(manager.file, perms::group_read | perms::others_read,
                                 std::filesystem::perm_options::add);
  }
  for (const Words& command : manager.start) {
    if (!succeeds(command))
      fail(ErrorKind::kUnavailable, "{} is written, but `{}` fails", file, fmt::join(command, " "));
  }
  if (!settings.is_for_launchd && !unit.is_system && !succeeds({"loginctl", "enable-linger"}))
    log::warning("it runs only while you are logged in; see `loginctl enable-linger`");
  return fmt::format("Started {}, from {}.\nFor its log: {}\n", unit.name, file,
                     printable(manager.how_to_read_log));
}

}  // namespace baton::cli
