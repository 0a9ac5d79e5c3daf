#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "base/channel.h"
#include "schedule/kv_store.h"
#include "store/block_file.h"
#include "store/block_folder.h"

namespace baton {

/// The KV store, as files in one folder. One thread writes and one reads. Whatever goes wrong with
/// the disk is logged, and only leaves the store without a block. For any thread.
class DiskStore final : public KvStore {
 public:
  struct Settings {
    /// The store is in a folder below this, which is named for the version of the format.
    std::filesystem::path folder;
    std::uint64_t most_bytes = 0;
    std::string model;
    KvShape shape;
  };

  /// Finds out what the folder has. `on_news` is called, on any thread, when a reader's state has
  /// changed or a save has ended.
  DiskStore(Settings settings, std::function<void()> on_news);
  /// Writes the saves that are complete first.
  ~DiskStore() override;

  const KvShape& shape() const override { return settings_.shape; }
  std::string_view model() const override { return settings_.model; }
  double capacity() const override { return static_cast<double>(settings_.most_bytes); }
  double bytes_per_second() const override;
  bool has(const BlockName& name) const override;
  std::vector<int> tails_after(const BlockName::Digest& parent) const override;
  bool has_written(const BlockName& name) const override;
  double owed_bytes() const override;
  void touch(const BlockName& name) override {
    writes_.push({.then = Write::Then::kTouch, .touched = name});
  }
  /// The reader must not outlive the store.
  std::unique_ptr<KvReader> read(std::vector<WantedBlock> blocks) override;
  std::optional<std::int64_t> begin_save(const BlockName& name, double bytes) override;
  bool is_saving() const override;
  void abandon_saves() override;
  std::uint64_t losses() const override { return losses_; }

  /// Takes what one of a ring's `stages` has sent. What nobody waits for is dropped.
  void take(KvSaved part, int stages);
  /// What the folder holds, of all models.
  std::uint64_t bytes() const { return bytes_; }

 private:
  class Reader;
  struct Reading;

  struct Save {
    BlockName name;
    /// As the model's shape has it, and as they have come.
    std::uint64_t expected_bytes = 0;
    std::uint64_t received_bytes = 0;
    int stages_done = 0;
    /// Nothing more is taken for it: it is complete, or has been given up.
    bool is_closed = false;
  };

  /// For the writing thread.
  struct Write {
    enum class Then { kWait, kFinish, kDiscard, kTouch, kStop };

    std::int64_t save = 0;
    std::vector<KvPiece> pieces;
    Then then = Then::kWait;
    BlockName touched;
  };

  void write(const Write& order);
  std::uint64_t least_bytes() const;
  bool is_being_saved(const BlockName& name) const;
  bool has_been_emptied() const;
  void make_room(std::uint64_t bytes);
  void end_save(std::int64_t number, bool is_written);
  void read_ahead(const std::shared_ptr<Reading>& reading);
  bool is_readable(const std::shared_ptr<Reading>& reading, const BlockName& name);
  void forget(std::span<const WantedBlock> blocks, const std::exception& error);

  const Settings settings_;
  const std::filesystem::path folder_;
  const std::function<void()> on_news_;
  std::atomic<std::uint64_t> losses_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;

  mutable std::mutex mutex_;
  std::set<BlockName> names_;
  std::map<std::int64_t, Save> saves_;
  std::int64_t next_save_ = 0;
  /// No save begins before this, since the last one failed.
  Clock::time_point paused_until_;
  /// The readings that wait for a save to end.
  std::vector<std::shared_ptr<Reading>> parked_;
  /// They start as if a fast disk had been read, so that one slow block decides nothing.
  double bytes_read_ = 256e6;
  double seconds_reading_ = 0.25;

  // The writing thread's.
  std::map<std::int64_t, BlockWriter> writers_;
  std::uint64_t bytes_since_trim_ = 0;
  std::string last_problem_;

  Channel<Write> writes_;
  Channel<std::shared_ptr<Reading>> readings_;
  std::jthread writer_;
  std::jthread reader_;
};

}  // namespace baton
