// The store's index and its writing. disk_reader.cpp has the reading.

#include "store/disk_store.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// Each has a file open.
constexpr std::size_t kMostSaves = 64;
constexpr std::uint64_t kMostFiles = 1 << 16;
/// The disk keeps a tenth of its size free, or this much if that is less.
constexpr std::uint64_t kMostSpared = std::uint64_t{10} << 30;
/// A trim frees this share of the store. It also finds what other processes have written, and so
/// comes whenever as much has been written here.
constexpr std::uint64_t kTrimsPerFilling = 16;
constexpr std::chrono::seconds kPauseAfterFailure{10};
/// More than a file's records take.
constexpr std::uint64_t kRecordBytes = 64 << 10;

}  // namespace

DiskStore::DiskStore(Settings settings, std::function<void()> on_news)
    : settings_(std::move(settings)),
      folder_(settings_.folder / "v1"),
      on_news_(std::move(on_news)) {
  try {
    make_block_folder(folder_);
    BlockInventory found = trim_block_folder(folder_, settings_.most_bytes, least_bytes());
    names_ = std::move(found.names);
    bytes_ = found.bytes;
  } catch (const std::exception& error) {
    log::warning("the KV store cannot be opened: {}", error.what());
    last_problem_ = error.what();
  }
  if (const double least = settings_.shape.bytes(0, kBlockTokens, true);
      least > static_cast<double>(settings_.most_bytes)) {
    log::warning("--kv-store is too small for even a short conversation, which takes {}",
                 format_bytes(static_cast<std::uint64_t>(least)));
  }
  writer_ = std::jthread([this] {
    while (const std::optional<Write> order = writes_.pop()) {
      if (order->then == Write::Then::kStop) return;
      write(*order);
    }
  });
  reader_ = std::jthread([this] {
    while (const auto reading = readings_.pop()) read_ahead(*reading);
  });
}

DiskStore::~DiskStore() {
  readings_.close();
  writes_.push({.then = Write::Then::kStop});
}

std::uint64_t DiskStore::least_bytes() const {
  return std::clamp<std::uint64_t>(settings_.most_bytes / kMostFiles, 4 << 10, 256 << 10);
}

bool DiskStore::has(const BlockName& name) const {
  const std::scoped_lock lock(mutex_);
  return names_.contains(name);
}

/// Under the lock.
bool DiskStore::is_being_saved(const BlockName& name) const {
  return std::ranges::any_of(saves_, [&](const auto& save) { return save.second.name == name; });
}

bool DiskStore::has_written(const BlockName& name) const {
  const std::scoped_lock lock(mutex_);
  return names_.contains(name) && !is_being_saved(name);
}

double DiskStore::owed_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::uint64_t owed = 0;
  for (const auto& [number, save] : saves_) owed += save.expected_bytes;
  return static_cast<double>(owed);
}

std::vector<int> DiskStore::tails_after(const BlockName::Digest& parent) const {
  const std::scoped_lock lock(mutex_);
  std::vector<int> lengths;
  for (auto next = names_.lower_bound({parent});
       next != names_.end() && next->parent == parent && next->is_tail();
       next = names_.lower_bound({parent, next->tokens + 1})) {
    lengths.push_back(next->tokens);
  }
  return lengths;
}

std::optional<std::int64_t> DiskStore::begin_save(const BlockName& name, double bytes) {
  if (owed_bytes() >= KvSaved::kCreditBytes) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  if (saves_.size() >= kMostSaves || Clock::now() < paused_until_) return std::nullopt;
  names_.insert(name);
  saves_[next_save_] = {name, static_cast<std::uint64_t>(bytes)};
  return next_save_++;
}

bool DiskStore::is_saving() const {
  const std::scoped_lock lock(mutex_);
  return !saves_.empty();
}

void DiskStore::abandon_saves() {
  const std::scoped_lock lock(mutex_);
  for (auto& [number, save] : saves_) {
    if (std::exchange(save.is_closed, true)) continue;
    names_.erase(save.name);
    ++losses_;
    writes_.push(Write{number, {}, Write::Then::kDiscard});
  }
}

void DiskStore::take(KvSaved part, int stages) {
  const std::scoped_lock lock(mutex_);
  const auto found = saves_.find(part.save);
  if (found == saves_.end() || found->second.is_closed) return;
  Save& save = found->second;
  save.received_bytes += size_of(part.pieces);
  save.stages_done += part.is_last ? 1 : 0;
  // A compressed cache's cell may stand for more tokens than a block has.
  const bool is_sound =
      !part.has_failed && save.received_bytes <= (2 * save.expected_bytes) + (1 << 20);
  save.is_closed = !is_sound || save.stages_done == stages;
  if (!is_sound) {
    log::write(log::Level::kDebug, "a stage could not save a block");
    names_.erase(save.name);
    writes_.push(Write{part.save, {}, Write::Then::kDiscard});
    return;
  }
  writes_.push(Write{part.save, std::move(part.pieces),
                     save.is_closed ? Write::Then::kFinish : Write::Then::kWait});
}

/// Judged by one file, since someone who erases the store removes them all.
bool DiskStore::has_been_emptied() const {
  std::unique_lock lock(mutex_);
  const auto written =
      std::ranges::find_if(names_, [&](const BlockName& name) { return !is_being_saved(name); });
  if (written == names_.end()) return false;
  const fs::path path = folder_ / file_name(*written);
  lock.unlock();
  return !fs::exists(path);
}

/// Counts `bytes` more as taken, or throws.
void DiskStore::make_room(std::uint64_t bytes) {
  make_block_folder(folder_);
  const bool was_erased = has_been_emptied();
  const fs::space_info disk = fs::space(folder_);
  const std::uint64_t spared = std::min<std::uint64_t>(disk.capacity / 10, kMostSpared);
  const std::uint64_t usable = bytes_ + disk.available;
  const std::uint64_t limit = std::min(settings_.most_bytes, usable - std::min(usable, spared));
  bytes_since_trim_ += bytes;
  if (was_erased || bytes_ + bytes > limit || bytes_since_trim_ > limit / kTrimsPerFilling) {
    std::unique_lock lock(mutex_);
    // The files that are open will grow, and this one is about to be made.
    std::uint64_t needed = bytes;
    for (const auto& [number, save] : saves_)
      needed += writers_.contains(number) ? save.expected_bytes + kRecordBytes : 0;
    lock.unlock();
    const std::uint64_t kept = limit - (limit / kTrimsPerFilling);
    BlockInventory found = trim_block_folder(folder_, kept - std::min(kept, needed), least_bytes());
    bytes_ = found.bytes + needed - bytes;
    bytes_since_trim_ = 0;
    lock.lock();
    for (const auto& [number, save] : saves_) {
      if (names_.contains(save.name)) found.names.insert(save.name);
    }
    names_.swap(found.names);
    if (was_erased) ++losses_;
  }
  if (bytes_ + bytes > limit) {
    fail(ErrorKind::kUnavailable, "there is no room in {}, whose disk keeps {} free",
         folder_.string(), format_bytes(spared));
  }
  bytes_ += bytes;
}

void DiskStore::write(const Write& order) {
  if (std::error_code gone; order.then == Write::Then::kTouch) {
    fs::last_write_time(folder_ / file_name(order.touched), fs::file_time_type::clock::now(), gone);
    return;
  }
  std::unique_lock lock(mutex_);
  const auto found = saves_.find(order.save);
  if (found == saves_.end()) return;
  const Save save = found->second;
  lock.unlock();
  if (order.then == Write::Then::kDiscard) return end_save(order.save, false);
  try {
    const std::uint64_t reserved = std::max(save.expected_bytes + kRecordBytes, least_bytes());
    if (!writers_.contains(order.save)) make_room(reserved);
    BlockWriter& writer = writers_.try_emplace(order.save, folder_, save.name).first->second;
    for (const KvPiece& piece : order.pieces) writer.add(piece);
    if (order.then == Write::Then::kWait) return;
    bytes_ += std::max(writer.finish(), least_bytes());
    bytes_ -= std::min(bytes_.load(), reserved);
    last_problem_.clear();
    end_save(order.save, true);
  } catch (const std::exception& error) {
    if (std::exchange(last_problem_, error.what()).empty())
      log::warning("the KV store is not keeping conversations: {}", error.what());
    lock.lock();
    paused_until_ = Clock::now() + kPauseAfterFailure;
    names_.erase(save.name);
    ++losses_;
    lock.unlock();
    end_save(order.save, false);
  }
}

void DiskStore::end_save(std::int64_t number, bool is_written) {
  writers_.erase(number);
  {
    const std::scoped_lock lock(mutex_);
    if (is_written) names_.insert(saves_.at(number).name);
    saves_.erase(number);
    for (std::shared_ptr<Reading>& reading : std::exchange(parked_, {}))
      readings_.push(std::move(reading));
  }
  on_news_();
}

}  // namespace baton
