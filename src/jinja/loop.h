#pragma once

#include <cstddef>
#include <optional>

#include "jinja/evaluator.h"

namespace baton::jinja {

/// The `loop` variable. As in jinja2, the loop's `if` is asked about an item only when that item is
/// needed, so it sees what the body has done to a namespace.
class LoopState final : public Object {
 public:
  LoopState(Evaluator& evaluator, const Statement& loop, ScopePtr outer, ListPtr source, int depth);

  /// The next item, valid until anything is evaluated; or null at the end.
  const Value* advance() { return item(passes_++); }

  /// Lets go of the outer scope, which may by now hold this.
  void finish() { outer_.reset(); }

  std::string_view type_name() const override { return "LoopContext"; }
  Value attribute(std::string_view name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  void release() override { last_changed_ = {}; }
  const Value* item(std::size_t index);
  std::int64_t length();

  static Value cycle(const Value& self, const Arguments& arguments);
  static Value changed(const Value& self, const Arguments& arguments);

  Evaluator& evaluator_;
  const Statement& loop_;
  /// Null once the loop has finished.
  ScopePtr outer_;
  ListPtr source_;
  int depth_;
  /// How many have begun.
  std::size_t passes_ = 0;
  /// Of the first `examined_` items, the places of those that the `if` has accepted.
  Vector<std::size_t> accepted_;
  std::size_t examined_ = 0;
  Value last_changed_;
};

}  // namespace baton::jinja
