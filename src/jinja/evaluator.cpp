#include "jinja/evaluator.h"

#include <algorithm>

#include "base/text.h"
#include "jinja/loop.h"
#include "jinja/print.h"
#include "jinja/raised.h"

namespace baton::jinja {
namespace {

class Macro final : public Object {
 public:
  Macro(Evaluator& evaluator, const Statement& definition, ScopePtr closure)
      : evaluator_(evaluator), definition_(definition), closure_(std::move(closure)) {}

  std::string_view type_name() const override { return "Macro"; }
  bool callable() const override { return true; }

  Value attribute(std::string_view name) override {
    if (name != "name" || definition_.target == nullptr) return {};
    return Text(definition_.target->name);
  }

  Value call(const Arguments& arguments) override {
    return evaluator_.call_macro(definition_, closure_, arguments);
  }

 private:
  Evaluator& evaluator_;
  const Statement& definition_;
  ScopePtr closure_;
};

/// Binds `caller`, `varargs` and `kwargs`, and refuses what the macro has no use for.
void bind_extra_arguments(const Statement& macro, const Arguments& arguments, Scope& scope) {
  const std::size_t count = macro.bindings.size();
  const std::size_t given = arguments.positional.size();
  if (macro.takes_varargs) {
    scope.set(kVarargsSymbol, make_list(arguments.after(count).positional, Flavor::kTuple));
  } else if (given > count) {
    reject("the macro takes {} arguments, not {}", count, given);
  }
  const DictPtr kwargs = macro.takes_kwargs ? make<Dict>() : nullptr;
  if (kwargs) scope.set(kKwargsSymbol, kwargs);
  for (const auto& [name, value] : arguments.named) {
    spend(count);
    const std::string_view wanted = name.view();
    if (std::any_of(macro.bindings.begin() + std::min(given, count), macro.bindings.end(),
                    [&](const Statement::Binding& it) { return it.target->name == wanted; }))
      continue;
    if (wanted == "caller") {
      scope.set(kCallerSymbol, value);
    } else if (kwargs) {
      kwargs->set(name, value);
    } else {
      reject("the macro takes no argument '{}'", printable(wanted.substr(0, 40)));
    }
  }
}

}  // namespace

void Scope::release() {
  variables.clear();
  parent.reset();
}

void Scope::set(Symbol symbol, Value value) {
  spend(1 + variables.size() / 16);
  for (auto& [known, old] : variables) {
    if (known != symbol) continue;
    old = std::move(value);
    return;
  }
  if (variables.empty()) variables.reserve(4);
  variables.emplace_back(symbol, std::move(value));
}

Text Evaluator::run(const Program& program) {
  try {
    TextBuilder out;
    execute(program.body, make<Scope>(nullptr), out);
    return out.take();
  } catch (const Raised&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidArgument) throw;
    reject("the chat template failed at line {}: {}", line_, error.what());
  }
}

Evaluator::Flow Evaluator::execute(const Block& block, const ScopePtr& scope, TextBuilder& out) {
  check_depth();
  for (const Statement* statement : block)
    if (const Flow flow = execute(*statement, scope, out); flow != Flow::kNext) return flow;
  return Flow::kNext;
}

Evaluator::Flow Evaluator::execute(const Statement& statement, const ScopePtr& scope,
                                   TextBuilder& out) {
  spend(1);
  using enum Statement::Kind;
  switch (statement.kind) {
    case kOutput:
      out.add(to_text(evaluate(*statement.value, *scope)));
      break;
    case kIf:
      for (const Statement::Branch& branch : statement.branches)
        if (holds(*branch.condition, *scope)) return execute(branch.body, scope, out);
      return execute(statement.otherwise, scope, out);
    case kFor:
      if (statement.is_plain_loop && run_search(statement, scope, out)) break;
      return run_loop(statement, scope, evaluate(*statement.value, *scope), 0, out);
    case kSet:
      assign(*statement.target, evaluate(*statement.value, *scope), *scope);
      break;
    case kCapture:
      return run_capture(statement, scope, out);
    case kWith:
      return run_with(statement, scope, out);
    case kMacro:
      scope->may_join_cycle();
      scope->set(statement.target->symbol, make<Macro>(*this, statement, scope));
      break;
    case kCall:
      run_call(statement, scope, out);
      break;
    case kBreak:
      return Flow::kBreak;
    case kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

[[gnu::noinline]] Evaluator::Flow Evaluator::run_loop(const Statement& loop, const ScopePtr& outer,
                                                      const Value& items, int depth,
                                                      TextBuilder& out) {
  const auto state = make<LoopState>(*this, loop, outer, iterate(items), depth);
  const auto finish = [](LoopState* ended) { ended->finish(); };
  const std::unique_ptr<LoopState, decltype(finish)> finisher(state.get());
  const Value as_value = state;
  ScopePtr scope;
  // In jinja2, `else` runs unless some pass has reached the end of the body.
  bool completed = false;
  while (const Value* item = state->advance()) {
    // A scope that nothing has captured is used again.
    if (scope.use_count() != 1) scope = make<Scope>(outer);
    scope->variables.clear();
    scope->set(kLoopSymbol, as_value);
    assign(*loop.target, *item, *scope);
    const Flow flow = execute(loop.body, scope, out);
    if (flow == Flow::kBreak) break;
    completed |= flow == Flow::kNext;
  }
  if (completed || loop.otherwise.empty()) return Flow::kNext;
  return execute(loop.otherwise, make<Scope>(outer), out);
}

Text Evaluator::recurse(const Statement& loop, const ScopePtr& outer, const Value& items,
                        int depth) {
  TextBuilder out;
  run_loop(loop, outer, items, depth, out);
  return out.take();
}

bool Evaluator::passes_filter(const Statement& loop, const ScopePtr& outer, const Value& item) {
  const ScopePtr scope = make<Scope>(outer);
  assign(*loop.target, item, *scope);
  return holds(*loop.condition, *scope);
}

[[gnu::noinline]] Evaluator::Flow Evaluator::run_capture(const Statement& statement,
                                                         const ScopePtr& scope, TextBuilder& out) {
  TextBuilder text;
  const ScopePtr inner = make<Scope>(scope);
  if (const Flow flow = execute(statement.body, inner, text); flow != Flow::kNext) return flow;
  captured_ = text.take();
  Value value = evaluate(*statement.value, *inner);
  if (statement.target != nullptr) {
    assign(*statement.target, std::move(value), *scope);
  } else {
    out.add(to_text(value));
  }
  return Flow::kNext;
}

[[gnu::noinline]] Evaluator::Flow Evaluator::run_with(const Statement& statement,
                                                      const ScopePtr& scope, TextBuilder& out) {
  const ScopePtr inner = make<Scope>(scope);
  for (const auto& [target, value] : statement.bindings)
    assign(*target, evaluate(*value, *scope), *inner);
  return execute(statement.body, inner, out);
}

[[gnu::noinline]] void Evaluator::run_call(const Statement& statement, const ScopePtr& scope,
                                           TextBuilder& out) {
  scope->may_join_cycle();
  const Value caller = make<Macro>(*this, statement, scope);
  out.add(to_text(evaluate_call(*statement.value, *scope, &caller)));
}

Text Evaluator::call_macro(const Statement& macro, const ScopePtr& closure,
                           const Arguments& arguments) {
  const ScopePtr scope = make<Scope>(closure);
  bind_extra_arguments(macro, arguments, *scope);
  for (std::size_t i = 0; i < macro.bindings.size(); ++i) {
    const auto& [parameter, fallback] = macro.bindings[i];
    const Value* given = arguments.find(i, parameter->name);
    scope->set(parameter->symbol, given != nullptr      ? *given
                                  : fallback != nullptr ? evaluate(*fallback, *scope)
                                                        : Undefined{&parameter->name});
  }
  TextBuilder out;
  execute(macro.body, scope, out);
  return out.take();
}

void Evaluator::assign(const Expr& target, Value value, Scope& scope) {
  if (target.kind == Expr::Kind::kVariable) {
    scope.set(target.symbol, std::move(value));
  } else if (target.kind == Expr::Kind::kTuple) {
    check_depth();
    Items parts = unpack(value, target.operands.size());
    for (std::size_t i = 0; i < parts.size(); ++i)
      assign(*target.operands[i], std::move(parts[i]), scope);
  } else {
    const Value& owner = look_up(target.operands[0]->symbol, scope);
    const auto* space = dynamic_cast<const Namespace*>(owner.if_object());
    if (space == nullptr) owner.wrong_type("a namespace to assign to");
    if (value.may_hold_values()) space->members->may_join_cycle();
    space->members->set(target.value, std::move(value));
  }
}

}  // namespace baton::jinja
