// The evaluator's expressions. Each kind has a function of its own, which keeps the frames of a
// deep recursion small.

#include "jinja/evaluator.h"

namespace baton::jinja {

const Value& Evaluator::look_up(Symbol symbol, const Scope& scope) const {
  for (const Scope* at = &scope; at != nullptr; at = at->parent.get()) {
    spend(at->variables.size() / 16 + (at->parent != scope.parent ? 1 : 0));
    for (const auto& [known, value] : at->variables)
      if (known == symbol) return value;
  }
  return globals_[symbol];
}

// A borrowed variable stays put while an expression is evaluated, since only a statement of the
// scope that holds it can assign to it.
const Value& Evaluator::borrow(const Expr& expr, const Scope& scope, Value& spare) {
  if (expr.kind == Expr::Kind::kLiteral) return expr.value;
  if (expr.kind == Expr::Kind::kVariable) return look_up(expr.symbol, scope);
  return spare = evaluate(expr, scope);
}

bool Evaluator::holds(const Expr& expr, const Scope& scope) {
  if (expr.kind != Expr::Kind::kAnd && expr.kind != Expr::Kind::kOr)
    return evaluate(expr, scope).truthy();
  check_depth();
  const bool left = holds(*expr.operands[0], scope);
  return left == (expr.kind == Expr::Kind::kOr) ? left : holds(*expr.operands[1], scope);
}

Value Evaluator::evaluate(const Expr& expr, const Scope& scope) {
  line_ = expr.line;
  check_depth();
  spend(1);
  using enum Expr::Kind;
  switch (expr.kind) {
    case kLiteral:
      return expr.value;
    case kVariable:
      return look_up(expr.symbol, scope);
    case kCaptured:
      return std::exchange(captured_, {});
    case kList:
    case kTuple:
    case kDict:
      return evaluate_collection(expr, scope);
    case kAttribute:
    case kItem:
      return evaluate_access(expr, scope);
    case kSlice:
      return evaluate_slice(expr, scope);
    case kCall:
      return evaluate_call(expr, scope);
    case kFilter:
      return evaluate_filter(expr, scope);
    case kBinary:
      return evaluate_binary(expr, scope);
    case kChain:
      return evaluate_chain(expr, scope);
    case kNot:
      return !holds(*expr.operands[0], scope);
    case kChoice:
      return evaluate(*expr.operands[holds(*expr.operands[1], scope) ? 0 : 2], scope);
    case kAnd:
    case kOr:
      break;
  }
  Value left = evaluate(*expr.operands[0], scope);
  if (left.truthy() == (expr.kind == kOr)) return left;
  return evaluate(*expr.operands[1], scope);
}

[[gnu::noinline]] Value Evaluator::evaluate_collection(const Expr& expr, const Scope& scope) {
  Items items;
  items.reserve(expr.operands.size());
  for (const Expr* operand : expr.operands) items.push_back(evaluate(*operand, scope));
  if (expr.kind == Expr::Kind::kList) return make_list(std::move(items));
  if (expr.kind == Expr::Kind::kTuple) return make_list(std::move(items), Flavor::kTuple);
  auto dict = make<Dict>();
  for (std::size_t i = 0; i < items.size(); i += 2) dict->set(items[i], items[i + 1]);
  return dict;
}

[[gnu::noinline]] Value Evaluator::evaluate_access(const Expr& expr, const Scope& scope) {
  Value spare_owner;
  Value spare_key;
  const Value& owner = borrow(*expr.operands[0], scope, spare_owner);
  Value member = expr.kind == Expr::Kind::kItem
                     ? get_item(owner, borrow(*expr.operands[1], scope, spare_key))
                 : expr.may_be_method ? get_attribute(owner, expr.name)
                                      : get_member(owner, expr.name);
  if (member.is<Undefined>() && !expr.name.empty()) member = Undefined{&expr.name};
  return member;
}

[[gnu::noinline]] Value Evaluator::evaluate_slice(const Expr& expr, const Scope& scope) {
  const Value sequence = evaluate(*expr.operands[0], scope);
  const Value start = evaluate(*expr.operands[1], scope);
  const Value stop = evaluate(*expr.operands[2], scope);
  return get_slice(sequence, start, stop, evaluate(*expr.operands[3], scope));
}

[[gnu::noinline]] Value Evaluator::evaluate_binary(const Expr& expr, const Scope& scope) {
  Value spare_left;
  Value spare_right;
  const Value& left = borrow(*expr.operands[0], scope, spare_left);
  const Value& right = borrow(*expr.operands[1], scope, spare_right);
  line_ = expr.line;
  return expr.operators[0](left, right);
}

[[gnu::noinline]] Value Evaluator::evaluate_chain(const Expr& expr, const Scope& scope) {
  Value left = evaluate(*expr.operands[0], scope);
  for (std::size_t i = 0; i < expr.operators.size(); ++i) {
    Value right = evaluate(*expr.operands[i + 1], scope);
    if (!expr.operators[i](left, right).truthy()) return false;
    left = std::move(right);
  }
  return true;
}

[[gnu::noinline]] Value Evaluator::evaluate_filter(const Expr& expr, const Scope& scope) {
  Value spare;
  const Value& input = borrow(*expr.operands[0], scope, spare);
  const Arguments arguments = evaluate_arguments(expr, scope);
  line_ = expr.line;
  if (expr.filter == nullptr) reject("there is no {}", expr.name);
  return expr.filter(input, arguments);
}

[[gnu::noinline]] Value Evaluator::evaluate_call(const Expr& expr, const Scope& scope,
                                                 const Value* caller) {
  const Expr& callee = *expr.operands[0];
  Value target;
  Builtin method = nullptr;
  bool is_change = false;
  if (callee.kind == Expr::Kind::kAttribute && callee.may_be_method) {
    target = evaluate(*callee.operands[0], scope);
    spend(2);
    method = find_method(target, callee.name);
    if (method == nullptr) {
      method = find_mutator(target, callee.name);
      is_change = method != nullptr;
    }
    if (method == nullptr) target = get_member(target, callee.name);
    if (target.is<Undefined>()) target = Undefined{&callee.name};
  } else {
    target = evaluate(callee, scope);
  }
  Arguments arguments = evaluate_arguments(expr, scope);
  if (is_change) ++changes_;
  if (caller != nullptr) arguments.named.emplace_back(Text("caller"), *caller);
  line_ = expr.line;
  if (method != nullptr) return method(target, arguments);
  if (!target.is<ObjectPtr>()) target.wrong_type("something to call");
  Value result = target.if_object()->call(arguments);
  line_ = expr.line;
  return result;
}

Arguments Evaluator::evaluate_arguments(const Expr& expr, const Scope& scope) {
  Arguments arguments;
  for (const Expr::Argument& argument : expr.arguments) {
    Value value = evaluate(*argument.value, scope);
    using enum Expr::Argument::Kind;
    switch (argument.kind) {
      case kPositional:
        arguments.positional.push_back(std::move(value));
        break;
      case kNamed:
        arguments.named.emplace_back(argument.name, std::move(value));
        break;
      case kSpreadList:
        for (Value& item : items_of(value)) arguments.positional.push_back(std::move(item));
        break;
      case kSpreadDict:
        if (!value.is<DictPtr>()) value.wrong_type("a dict after **");
        for (const auto& [key, item] : value.if_dict()->entries())
          arguments.named.emplace_back(key.text(), item);
        break;
    }
  }
  return arguments;
}

}  // namespace baton::jinja
