#include "model/slice.h"

#include "support/testing.h"

namespace baton {
namespace {

TEST(Slice, ReadsTheSameBytesInAnyPieces) {
  const ModelFile model(zoo_model("qwen2"));
  const Slice slice(model, {3, 5}, 16);
  std::string whole(slice.size(), 'x');
  slice.read(0, whole);
  Dice dice(1);
  for (int i = 0; i < 300; ++i) {
    const int size = static_cast<int>(whole.size());
    const int offset = dice.between(0, dice.one_in(2) ? 20000 : size);
    std::string piece(dice.between(0, std::min(size - offset, 300000)), 'y');
    slice.read(offset, piece);
    ASSERT_TRUE(piece == whole.substr(offset, piece.size())) << offset << " + " << piece.size();
  }
}

TEST(Slice, HoldsOnlyItsLayersAndTheLastOneVocabulary) {
  const ModelFile model(zoo_model("llama"));
  std::uint64_t layer = 0;
  for (const StoredTensor& tensor : model.tensors())
    layer += tensor.layer() == 0 ? tensor.bytes() : 0;
  const std::uint64_t vocabulary = model.embedding().bytes();
  EXPECT_LT(Slice(model, {0, 3}, 16).size() - (3 * layer), vocabulary / 10);
  EXPECT_LT(Slice(model, {10, 12}, 16).size() - (2 * layer) - vocabulary, vocabulary / 10);
}

TEST(Slice, LeavesOutTheTablesThatTokensAreLookedUpIn) {
  const ModelFile model(zoo_model("gemma4"));
  const std::uint64_t table = model.find_tensor(kPerLayerTable)->bytes();
  EXPECT_LT(Slice(model, 16).size(), model.weight_bytes() - (table * 9 / 10));
}

}  // namespace
}  // namespace baton
