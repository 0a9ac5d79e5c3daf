#pragma once

#include <ggml.h>

#include <exception>
#include <span>
#include <vector>

#include "stage/cuts/dataflow.h"
#include "stage/groups/division.h"
#include "stage/groups/exchange.h"
#include "stage/groups/read_ahead.h"

namespace baton {

/// The nodes of a member's graph whose values the group must add up. A product with a partial
/// weight is a partial sum, and stays one through whatever is linear, such as weighing and adding
/// experts. It is added up only where something needs the whole.
std::vector<ggml_tensor*> find_sums(const Dataflow& flow, const Division& division);

/// Adds up the members' partial sums while libllama computes a graph, from its evaluation callback.
/// Each member sends its rows to every other at half their size, and all add them in the order of
/// their ranks. So all get the same bits, whatever other rows there are.
class AllReduce {
 public:
  /// `division` must outlive it.
  explicit AllReduce(const Division& division) : division_(division), rows_(division.members()) {}

  const Division& division() const { return division_; }
  /// Null adds nothing, as will do for a warm-up.
  void use(Exchange* exchange) { exchange_ = exchange; }
  /// Marks the sums of a new graph, which has been confined to its stage, as `kSummed`. `nodes`
  /// are in the order in which they run, which the flow's are not.
  void prepare(const Dataflow& flow, std::span<ggml_tensor* const> nodes);
  /// Sends the first `rows` of a sum ahead, while the rest is being computed.
  void offer(const ggml_tensor& node, std::size_t rows) noexcept;
  /// Replaces a marked node's values with the group's.
  void add_up(ggml_tensor& node) noexcept;
  /// The same for its first `rows`, in RAM. Call it with more until it has had them all.
  void add_up_first(const ggml_tensor& node, std::size_t rows) noexcept;
  /// Throws `GroupBroken` if a sum has failed since the last call. The graph has run to its end
  /// regardless, so that libllama can use it again.
  void conclude();
  /// Work for any wait of the member's. It lasts as long as this object.
  Exchange::IdleWork read_ahead();

 private:
  void send_rows(std::span<const float> values, std::size_t width);
  void receive_rows(std::span<float> values, std::size_t width, std::size_t count,
                    const Exchange::IdleWork& idle);
  void end_sum();
  void attempt(const std::function<void()>& work) noexcept;

  const Division& division_;
  Exchange* exchange_ = nullptr;
  std::exception_ptr failure_;
  ReadAhead ahead_;
  /// Each member's rows of the sum in hand, as far as they have been sent or received.
  std::vector<std::string> rows_;
  /// How many of them have been added up.
  std::size_t added_ = 0;
  std::vector<float> staged_;
};

}  // namespace baton
