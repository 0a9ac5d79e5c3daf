#include "worker/layer_cache.h"

#include "base/sha256.h"
#include "support/testing.h"
#include "worker/fetched_slice.h"

namespace baton {
namespace {

/// A head with one piece of 1,000 bytes for each letter.
class PieceHead {
 public:
  explicit PieceHead(std::string_view letters) {
    for (const char letter : letters) {
      manifest.pieces.push_back({bytes.size(), 1000, sha256(std::string(1000, letter))});
      bytes.append(1000, letter);
    }
    manifest.size = bytes.size();
  }

  std::string read_through(LayerCache& cache) {
    const auto ask = [&](std::span<const std::uint32_t> numbers) {
      asked_.insert(asked_.end(), numbers.begin(), numbers.end());
    };
    const auto take = [&] {
      if (sent.size() == breaks_after) throw Error(ErrorKind::kUnavailable, "the link broke");
      std::string piece = bytes.substr(manifest.pieces[asked_.at(sent.size())].offset, 1000);
      sent += piece[0];
      return piece;
    };
    asked_.clear();
    sent.clear();
    std::string out(bytes.size(), '?');
    FetchedSlice(manifest, cache, {ask, take}).read(0, out);
    return out;
  }

  /// Returns the letters of the pieces that it had to send.
  std::string start(const ScratchFolder& folder, std::uint64_t limit) {
    LayerCache cache(folder.path, limit, manifest.pieces);
    EXPECT_EQ(read_through(cache), bytes);
    return sent;
  }

  Manifest manifest;
  std::string bytes;
  std::string sent;
  std::size_t breaks_after = 1000;

 private:
  std::vector<std::uint32_t> asked_;
};

constexpr std::uint64_t kRoomForFour = 4500;

TEST(LayerCache, OnlyWhatIsMissingMovesAndTheLeastRecentlyUsedGoes) {
  const ScratchFolder folder;
  EXPECT_EQ(PieceHead("aba").start(folder, kRoomForFour), "ab");
  EXPECT_EQ(PieceHead("bcd").start(folder, kRoomForFour), "cd");
  EXPECT_EQ(PieceHead("a").start(folder, kRoomForFour), "");
  EXPECT_EQ(PieceHead("efg").start(folder, kRoomForFour), "efg");
  EXPECT_EQ(PieceHead("abg").start(folder, kRoomForFour), "b");
}

TEST(LayerCache, ASliceLargerThanTheCacheStillLoadsAndKeepsWhatFits) {
  const ScratchFolder folder;
  EXPECT_EQ(PieceHead("abcdef").start(folder, kRoomForFour), "abcdef");
  EXPECT_EQ(PieceHead("abcdef").start(folder, kRoomForFour), "ef");
  EXPECT_EQ(PieceHead("abcdef").start(folder, 0), "abcdef");
}

TEST(LayerCache, PiecesThatAnotherUserHoldsStay) {
  const ScratchFolder folder;
  PieceHead other("abc");
  LayerCache held(folder.path, kRoomForFour, other.manifest.pieces);
  other.read_through(held);
  EXPECT_EQ(PieceHead("xyz").start(folder, kRoomForFour), "xyz");
  EXPECT_EQ(PieceHead("abcx").start(folder, kRoomForFour), "");
}

TEST(LayerCache, ATransferGoesOnFromWhereItBroke) {
  const ScratchFolder folder;
  PieceHead head("abcd");
  head.breaks_after = 3;
  EXPECT_THAT([&] { head.start(folder, kRoomForFour); },
              fails_with(ErrorKind::kUnavailable, "broke"));
  EXPECT_EQ(PieceHead("abcd").start(folder, kRoomForFour), "d");
}

TEST(LayerCache, APieceThatArrivesChangedIsRefusedAndNotKept) {
  const ScratchFolder folder;
  PieceHead head("ab");
  head.bytes[1500] = '!';
  EXPECT_THAT([&] { head.start(folder, kRoomForFour); },
              fails_with(ErrorKind::kUnavailable, "digest"));
  EXPECT_EQ(PieceHead("ab").start(folder, kRoomForFour), "b");
}

TEST(Manifest, IsRefusedUnlessItsPiecesAreInOrderAndNamedByDigests) {
  const auto changed = [](const std::function<void(Piece&)>& change) {
    return [=] {
      Manifest manifest = PieceHead("abc").manifest;
      change(manifest.pieces[1]);
      manifest.check();
    };
  };
  const auto malformed = fails_with(ErrorKind::kInvalidArgument, "malformed");
  EXPECT_NO_THROW(changed([](Piece& /*piece*/) {})());
  EXPECT_THAT(changed([](Piece& piece) { piece.digest.replace(0, 3, "../"); }), malformed);
  EXPECT_THAT(changed([](Piece& piece) { --piece.offset; }), malformed);
  EXPECT_THAT(changed([](Piece& piece) { piece.bytes = ~std::uint64_t{0}; }), malformed);
}

}  // namespace
}  // namespace baton
