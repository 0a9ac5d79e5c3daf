#pragma once

// What one model takes in the layer caches, here and on workers.

#include <filesystem>
#include <span>
#include <string>

#include "base/address.h"
#include "rpc/dialer.h"

namespace baton {

/// The bytes that the pieces with those digests take in this machine's layer cache, or took if it
/// `removes` them.
std::uint64_t take_stock(const std::filesystem::path& cache_dir,
                         std::span<const std::string> digests, bool removes);

/// The same on a worker, whose address is numeric. Throws `kUnavailable` if it does not answer.
std::uint64_t take_stock(const Address& worker, const Dialer& dialer,
                         std::span<const std::string> digests, bool removes);

}  // namespace baton
