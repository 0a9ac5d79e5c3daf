#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "base/lru_cache.h"

namespace baton::http {

/// Texts by tenant and id, in memory only. Those used least recently make room. For any thread.
class ResponseStore {
 public:
  /// Empty if there is none.
  std::string find(std::string_view tenant, std::string_view id) {
    const std::scoped_lock lock(mutex_);
    const std::vector<char>& text = texts_.find(key(tenant, id));
    return {text.begin(), text.end()};
  }

  /// An empty text forgets the id.
  void store(std::string_view tenant, std::string_view id, std::string_view text) {
    const std::scoped_lock lock(mutex_);
    texts_.store(key(tenant, id), {text.begin(), text.end()});
  }

 private:
  static std::string key(std::string_view tenant, std::string_view id) {
    return std::to_string(id.size()).append(":").append(id).append(tenant);
  }

  std::mutex mutex_;
  LruCache<char> texts_{std::size_t{64} << 20, 16384};
};

}  // namespace baton::http
