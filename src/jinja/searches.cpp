// Templates look for a neighbouring message with a loop over all the others, which sets a flag in a
// namespace since plain Jinja has no `break`. For each message that would be quadratic, so these
// loops skip the passes that can have no effect.

#include <algorithm>

#include "jinja/evaluator.h"

namespace baton::jinja {
namespace {

using ExprKind = Expr::Kind;

/// The block's one statement, if it is of that kind.
const Statement* sole(const Block& block, Statement::Kind kind) {
  return block.size() == 1 && block[0]->kind == kind ? block[0] : nullptr;
}

bool is_variable(const Expr& expr, Symbol symbol) {
  return expr.kind == ExprKind::kVariable && expr.symbol == symbol;
}

/// Whether it is `flags.name`, of another variable than the loop's.
bool is_flag(const Expr& expr, Symbol item) {
  return expr.kind == ExprKind::kAttribute && expr.operands[0]->kind == ExprKind::kVariable &&
         expr.operands[0]->symbol != item;
}

/// Whether it only compares the item and its members with literals.
bool only_compares(const Expr& expr, Symbol item) {
  check_depth();
  const auto compares = [&](const Expr* operand) { return only_compares(*operand, item); };
  switch (expr.kind) {
    case ExprKind::kLiteral:
      return true;
    case ExprKind::kVariable:
      return expr.symbol == item;
    case ExprKind::kAttribute:
      return is_variable(*expr.operands[0], item);
    case ExprKind::kItem:
      return is_variable(*expr.operands[0], item) && expr.operands[1]->kind == ExprKind::kLiteral;
    case ExprKind::kNot:
    case ExprKind::kAnd:
    case ExprKind::kOr:
    case ExprKind::kBinary:
    case ExprKind::kChain:
      return std::ranges::all_of(expr.operands, compares);
    default:
      return false;
  }
}

}  // namespace

bool Evaluator::run_search(const Statement& loop, const ScopePtr& outer, TextBuilder& out) {
  const Statement* const body = sole(loop.body, Statement::Kind::kIf);
  return body != nullptr &&
         (search_range(loop, *body, outer, out) || search_tail(loop, *body, outer, out));
}

/// `for i in range(...)`, whose body is skipped `if flags.done`, or runs only `if not flags.done`.
[[gnu::noinline]] bool Evaluator::search_range(const Statement& loop, const Statement& body,
                                               const ScopePtr& outer, TextBuilder& out) {
  const Expr& call = *loop.value;
  const Expr& guard = *body.branches[0].condition;
  const bool skips_when = body.branches[0].body.empty();
  if (call.kind != ExprKind::kCall || call.operands[0]->kind != ExprKind::kVariable ||
      call.operands[0]->name != "range" ||
      !is_flag(guard.kind == ExprKind::kNot ? *guard.operands[0] : guard, loop.target->symbol) ||
      (!skips_when && (body.branches.size() > 1 || !body.otherwise.empty()))) {
    return false;
  }
  const Value& function = look_up(call.operands[0]->symbol, *outer);
  if (&function != &globals_[call.operands[0]->symbol] || function.if_object() == nullptr)
    return false;

  const auto [start, step, count] = range_of(evaluate_arguments(call, *outer));
  for (Int i = 0; i < count && holds(guard, *outer) != skips_when; ++i) {
    const ScopePtr scope = make<Scope>(outer);
    scope->set(loop.target->symbol, start + (i * step));
    if (execute(loop.body, scope, out) == Flow::kBreak) break;
  }
  return true;
}

/// `for item in list[start:]`, whose body sets a flag to a literal if the item passes a test.
[[gnu::noinline]] bool Evaluator::search_tail(const Statement& loop, const Statement& body,
                                              const ScopePtr& outer, TextBuilder& out) {
  const Expr& slice = *loop.value;
  const Symbol item = loop.target->symbol;
  const Statement* const set = sole(body.branches[0].body, Statement::Kind::kSet);
  const auto is_absent = [](const Expr* bound) {
    return bound->kind == ExprKind::kLiteral && bound->value.is<None>();
  };
  if (slice.kind != ExprKind::kSlice || slice.operands[0]->kind != ExprKind::kVariable ||
      !is_absent(slice.operands[2]) || !is_absent(slice.operands[3]) || body.branches.size() > 1 ||
      !body.otherwise.empty() || set == nullptr || !is_flag(*set->target, item) ||
      set->value->kind != ExprKind::kLiteral || !only_compares(*body.branches[0].condition, item)) {
    return false;
  }
  const Value list = look_up(slice.operands[0]->symbol, *outer);
  if (list.if_list() == nullptr || !list.if_list()->indexable()) return false;

  const Value from = evaluate(*slice.operands[1], *outer);
  const Items& items = list.if_list()->items;
  std::int64_t at = from.is<None>() ? 0 : from.count();
  if (at < 0) at = std::max<std::int64_t>(0, at + std::ssize(items));
  if (searched_.loop != &loop || searched_.list.if_list() != list.if_list() ||
      searched_.changes != changes_ || at < searched_.begin || at > searched_.end) {
    searched_ = {&loop, list, changes_, at, at};
  }
  const ScopePtr scope = make<Scope>(outer);
  for (at = searched_.end; at < std::ssize(items); ++at) {
    scope->set(item, items[at]);
    if (holds(*body.branches[0].condition, *scope)) {
      execute(*set, scope, out);
      break;
    }
    // Only a method can change a dict, so the test's result for one is known from now on.
    if (at == searched_.end && items[at].if_dict() != nullptr) ++searched_.end;
  }
  return true;
}

}  // namespace baton::jinja
