#pragma once

#include <string>
#include <variant>
#include <vector>

#include "baton/join.h"
#include "baton/options.h"
#include "baton/server.h"
#include "baton/worker.h"
#include "cli/load_generator.h"
#include "cli/terminal_chat.h"

namespace baton::cli {

inline constexpr std::chrono::milliseconds kDrainTimeout = std::chrono::seconds(30);

/// One of several models.
struct ModelSettings {
  std::string name;
  EngineOptions engine;
  RouteOptions routes;
};

struct ServeSettings {
  /// Absent: `serve` waits for ever, and `plan` as long as the engine would.
  std::optional<std::chrono::milliseconds> worker_wait;
  std::chrono::milliseconds drain_timeout = kDrainTimeout;
  EngineOptions engine;
  ServerOptions server;
  /// llama-server's cap on a step, which is applied to `engine`. 0: none.
  int batch_tokens = 0;
  /// So are these: the file to take from a repository, and whether every adapter's scale is 0.
  std::string hub_file;
  bool starts_without_adapters = false;
  /// Where workers may join. Empty: nowhere.
  std::string cluster_listen;
  int local_workers = 0;
  /// The size of the layer cache that they share.
  std::uint64_t local_cache_bytes = WorkerOptions().cache_bytes;

  /// See `ModelPoolOptions`.
  bool serves_several = false;
  std::vector<ModelSettings> models;
  std::filesystem::path models_folder;
  std::optional<bool> finds_models;
  int most_loaded = ModelPoolOptions().most_loaded;
  std::optional<std::chrono::milliseconds> idle_time;
};

struct CatalogSettings {
  enum class Action { kList, kShow, kRemove };

  Action action = Action::kList;
  std::string name;
  ServeSettings serve;
  bool as_json = false;
};

struct RunningSettings {
  std::string url = TerminalChatSettings().url;
  std::string api_key;
  bool as_json = false;
};

struct PlanSettings {
  ServeSettings serve;
  /// Which model, if there are several.
  std::string name;
  bool as_json = false;
};

struct VerifySettings {
  ModelOptions model;
  /// Empty: the legal cut nearest to the middle.
  std::vector<int> split;
  /// As in `EngineOptions`.
  std::vector<std::vector<double>> groups;
  int tokens = 48;
  int threads = 0;
  bool restores = false;
};

struct KeySettings {
  std::filesystem::path file;
};

struct InviteSettings {
  /// Empty: that of `--cluster-listen`.
  std::string head;
  std::chrono::milliseconds lifetime = kTokenLifetime;
  ServeSettings serve;
};

struct WorkerSettings {
  std::chrono::milliseconds drain_timeout = kDrainTimeout;
  WorkerOptions worker;
  /// Started by `--local-workers`: it prints its address, and ends when its standard input does.
  bool is_child = false;
};

struct DoctorSettings {
  ServeSettings serve;
  bool as_json = false;
};

struct ServiceSettings {
  bool installs = true;
  /// "serve" or "worker", and the words after that.
  std::string role;
  std::vector<std::string> words;
  bool only_prints = false;
  /// Absent: only root's is the system's.
  std::optional<bool> is_system;
#ifdef __APPLE__
  bool is_for_launchd = true;
#else
  bool is_for_launchd = false;
#endif

  // What those words come to.
  std::chrono::milliseconds drain_timeout = kDrainTimeout;
  ServeSettings serve;
  WorkerOptions worker;
  bool has_secret = false;
};

struct PullSettings {
  ModelOptions model;
  bool is_own = false;
};

/// The command line asked only for help, the version or the settings, which has been printed.
struct NothingToDo {};

using Command =
    std::variant<NothingToDo, ServeSettings, WorkerSettings, KeySettings, PlanSettings,
                 VerifySettings, PullSettings, TerminalChatSettings, LoadSettings, CatalogSettings,
                 RunningSettings, InviteSettings, DoctorSettings, ServiceSettings>;

/// Reads the flags, the BATON_* variables and the settings file. Throws `kInvalidArgument` for a
/// mistake.
Command parse_command_line(int count, const char* const* arguments);

}  // namespace baton::cli
