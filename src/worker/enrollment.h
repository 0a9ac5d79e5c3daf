#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/address.h"
#include "base/capacity.h"
#include "base/cluster_key.h"

namespace baton {

/// What a worker keeps, in its cache folder, of the head that it has joined.
struct Enrollment {
  Address head;
  ClusterKey key;
  /// The random number by which the head knows it.
  std::uint64_t machine = 0;
  /// Of the token that it joined with.
  std::string token_digest;

  /// Nothing if it has joined none. Throws if the record is damaged.
  static std::optional<Enrollment> read(const std::filesystem::path& cache_dir);
  /// The same, but throws if it has joined none.
  static Enrollment require(const std::filesystem::path& cache_dir);
  /// Trades the token for the key, and keeps that in place of any earlier head's. The token that it
  /// has already joined with is not presented again. Throws with the reason, and then changes
  /// nothing.
  static Enrollment obtain(const std::filesystem::path& cache_dir, const std::string& token);
  static void forget(const std::filesystem::path& cache_dir);
  /// A worker holds a lock on this file, since two must not go by one number.
  static std::filesystem::path lock_path(const std::filesystem::path& cache_dir);

  /// Throws `kUnavailable` with the reason.
  LinkTimes time_link_to_head() const;
};

}  // namespace baton
