#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "baton/options.h"

namespace baton {

struct WorkerOptions {
  /// Port 0 takes any free port.
  std::string listen = "127.0.0.1:9338";
  ComputeOptions compute;
  /// Where layers are kept for the next start. Empty: the default cache folder.
  std::filesystem::path cache_dir;
  /// The most that they may take there.
  std::uint64_t cache_bytes = std::uint64_t{50} << 30;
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
