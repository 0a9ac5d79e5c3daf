#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/value.h"

namespace baton::jinja {

/// A variable's name, as a number.
using Symbol = std::size_t;

/// The names that the evaluator binds by itself.
enum : Symbol { kLoopSymbol, kCallerSymbol, kVarargsSymbol, kKwargsSymbol };

struct Expr {
  enum class Kind {
    kLiteral,    ///< `value`.
    kVariable,   ///< `symbol`.
    kCaptured,   ///< The text of the block that a filter is applied to.
    kList,       ///< The operands.
    kTuple,      ///< The operands.
    kDict,       ///< Keys and values in turn.
    kAttribute,  ///< `a.name`, with the name in `value` too.
    kItem,       ///< `a[b]`
    kSlice,      ///< `a[b:c:d]`
    kCall,       ///< `a(arguments)`
    kFilter,     ///< `a | name(arguments)`, or `a is name(arguments)`.
    kNot,        ///< `not a`
    kAnd,        ///< `a and b`
    kOr,         ///< `a or b`
    kBinary,     ///< `a + b`
    kChain,      ///< `a < b < c`
    kChoice,     ///< `a if b else c`
  };

  struct Argument {
    enum class Kind { kPositional, kNamed, kSpreadList, kSpreadDict };

    Kind kind = Kind::kPositional;
    Text name;
    const Expr* value = nullptr;
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  std::vector<const Expr*> operands;
  /// One between each two operands.
  std::vector<BinaryOperator> operators;
  std::vector<Argument> arguments;
  Value value;
  std::string name;
  Symbol symbol = 0;
  /// Null for an unknown filter or test, which fails only if it is reached.
  Builtin filter = nullptr;
  /// Whether some type has a method of that name.
  bool may_be_method = false;
};

struct Statement;
using Block = std::vector<const Statement*>;

struct Statement {
  enum class Kind {
    kOutput,   ///< `{{ value }}`, and plain text.
    kIf,       ///< `branches`, then `otherwise`.
    kFor,      ///< `for target in value if condition`, `body`, `otherwise`.
    kSet,      ///< `set target = value`
    kCapture,  ///< `value` is made from the text of `body`, and goes to `target` or the output.
    kWith,     ///< `body` in a scope of its own, with `bindings`.
    kMacro,    ///< Defines `target`, with `bindings` for parameters.
    kCall,     ///< `value` is called with `body` as its `caller`, with `bindings` for parameters.
    kBreak,
    kContinue,
  };

  struct Branch {
    const Expr* condition = nullptr;
    Block body;
  };

  struct Binding {
    const Expr* target = nullptr;
    /// Null for a parameter without a default.
    const Expr* value = nullptr;
  };

  Kind kind = Kind::kOutput;
  const Expr* target = nullptr;
  const Expr* value = nullptr;
  const Expr* condition = nullptr;
  Block body;
  Block otherwise;
  std::vector<Branch> branches;
  std::vector<Binding> bindings;
  bool recursive = false;
  /// The loop has one variable, no `if` or `else`, and a body that never names `loop`.
  bool is_plain_loop = false;
  /// Whether a macro's body names these, and so takes any further arguments.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

/// A parsed template. It owns its nodes side by side, so that freeing a deep tree does not recurse.
struct Program {
  Block body;
  std::map<std::string, Symbol, std::less<>> symbols;
  std::deque<Expr> expressions;
  std::deque<Statement> statements;
};

}  // namespace baton::jinja
