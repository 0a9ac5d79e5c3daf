#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/capacity.h"
#include "base/types.h"
#include "model/share.h"
#include "stage/device.h"

namespace baton {

/// Speeds are predicted for a conversation of this many tokens.
inline constexpr int kPredictedDepth = 2048;

/// What some layers hold and do.
struct Load {
  /// Weights that every row goes through: their size and their number.
  double dense_bytes = 0;
  double dense_weights = 0;
  /// All the experts, of which a row goes through a few.
  double expert_bytes = 0;
  double expert_weights = 0;
  /// For each token of the KV pool.
  double cell_bytes = 0;
  /// For each cell of the windowed layers' cache, if that is smaller than the pool.
  double window_cell_bytes = 0;
  /// Held but not read in every step: recurrent states, and a draft model.
  double other_bytes = 0;
  /// What one row reads of the caches at `kPredictedDepth`, and its products with them.
  double attention_bytes = 0;
  double attention_products = 0;
  /// The nodes of a step's graph, each of which takes a moment however little it computes.
  double operations = 0;
  /// How often the members of a group add up their partial sums.
  double sums = 0;

  Load& add(const Load& other, double factor = 1);
};

struct WeightCost {
  std::string name;
  /// The place in `ModelCosts::layers` that counts it.
  int layer = 0;
  Load load;
  /// Nothing if every member of a group has all of it.
  std::optional<Axis> axis;
};

struct ModelCosts {
  /// The main layers, and then all that only the head has: the output layer, and the proposers.
  std::vector<Load> layers;
  /// The share of the experts that one row goes through.
  double experts_used = 0;
  double bits_per_weight = 0;
  /// For each main layer, what a row brings across the cut before it.
  std::vector<double> row_bytes;
  /// In RAM on every stage: the program, steps in flight, and weights that belong to no layer.
  double process_bytes = 0;
  /// In RAM on the head: the tokenizer, logits and remembered answers.
  double head_bytes = 0;
  /// The embedding table, which only a head that has the whole model holds beside the output layer.
  /// 0 if the two are one tensor.
  double whole_table_bytes = 0;
  /// What a GPU's copy of that one tensor takes.
  double output_bytes = 0;
  /// All the layers' recurrent state, which every stage holds for a moment before its weights.
  double start_bytes = 0;
  /// A step's working memory, and its growth with the KV pool.
  double compute_bytes = 0;
  double compute_cell_bytes = 0;
  /// The most cells that the windowed layers' cache has.
  int window_cells = 0;
  /// The least working memory on a GPU that has the output layer.
  double output_compute_bytes = 0;
  /// On the head's first GPU if it has one, and else in RAM.
  double projector_bytes = 0;
  /// On a machine's first GPU, and in RAM, if that GPU works with experts in RAM.
  double expert_buffer_bytes = 0;
  /// For `Capacity::overrides`.
  std::vector<WeightCost> weights;
  /// What a row takes on a group's links: in each sum, and as logits.
  double sum_bytes = 0;
  double logit_bytes = 0;
  /// The part of `head_bytes` that holds logits.
  double logits_memory_bytes = 0;
  /// The head runs the model's prediction layer.
  bool predicts = false;

  /// Those of the same model in a quantization whose weights take `factor` times the room.
  ModelCosts requantized(double factor) const;
  /// Those of a member of a group. In the last group, only the one that `leads` is the head.
  ModelCosts shared(const Share& share, bool leads) const;
};

/// How one machine would hold a range of layers.
struct Fit {
  Offload offload;
  double ram_bytes = 0;
  /// For each of the machine's GPUs.
  std::vector<double> bytes_by_gpu;
  /// By how much those exceed what the machine offers.
  double missing_bytes = 0;
  /// The layers' work by where it is done, and the output layer's.
  Load on_cpu;
  Load on_gpu;
  Load output;
  bool output_on_gpu = false;

  double gpu_bytes() const;
};

/// Works out a stage's memory and time.
class CostModel {
 public:
  explicit CostModel(ModelCosts costs);

  const ModelCosts& costs() const { return costs_; }
  int layers() const { return static_cast<int>(costs_.layers.size()) - 1; }

  /// The stage that ends the model is the head. Unless the machine's owner says otherwise, its GPUs
  /// get all but the experts first, and then as many layers' experts as there is room for. They are
  /// filled evenly, unless the first is enough.
  Fit fit(const Capacity& machine, LayerRange range, int context) const;

  /// For a step of `rows` at the start of their sequences, of which `sampled` get logits.
  double step_seconds(const Capacity& machine, const Fit& fit, double rows, double sampled) const;
  /// What decoding those rows at `kPredictedDepth` takes beside the weights' products.
  static double decoding_seconds(const Capacity& machine, const Fit& fit, double rows);

 private:
  /// Each is a running sum: an item has all the layers before it.
  struct Sums {
    /// What goes where its layer does.
    std::vector<Load> loose;
    /// What overrides send elsewhere, by `TensorOverride::gpu`.
    std::map<int, std::vector<Load>> pinned;
  };
  class Trial;

  const Sums& sums_for(const std::vector<TensorOverride>& overrides) const;
  double seconds(const Load& load, Speed speed, double rows) const;

  ModelCosts costs_;
  mutable std::map<std::vector<TensorOverride>, Sums> sums_;
};

}  // namespace baton
