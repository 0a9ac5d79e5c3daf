#pragma once

#include <ggml.h>

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "base/types.h"
#include "schedule/step.h"
#include "stage/cuts/cut.h"

namespace baton {

class AllReduce;
class Dataflow;

/// Confines the whole model's graph to a stage's layers while libllama computes it, and carries
/// tensors in and out at the cuts. It works from libllama's evaluation callback.
///
/// The batch's token ids are row numbers. Reading them back tells which rows a micro-batch holds,
/// since libllama may divide and reorder a batch. An image's rows are one micro-batch.
class Boundary {
 public:
  /// With a `last_state_width`, it also keeps each row's last hidden state. `sums`, unless it is
  /// null, joins the graph to those of the other members of a group.
  Boundary(Cut entry, std::optional<Cut> exit, int last_state_width, AllReduce* sums);

  /// Starts a step, whose values must last until `finish`. The first `skipped` of them are an
  /// image's embeddings, which libllama gets directly. If it `is_warm_up`, any values will do.
  void begin(const Step& step, std::size_t skipped, bool is_warm_up);

  /// Call for each node in order, before it is computed. True if `visit` must see the node after.
  bool wants(ggml_tensor& node);
  /// False once the rest of the graph is not needed.
  bool visit(ggml_tensor& node);

  /// Returns what crosses the exit. Throws unless the graph took all of the step's values.
  std::vector<float> finish();
  std::span<const float> last_states() const { return last_states_; }

 private:
  /// A tensor that crosses a cut, and its share of a row of the step.
  struct Port {
    ggml_tensor* tensor = nullptr;
    Cut::Part part;
    std::size_t offset = 0;
  };

  bool is_by_row(const Cut& cut) const;
  std::vector<Port> ports_at(const Dataflow& flow, std::size_t place, const Cut& cut) const;
  void prepare(ggml_cgraph& graph);
  void start_micro_batch();
  void unpack(const Port& port);
  void pack(const Port& port, std::span<float> rows) const;
  void transfer(ggml_tensor& tensor);

  const Cut entry_;
  const std::optional<Cut> exit_;
  const int last_state_width_;
  AllReduce* const sums_;

  // Of the graph that libllama is using.
  std::vector<Port> entries_;
  std::vector<Port> exits_;
  Port last_state_;
  const ggml_tensor* tokens_ = nullptr;
  const ggml_tensor* first_node_ = nullptr;
  const ggml_tensor* last_node_ = nullptr;

  // Of the step.
  std::span<const float> input_;
  std::vector<float> output_;
  std::vector<float> last_states_;
  std::size_t rows_ = 0;
  std::size_t rows_done_ = 0;
  bool is_media_ = false;
  bool is_warm_up_ = false;

  // Of the micro-batch.
  /// The step's row for each of its rows.
  std::vector<std::int32_t> row_numbers_;
  /// The ports' values. A tensor moves in one copy, since it may be on a GPU.
  std::map<const ggml_tensor*, std::vector<float>> staged_;
};

}  // namespace baton
