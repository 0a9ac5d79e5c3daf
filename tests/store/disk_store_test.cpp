#include "store/disk_store.h"

#include <fstream>
#include <numeric>

#include "base/sha256.h"
#include "baton/log.h"
#include "support/testing.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

KvPiece piece_of(int layer, std::string bytes) {
  return {layer, 1, std::make_shared<std::string>(std::move(bytes))};
}

class OnDisk : public testing::Test {
 protected:
  OnDisk() { set_log_level(LogLevel::kError); }

  DiskStore& open(std::uint64_t most_bytes = 1 << 30) {
    store_.reset();
    return store_.emplace(DiskStore::Settings{scratch_.path, most_bytes, "model", {}}, [] {});
  }

  fs::path folder() const { return scratch_.path / "v1"; }

  static BlockName name_after(const BlockName::Digest& parent, Token first, int tokens) {
    std::vector<Token> run(tokens);
    std::iota(run.begin(), run.end(), first);
    return BlockName::after(parent, run);
  }

  /// Each is newer than the last, however coarse the file system's clock is.
  BlockName save(const BlockName& name, std::size_t bytes) {
    DiskStore& store = present(store_);
    const std::int64_t number = store.begin_save(name, static_cast<double>(bytes)).value_or(-1);
    store.take({number, {piece_of(3, std::string(bytes / 2, 'b'))}}, 2);
    store.take({number, {piece_of(0, std::string(bytes / 2, 'a'))}}, 2);
    while (store.is_saving()) std::this_thread::yield();
    fs::last_write_time(folder() / file_name(name), time_ += std::chrono::seconds(1));
    return name;
  }

  /// A conversation of full blocks and a tail. Returns their names.
  std::vector<BlockName> converse(Token first, int blocks, std::size_t bytes) {
    std::vector<BlockName> names;
    for (BlockName::Digest parent = root_digest(present(store_), "tenant"); blocks >= 0; --blocks) {
      parent =
          names.emplace_back(save(name_after(parent, first, blocks > 0 ? 64 : 5), bytes)).digest;
    }
    return names;
  }

  /// The pieces' bytes, or nothing if the reading fails.
  static std::optional<std::string> drain(KvReader& reader) {
    std::string all;
    for (KvReader::State state{}; (state = reader.state()) != KvReader::State::kDone;) {
      if (state == KvReader::State::kFailed) return std::nullopt;
      for (const KvLoad& load :
           state == KvReader::State::kReady ? reader.take() : std::vector<KvLoad>()) {
        for (const KvPiece& piece : load.pieces) all += *piece.bytes;
      }
    }
    return all;
  }

  std::uint64_t on_disk() const {
    std::uint64_t bytes = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder()))
      bytes += entry.file_size();
    return bytes;
  }

 private:
  ScratchFolder scratch_;
  std::optional<DiskStore> store_;
  fs::file_time_type time_ = fs::file_time_type::clock::now() - std::chrono::hours(1);
};

TEST_F(OnDisk, Version1OfTheFormatStaysAsItIs) {
  const BlockName name = save(name_after(root_digest(open(), "tenant"), 7, 3), 8);
  const std::string parent = sha256(std::string("modeltenant")).substr(0, 32);
  const std::string tokens("\7\0\0\0\10\0\0\0\11\0\0\0", 12);
  EXPECT_EQ(file_name(name), parent + "-03-" + sha256(parent + tokens).substr(0, 32));
  EXPECT_EQ(sha256(read_bytes(folder() / file_name(name))),
            "ef604a18de8b2086669cabc5780adcdd497aa3b18580ffb20400fbb6a19d08a2");
  EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(folder() / file_name(name)).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(OnDisk, AnyChangedByteAndAnyShorterFileFailsAndIsForgotten) {
  const BlockName name = save(name_after(root_digest(open(), ""), 0, 64), 8);
  const std::string sound = read_bytes(folder() / file_name(name));
  EXPECT_EQ(drain(*open().read({{name}})), "bbbbaaaa");
  EXPECT_EQ(drain(*open().read({{name, {}, {{2, 4}}}})), "aaaa");
  for (std::size_t at = 0; at < sound.size(); ++at) {
    std::string changed = sound;
    changed[at] ^= 2;
    for (const std::string& bytes : {changed, sound.substr(0, at)}) {
      std::ofstream(folder() / file_name(name)) << bytes;
      DiskStore& store = open();
      ASSERT_TRUE(store.has(name));
      ASSERT_EQ(drain(*store.read({{name}})), std::nullopt) << at;
      ASSERT_FALSE(store.has(name) || fs::exists(folder() / file_name(name)));
    }
  }
}

TEST_F(OnDisk, ABlockUnderAnothersNameIsDamaged) {
  const BlockName name = save(name_after(root_digest(open(), "one"), 0, 64), 8);
  const BlockName other = name_after(root_digest(open(), "two"), 0, 64);
  fs::copy_file(folder() / file_name(name), folder() / file_name(other));
  EXPECT_EQ(drain(*open().read({{other}})), std::nullopt);
}

TEST_F(OnDisk, AReaderWaitsForASaveAndFailsIfThatIsAbandoned) {
  DiskStore& store = open();
  for (const bool is_abandoned : {true, false}) {
    const BlockName name = name_after(root_digest(store, ""), 0, 64);
    const std::int64_t number = store.begin_save(name, 2).value_or(-1);
    store.take({number, {piece_of(0, "a")}}, 2);
    const std::unique_ptr<KvReader> reader = store.read({{name}});
    if (is_abandoned) store.abandon_saves();
    store.take({number, {piece_of(1, "b")}}, 2);
    EXPECT_EQ(drain(*reader), is_abandoned ? std::nullopt : std::optional("ab"));
    EXPECT_EQ(store.has(name), !is_abandoned);
    EXPECT_EQ(store.losses(), 1);
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder()), {}), 1);
}

TEST_F(OnDisk, TheConversationUsedLongestAgoGoesFirstAndFromItsEnd) {
  constexpr std::size_t kBlock = 100'000;
  DiskStore& store = open(40 * kBlock);
  const std::vector<BlockName> used_again = converse(1, 9, kBlock);
  const std::vector<BlockName> oldest = converse(2, 19, kBlock);
  ASSERT_TRUE(drain(*store.read({{used_again.back()}})));
  const std::vector<BlockName> newest = converse(3, 14, kBlock);
  const auto is_held = [&](const BlockName& name) { return store.has(name); };
  EXPECT_THAT(used_again, testing::Each(testing::Truly(is_held)));
  EXPECT_THAT(newest, testing::Each(testing::Truly(is_held)));
  EXPECT_TRUE(std::ranges::is_partitioned(oldest, is_held));
  EXPECT_TRUE(is_held(oldest[5]) && !is_held(oldest[15]));
  EXPECT_LE(on_disk(), 40 * kBlock);
}

TEST_F(OnDisk, AnOldConversationsEndOutlivesANewOnesInteriorTails) {
  constexpr std::size_t kState = 1'000'000;
  DiskStore& store = open(12 * kState);
  const BlockName old_end = save(name_after(converse(1, 3, 100)[2].digest, 1, 9), kState);
  const std::vector<BlockName> blocks = converse(2, 30, 100);
  std::vector<BlockName> tails;
  tails.reserve(blocks.size());
  for (const BlockName& block : blocks)
    tails.push_back(save(name_after(block.parent, 2, 9), kState));
  EXPECT_TRUE(store.has(old_end));
  EXPECT_FALSE(store.has(tails[0]));
  EXPECT_TRUE(store.has(tails[28]));
  EXPECT_LE(on_disk(), 12 * kState);
}

TEST_F(OnDisk, OpeningClearsWhatDeadProcessesLeftAndNothingElse) {
  open();
  const File live = File::create_private(folder() / "live.part");
  live.lock();
  for (const char* name : {"dead.part", "notes.txt"}) std::ofstream(folder() / name) << "x";
  open(1);
  EXPECT_FALSE(fs::exists(folder() / "dead.part"));
  EXPECT_TRUE(fs::exists(live.path()) && fs::exists(folder() / "notes.txt"));
}

}  // namespace
}  // namespace baton
