#pragma once

// A machine's share of every layer, in a group that divides them. The share is a thin model of its
// own: as wide and as deep as the whole, with some of the heads and of the feed-forward width.
//
// All that is here goes by the names that GGUF files usually have. stage/groups/proof.h shows
// whether that is right for a model.

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/types.h"
#include "model/gguf_header.h"
#include "model/model_file.h"

namespace baton {

inline constexpr int kMostMembers = 8;

/// What can be divided.
enum class Axis {
  kHeads,
  /// Follows `kHeads`. With fewer KV heads than members, some members have the same one.
  kKvHeads,
  /// Of linear attention.
  kStateHeads,
  kWidth,
  kExpertWidth,
  /// The output layer's rows.
  kVocabulary,
};
inline constexpr std::size_t kAxes = 6;

/// The parts [begin, end) of an axis that has `units` equal ones. The default is all of it.
struct Portion {
  std::int64_t begin = 0;
  std::int64_t end = 1;
  std::int64_t units = 1;

  bool is_whole() const { return end - begin == units; }
  double fraction() const { return static_cast<double>(end - begin) / static_cast<double>(units); }
  /// Its part of something that is `extent` long.
  Extent of(std::int64_t extent) const {
    return {extent * begin / units, extent * (end - begin) / units};
  }
  bool operator==(const Portion&) const = default;
};

struct Share {
  std::array<Portion, kAxes> portions;
  /// It adds the biases that only one member may add.
  bool is_first = true;

  const Portion& operator[](Axis axis) const { return portions.at(raw(axis)); }
  Portion& operator[](Axis axis) { return portions.at(raw(axis)); }
  bool operator==(const Share&) const = default;
};

/// A share for each member, as near to `proportions` as heads and quantized blocks allow. Every
/// member has all of an axis that is `repeated`, or that has too few units.
std::vector<Share> divide_model(const ModelFile& model, std::span<const double> proportions,
                                const std::set<Axis>& repeated = {});

/// The axis that most of the weight lies along. Nothing if it is never divided.
std::optional<Axis> axis_of(const ModelFile& model, const StoredTensor& weight);

/// What a share has of one weight.
struct WeightShare {
  /// Along this dimension it has the runs, one after another. With none, it has the whole weight.
  int dimension = 0;
  std::vector<Extent> runs;
  /// What is computed with it is a partial sum, to which the other members' must be added.
  bool is_partial = false;
  /// Zeros stand in its place.
  bool is_zero = false;
};
WeightShare share_of(const ModelFile& model, const StoredTensor& weight, const Share& share);

/// Changes a header with the model's parameters into that of the share, but for the vocabulary.
void set_thin_parameters(const ModelFile& model, const Share& share, const GgufHeader& header);

}  // namespace baton
