#pragma once

#include <memory>
#include <optional>

#include "schedule/kv_store.h"
#include "stage/cuts/cut.h"
#include "stage/groups/exchange.h"

namespace baton {

class Predictor;

/// A range of a model's layers with their KV cache. For one thread at a time.
class Stage {
 public:
  virtual ~Stage() = default;

  /// Checks the step, applies it and replaces its values, which are what crosses the stage's entry.
  virtual void run(Step& step) = 0;
  /// Throws `kInvalidArgument` for a step that `run` would refuse unseen. For any thread.
  virtual void check(const Step& step) const = 0;
  /// Forgets every sequence.
  virtual void clear() = 0;
  virtual const CutPoints& cuts() const = 0;
  /// Null unless the stage runs a prediction layer, which needs every step's tokens.
  virtual Predictor* predictor() = 0;
  /// The whole model's. Nothing if the stage cannot save and restore its KV, or is not to.
  virtual std::optional<KvShape> kv_shape() const = 0;

  // Only a member of a group does anything in these two.
  /// Takes the links to the other members, for an epoch. For any thread.
  virtual void join(const std::shared_ptr<Exchange>& /*exchange*/) {}
  /// Unless it leads, runs the leader's steps until that ends in `GroupBroken` or another error.
  virtual void follow() {}
};

}  // namespace baton
