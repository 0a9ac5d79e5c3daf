#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "cluster/worker.h"

namespace baton::cli {

/// A `baton worker` that this process started, on a free loopback port. It watches a socket that
/// only this process holds, so it ends however this process does.
class LocalWorker {
 public:
  /// Returns once the worker listens.
  explicit LocalWorker(const WorkerOptions& options);
  ~LocalWorker() { stop(); }
  LocalWorker(const LocalWorker&) = delete;
  LocalWorker& operator=(const LocalWorker&) = delete;

  const std::string& address() const { return address_; }

 private:
  void stop() const;

  pid_t process_ = -1;
  int socket_ = -1;
  std::string address_;
};

}  // namespace baton::cli
