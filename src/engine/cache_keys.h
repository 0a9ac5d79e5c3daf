#pragma once

#include <string>

#include "baton/generation.h"

namespace baton {

/// Digests under which a request's work is cached. They resist forgery, so that one tenant cannot
/// reach another's.
struct CacheKeys {
  explicit CacheKeys(const Request& request);

  /// Of the tenant and the scales of the adapters.
  std::string tenant;
  /// Of the tenant and the prompt.
  std::string prompt;
  /// Of those and every sampling setting; empty unless they decide the tokens. Stops and lengths
  /// are left out, since they only decide where the same tokens end.
  std::string output;
};

}  // namespace baton
