#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "baton/options.h"

namespace baton {

struct WorkerOptions {
  /// Port 0 takes any free port.
  std::string listen = "127.0.0.1:9338";
  ComputeOptions compute;
  /// Where layers wait between arriving and being loaded. Empty: the default cache folder.
  std::filesystem::path cache_dir;
};

/// Lends this machine to one head at a time, from construction until destruction.
class Worker {
 public:
  /// Throws if it cannot listen, or if the address is not a loopback address.
  explicit Worker(const WorkerOptions& options);
  ~Worker();

  /// Where it listens, with the real port.
  const std::string& address() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
