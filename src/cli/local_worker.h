#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "baton/worker.h"

namespace baton::cli {

/// A `baton worker` that this process started, on a free loopback port. It watches a socket that
/// only this process holds, so it ends however this process does.
class LocalWorker {
 public:
  /// Returns once the worker listens.
  explicit LocalWorker(const WorkerOptions& options);
  ~LocalWorker();
  LocalWorker(const LocalWorker&) = delete;
  LocalWorker& operator=(const LocalWorker&) = delete;

  const std::string& address() const { return address_; }

 private:
  /// Returns the address that it listens on.
  std::string start(std::vector<std::string> command, const std::string& listen);
  /// Starts it again, at the same address, whenever it has died.
  void keep(const std::vector<std::string>& command, const std::stop_token& stopped);
  void stop();

  pid_t process_ = -1;
  int socket_ = -1;
  std::string address_;
  std::jthread keeper_;
};

}  // namespace baton::cli
