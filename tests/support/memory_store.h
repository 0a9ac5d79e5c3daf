#pragma once

#include <map>
#include <set>

#include "schedule/kv_store.h"

namespace baton {

/// A KV store whose test says when a save ends, and which blocks are damaged.
class MemoryStore final : public KvStore {
 public:
  const KvShape& shape() const override { return sizes; }
  std::string_view model() const override { return "model"; }
  double capacity() const override { return 1e12; }
  double bytes_per_second() const override { return speed; }
  bool has(const BlockName& name) const override { return blocks.contains(name); }
  bool has_written(const BlockName& name) const override { return has(name) && blocks.at(name); }
  double owed_bytes() const override {
    return sizes.bytes(0, kBlockTokens, false) * static_cast<double>(saves_.size());
  }
  void touch(const BlockName& /*name*/) override {}
  bool is_saving() const override { return !saves_.empty(); }
  std::uint64_t losses() const override { return losses_; }

  std::vector<int> tails_after(const BlockName::Digest& parent) const override {
    std::vector<int> lengths;
    for (const auto& [name, pieces] : blocks) {
      if (name.parent == parent && name.is_tail()) lengths.push_back(name.tokens);
    }
    return lengths;
  }

  std::optional<std::int64_t> begin_save(const BlockName& name, double /*bytes*/) override {
    if (saves_.size() >= most_saves) return std::nullopt;
    blocks[name];
    saves_[next_save_] = name;
    return next_save_++;
  }

  void finish_save(std::int64_t number, std::vector<KvPiece> pieces) {
    if (auto save = saves_.extract(number)) blocks[save.mapped()] = std::move(pieces);
  }

  void abandon_saves() override {
    for (const auto& [number, name] : std::exchange(saves_, {})) blocks.erase(name);
    ++losses_;
  }

  std::unique_ptr<KvReader> read(std::vector<WantedBlock> wanted) override {
    return std::make_unique<Reader>(*this, std::move(wanted));
  }

  KvShape sizes{.token_bytes = 1};
  double speed = 1e12;
  std::size_t most_saves = 1000;
  /// A block has nothing while it is being saved, and no pieces once it is damaged.
  std::map<BlockName, std::optional<std::vector<KvPiece>>> blocks;

 private:
  class Reader final : public KvReader {
   public:
    Reader(MemoryStore& store, std::vector<WantedBlock> wanted)
        : store_(store), wanted_(std::move(wanted)) {}

    State state() const override {
      if (next_ == wanted_.size()) return State::kDone;
      const auto block = store_.blocks.find(wanted_[next_].name);
      if (block == store_.blocks.end()) return State::kFailed;
      const std::optional<std::vector<KvPiece>>& pieces = block->second;
      if (!pieces) return State::kWaiting;
      if (!pieces->empty()) return State::kReady;
      store_.blocks.erase(block);
      return State::kFailed;
    }

    std::vector<KvLoad> take() override {
      auto [name, load, skipped] = wanted_[next_++];
      load.pieces = present(store_.blocks.at(name));
      for (const LayerRange& layers : skipped)
        std::erase_if(load.pieces, [&](const KvPiece& one) { return layers.contains(one.layer); });
      return {load};
    }

   private:
    MemoryStore& store_;
    std::vector<WantedBlock> wanted_;
    std::size_t next_ = 0;
  };

  std::map<std::int64_t, BlockName> saves_;
  std::int64_t next_save_ = 0;
  std::uint64_t losses_ = 0;
};

}  // namespace baton
