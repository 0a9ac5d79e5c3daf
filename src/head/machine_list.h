#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/cluster_key.h"

namespace baton {

/// What a head remembers of joining, under one cluster key.
struct MachineList {
  struct Machine {
    /// A random number that the worker has drawn.
    std::uint64_t id = 0;
    std::string name;
    Address address;
  };

  std::vector<Machine> machines;
  std::set<std::uint64_t> removed;
  /// When each expires, in Unix time, by the digest of its id.
  std::map<std::string, std::int64_t> used_tokens;

  static std::filesystem::path path_for(const std::filesystem::path& cache_dir,
                                        const ClusterKey& key);
  /// Empty if there is no such file. Throws if it is damaged.
  static MachineList read(const std::filesystem::path& path);
  /// In one step. Throws if it cannot.
  void write(const std::filesystem::path& path) const;
};

}  // namespace baton
