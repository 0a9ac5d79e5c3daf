#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace baton::cli {

/// A command that the system is to keep running.
struct ServiceUnit {
  /// Such as "baton-worker".
  std::string name;
  std::vector<std::string> command;
  std::filesystem::path working_folder;
  std::map<std::string, std::string> variables;
  /// How long it may take to stop.
  std::chrono::seconds stop_timeout{};
  /// It is the system's, and not a user's.
  bool is_system = false;

  std::string for_systemd() const;
  /// launchd keeps no log, so it goes to that file.
  std::string for_launchd(const std::filesystem::path& log) const;
};

}  // namespace baton::cli
