#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace baton {

/// The arrays that were stored or found most recently, up to a size and a number.
template <typename Value>
class LruCache {
 public:
  LruCache(std::size_t most_bytes, std::size_t most_entries)
      : most_bytes_(most_bytes), most_entries_(most_entries) {}

  /// Empty if there is none. Valid until the next `store`.
  const std::vector<Value>& find(const std::string& key) {
    static const std::vector<Value> none;
    const auto found = index_.find(key);
    if (found == index_.end()) return none;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void store(const std::string& key, std::vector<Value> values) {
    if (const auto found = index_.find(key); found != index_.end()) erase(found->second);
    index_[key] = entries_.emplace(entries_.begin(), key, std::move(values));
    bytes_ += bytes_of(entries_.front());
    while (bytes_ > most_bytes_ || entries_.size() > most_entries_)
      erase(std::prev(entries_.end()));
  }

 private:
  using Entry = std::pair<std::string, std::vector<Value>>;
  using Place = std::list<Entry>::iterator;

  static std::size_t bytes_of(const Entry& entry) { return entry.second.size() * sizeof(Value); }

  void erase(Place place) {
    bytes_ -= bytes_of(*place);
    index_.erase(place->first);
    entries_.erase(place);
  }

  std::size_t most_bytes_;
  std::size_t most_entries_;
  std::size_t bytes_ = 0;
  /// The most recent first.
  std::list<Entry> entries_;
  std::unordered_map<std::string, Place> index_;
};

}  // namespace baton
