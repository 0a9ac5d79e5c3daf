#pragma once

#include <memory>
#include <utility>

#include "jinja/ast.h"

namespace baton::jinja {

/// The variables of a template, a macro's call, a block or one pass of a loop. A scope that a macro
/// holds may join a cycle.
struct Scope final : Object {
  explicit Scope(std::shared_ptr<Scope> outer) : parent(std::move(outer)) {}

  std::string_view type_name() const override { return "scope"; }
  void release() override;
  void set(Symbol symbol, Value value);

  std::shared_ptr<Scope> parent;
  Vector<std::pair<Symbol, Value>> variables;
};

using ScopePtr = std::shared_ptr<Scope>;

/// Renders one program once, within the thread's budget and under a `CycleBreaker`.
class Evaluator {
 public:
  /// `globals` has a value for each of the program's symbols.
  explicit Evaluator(Items globals) : globals_(std::move(globals)) {}

  /// Throws `Raised`, or `kInvalidArgument` with the line.
  Text run(const Program& program);

  // For macros and loops, which are values and call back.
  Text call_macro(const Statement& macro, const ScopePtr& closure, const Arguments& arguments);
  Text recurse(const Statement& loop, const ScopePtr& outer, const Value& items, int depth);
  bool passes_filter(const Statement& loop, const ScopePtr& outer, const Value& item);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // In evaluator.cpp.
  Flow execute(const Block& block, const ScopePtr& scope, TextBuilder& out);
  Flow execute(const Statement& statement, const ScopePtr& scope, TextBuilder& out);
  Flow run_loop(const Statement& loop, const ScopePtr& outer, const Value& items, int depth,
                TextBuilder& out);
  Flow run_capture(const Statement& statement, const ScopePtr& scope, TextBuilder& out);
  Flow run_with(const Statement& statement, const ScopePtr& scope, TextBuilder& out);
  void run_call(const Statement& statement, const ScopePtr& scope, TextBuilder& out);
  void assign(const Expr& target, Value value, Scope& scope);

  // In searches.cpp. Each is false, with nothing done, for a loop of another kind.
  bool run_search(const Statement& loop, const ScopePtr& outer, TextBuilder& out);
  bool search_range(const Statement& loop, const Statement& body, const ScopePtr& outer,
                    TextBuilder& out);
  bool search_tail(const Statement& loop, const Statement& body, const ScopePtr& outer,
                   TextBuilder& out);

  // In expressions.cpp.
  Value evaluate(const Expr& expr, const Scope& scope);
  /// The same without a copy for a literal or a variable; anything else is put in `spare`.
  const Value& borrow(const Expr& expr, const Scope& scope, Value& spare);
  bool holds(const Expr& expr, const Scope& scope);
  const Value& look_up(Symbol symbol, const Scope& scope) const;
  Value evaluate_collection(const Expr& expr, const Scope& scope);
  Value evaluate_access(const Expr& expr, const Scope& scope);
  Value evaluate_slice(const Expr& expr, const Scope& scope);
  Value evaluate_binary(const Expr& expr, const Scope& scope);
  Value evaluate_chain(const Expr& expr, const Scope& scope);
  Value evaluate_filter(const Expr& expr, const Scope& scope);
  Value evaluate_call(const Expr& expr, const Scope& scope, const Value* caller = nullptr);
  Arguments evaluate_arguments(const Expr& expr, const Scope& scope);

  /// The items [begin, end) of a list, none of which a loop's search would find.
  struct Searched {
    const Statement* loop = nullptr;
    Value list;
    std::int64_t changes = 0;
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };

  const Items globals_;
  Searched searched_;
  /// Counts the calls of methods that change a list or a dict.
  std::int64_t changes_ = 0;
  /// What `kCaptured` stands for.
  Text captured_;
  int line_ = 1;
};

}  // namespace baton::jinja
