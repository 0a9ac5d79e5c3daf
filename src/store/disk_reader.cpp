// The part of the store that reads blocks ahead of the scheduler.

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "store/disk_store.h"

namespace baton {
namespace {

/// A step's loads: small enough that others' steps do not wait long behind it on a link.
constexpr std::size_t kParcelBytes = 2 << 20;
constexpr std::size_t kParcelsAhead = 4;

}  // namespace

struct DiskStore::Reading {
  // The reading thread's.
  std::vector<WantedBlock> blocks;
  std::size_t next = 0;
  std::optional<BlockReader> file;

  // Guarded by the store's mutex.
  std::deque<std::vector<KvLoad>> parcels;
  /// What follows the parcels.
  KvReader::State end = KvReader::State::kWaiting;
  /// The thread has it, or will. Otherwise it is far enough ahead.
  bool is_queued = true;
};

class DiskStore::Reader final : public KvReader {
 public:
  Reader(DiskStore& store, std::shared_ptr<Reading> reading)
      : store_(store), reading_(std::move(reading)) {}
  ~Reader() override {
    const std::scoped_lock lock(store_.mutex_);
    reading_->end = State::kFailed;
  }

  State state() const override {
    const std::scoped_lock lock(store_.mutex_);
    return reading_->parcels.empty() || reading_->end == State::kFailed ? reading_->end
                                                                        : State::kReady;
  }

  std::vector<KvLoad> take() override {
    const std::scoped_lock lock(store_.mutex_);
    std::vector<KvLoad> parcel = std::move(reading_->parcels.front());
    reading_->parcels.pop_front();
    if (!std::exchange(reading_->is_queued, true)) store_.readings_.push(reading_);
    return parcel;
  }

 private:
  DiskStore& store_;
  const std::shared_ptr<Reading> reading_;
};

std::unique_ptr<KvReader> DiskStore::read(std::vector<WantedBlock> blocks) {
  const auto reading = std::make_shared<Reading>();
  reading->blocks = std::move(blocks);
  readings_.push(reading);
  return std::make_unique<Reader>(*this, reading);
}

double DiskStore::bytes_per_second() const {
  const std::scoped_lock lock(mutex_);
  return bytes_read_ / seconds_reading_;
}

/// False if the reading is over, or must wait for the block to be saved.
bool DiskStore::is_readable(const std::shared_ptr<Reading>& reading, const BlockName& name) {
  const std::scoped_lock lock(mutex_);
  if (reading->end != KvReader::State::kWaiting) return false;
  if (!is_being_saved(name)) return true;
  parked_.push_back(reading);
  return false;
}

/// The first of `blocks` could not be read. The others may be damaged too, and are about to be
/// computed again anyway.
void DiskStore::forget(std::span<const WantedBlock> blocks, const std::exception& error) {
  for (const WantedBlock& block : blocks) {
    if (std::error_code ignored;
        std::filesystem::remove(folder_ / file_name(block.name), ignored) &&
        &block == &blocks.front())
      log::warning("a block of the KV store is computed again: {}", error.what());
    const std::scoped_lock lock(mutex_);
    names_.erase(block.name);
  }
}

/// Reads one parcel, so that readings take turns.
void DiskStore::read_ahead(const std::shared_ptr<Reading>& reading) {
  const Clock::time_point start = Clock::now();
  std::vector<KvLoad> parcel;
  std::size_t bytes = 0;
  bool is_held_up = false;
  KvReader::State end = KvReader::State::kWaiting;
  try {
    while (reading->next < reading->blocks.size() && bytes < kParcelBytes) {
      const WantedBlock& block = reading->blocks[reading->next];
      is_held_up = !reading->file && !is_readable(reading, block.name);
      if (is_held_up) break;
      if (!reading->file) reading->file.emplace(folder_, block.name);
      KvLoad load = block.load;
      while (reading->file && bytes < kParcelBytes) {
        if (std::optional<KvPiece> piece = reading->file->next(block.skipped)) {
          bytes += load.pieces.emplace_back(std::move(*piece)).bytes->size();
        } else {
          reading->file.reset();
          ++reading->next;
        }
      }
      if (!load.pieces.empty()) parcel.push_back(std::move(load));
    }
    if (reading->next == reading->blocks.size()) end = KvReader::State::kDone;
  } catch (const std::exception& error) {
    forget(std::span(reading->blocks).subspan(reading->next), error);
    end = KvReader::State::kFailed;
  }
  if (std::error_code ignored; end == KvReader::State::kDone && !reading->blocks.empty()) {
    std::filesystem::last_write_time(folder_ / file_name(reading->blocks.back().name),
                                     std::filesystem::file_time_type::clock::now(), ignored);
  }
  {
    const std::scoped_lock lock(mutex_);
    bytes_read_ += static_cast<double>(bytes);
    seconds_reading_ += in_seconds(Clock::now() - start);
    if (!parcel.empty()) reading->parcels.push_back(std::move(parcel));
    if (reading->end == KvReader::State::kWaiting) reading->end = end;
    if (reading->end == KvReader::State::kWaiting && !is_held_up) {
      reading->is_queued = reading->parcels.size() < kParcelsAhead;
      if (reading->is_queued) readings_.push(reading);
    }
  }
  on_news_();
}

}  // namespace baton
