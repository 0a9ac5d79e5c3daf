#include "jinja/expression_parser.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "jinja/format.h"

namespace baton::jinja {
namespace {

/// How tightly a sign binds, from 1 up; 0 if it is no arithmetic operator.
std::size_t binding_level(const Lexeme& lexeme) {
  static const std::map<std::string_view, std::size_t> kLevels = {
      {"+", 1}, {"-", 1}, {"~", 2}, {"*", 3}, {"/", 3}, {"//", 3}, {"%", 3}, {"**", 4}};
  if (lexeme.kind != Lexeme::Kind::kSign) return 0;
  const auto found = kLevels.find(lexeme.text);
  return found != kLevels.end() ? found->second : 0;
}

Value number_literal(const Lexeme& lexeme) {
  if (lexeme.kind == Lexeme::Kind::kFloat) return read_real(lexeme.text).value_or(0);
  const auto integer = read_integer(lexeme.text, 0);
  if (!integer) reject("an integer is malformed or too large");
  return *integer;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes, Program& program, int& line)
    : program_(program), lexemes_(std::move(lexemes)), line_(line) {
  program_.symbols = {{"loop", kLoopSymbol},
                      {"caller", kCallerSymbol},
                      {"varargs", kVarargsSymbol},
                      {"kwargs", kKwargsSymbol}};
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::advance() {
  const Lexeme& lexeme = peek();
  ++next_;
  line_ = lexeme.line;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view text, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::kWord || lexeme.kind == Lexeme::Kind::kSign) &&
         lexeme.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

const Lexeme& ExpressionParser::expect(Lexeme::Kind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return advance();
}

void ExpressionParser::unexpected(std::string_view wanted) {
  const Lexeme& found = advance();
  if (found.kind == Lexeme::Kind::kEnd) reject("expected {}, but the template ends", wanted);
  reject("expected {}, not '{}'", wanted, printable(found.text.substr(0, 40)));
}

Expr* ExpressionParser::node(Expr::Kind kind, std::initializer_list<const Expr*> operands) {
  Expr& expr = program_.expressions.emplace_back();
  expr.kind = kind;
  expr.line = line_;
  expr.operands = operands;
  return &expr;
}

const Expr* ExpressionParser::literal(Value value) {
  Expr* expr = node(Expr::Kind::kLiteral);
  expr->value = std::move(value);
  return expr;
}

const Expr* ExpressionParser::variable() {
  const std::string& name = expect(Lexeme::Kind::kWord, "a name").text;
  Expr* expr = node(Expr::Kind::kVariable);
  expr->name = name;
  expr->symbol = program_.symbols.try_emplace(name, program_.symbols.size()).first->second;
  if (expr->symbol < uses_.size()) ++uses_[expr->symbol];
  return expr;
}

const Expr* ExpressionParser::tuple(const Expr* (ExpressionParser::*element)()) {
  check_depth();
  const Expr* first = (this->*element)();
  if (!sees(",")) return first;
  Expr* all = node(Expr::Kind::kTuple, {first});
  while (accept(",") && peek().kind != Lexeme::Kind::kClose && !sees(")") && !sees("in"))
    all->operands.push_back((this->*element)());
  return all;
}

const Expr* ExpressionParser::target() {
  if (accept("(")) {
    const Expr* inner = targets();
    expect(")");
    return inner;
  }
  const Expr* name = variable();
  return accept(".") ? attribute(name) : name;
}

const Expr* ExpressionParser::expression() {
  check_depth();
  const Expr* value = disjunction();
  while (accept("if")) {
    const Expr* condition = disjunction();
    const Expr* otherwise = accept("else") ? expression() : literal(Undefined{});
    value = node(Expr::Kind::kChoice, {value, condition, otherwise});
  }
  return value;
}

const Expr* ExpressionParser::disjunction() {
  const Expr* value = conjunction();
  while (accept("or")) value = node(Expr::Kind::kOr, {value, conjunction()});
  return value;
}

const Expr* ExpressionParser::conjunction() {
  const Expr* value = negation();
  while (accept("and")) value = node(Expr::Kind::kAnd, {value, negation()});
  return value;
}

const Expr* ExpressionParser::negation() {
  check_depth();
  return accept("not") ? node(Expr::Kind::kNot, {negation()}) : comparison();
}

const Expr* ExpressionParser::comparison() {
  static constexpr std::array kSigns{"==", "!=", "<", "<=", ">", ">=", "in"};
  const Expr* first = arithmetic(1);
  Expr* chain = nullptr;
  while (true) {
    const bool negated = sees("not") && sees("in", 1) && accept("not");
    if (std::ranges::none_of(kSigns, [&](const char* sign) { return sees(sign); })) break;
    const std::string_view sign = advance().text;
    if (chain == nullptr) chain = node(Expr::Kind::kBinary, {first});
    chain->operators.push_back(find_operator(negated ? "not in" : sign));
    chain->operands.push_back(arithmetic(1));
    if (chain->operators.size() > 1) chain->kind = Expr::Kind::kChain;
  }
  return chain != nullptr ? chain : first;
}

const Expr* ExpressionParser::arithmetic(std::size_t min_level) {
  const Expr* value = filters_and_tests(signed_operand());
  for (std::size_t level = 0; (level = binding_level(peek())) >= min_level;) {
    const BinaryOperator operation = find_operator(advance().text);
    Expr* result = node(Expr::Kind::kBinary, {value});
    result->operators = {operation};
    result->operands.push_back(arithmetic(level + 1));
    value = result;
  }
  return value;
}

const Expr* ExpressionParser::signed_operand() {
  check_depth();
  if (!sees("-") && !sees("+")) return postfix(primary());
  const BinaryOperator negate = [](const Value& a, const Value& b) {
    return b.is<double>() ? Value(-b.real()) : subtract(a, b);
  };
  const bool minus = advance().text == "-";
  Expr* result = node(Expr::Kind::kBinary, {literal(0), signed_operand()});
  result->operators = {minus ? negate : add};
  return result;
}

bool ExpressionParser::more(bool first, std::string_view closer) {
  if (!first && !accept(",")) {
    expect(closer);
    return false;
  }
  return !accept(closer);
}

const Expr* ExpressionParser::primary() {
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(None{});
  if (peek().kind == Lexeme::Kind::kWord) return variable();
  if (peek().kind == Lexeme::Kind::kInteger || peek().kind == Lexeme::Kind::kFloat)
    return literal(number_literal(advance()));
  if (peek().kind == Lexeme::Kind::kString) {
    std::string text;
    while (peek().kind == Lexeme::Kind::kString) text += advance().text;
    return literal(Text(text));
  }
  if (accept("(")) {
    const Expr* inner = sees(")") ? node(Expr::Kind::kTuple) : tuple();
    expect(")");
    return inner;
  }
  if (accept("[")) {
    Expr* list = node(Expr::Kind::kList);
    while (more(list->operands.empty(), "]")) list->operands.push_back(expression());
    return list;
  }
  if (!accept("{")) unexpected("an expression");
  Expr* dict = node(Expr::Kind::kDict);
  while (more(dict->operands.empty(), "}")) {
    dict->operands.push_back(expression());
    expect(":");
    dict->operands.push_back(expression());
  }
  return dict;
}

const Expr* ExpressionParser::postfix(const Expr* value) {
  while (true) {
    if (accept(".")) {
      value = peek().kind == Lexeme::Kind::kInteger
                  ? node(Expr::Kind::kItem, {value, literal(number_literal(advance()))})
                  : attribute(value);
    } else if (accept("[")) {
      value = subscript(value);
      expect("]");
    } else if (accept("(")) {
      value = with_arguments(node(Expr::Kind::kCall, {value}));
    } else {
      return value;
    }
  }
}

const Expr* ExpressionParser::attribute(const Expr* value) {
  Expr* expr = node(Expr::Kind::kAttribute, {value});
  expr->name = expect(Lexeme::Kind::kWord, "a name").text;
  expr->value = Text(expr->name);
  expr->may_be_method = is_method_name(expr->name);
  return expr;
}

const Expr* ExpressionParser::subscript(const Expr* value) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(None{}) : expression(); };
  const Expr* start = sees(":") ? bound() : tuple();
  if (!accept(":")) {
    Expr* item = node(Expr::Kind::kItem, {value, start});
    if (const Text* key = start->value.if_text(); key && start->kind == Expr::Kind::kLiteral)
      item->name = key->view();
    return item;
  }
  const Expr* stop = bound();
  accept(":");
  return node(Expr::Kind::kSlice, {value, start, stop, bound()});
}

const Expr* ExpressionParser::filters_and_tests(const Expr* value) {
  while (true) {
    if (accept("|")) {
      value = filter(value);
    } else if (accept("is")) {
      value = accept("not") ? node(Expr::Kind::kNot, {test(value)}) : test(value);
    } else if (accept("(")) {
      value = with_arguments(node(Expr::Kind::kCall, {value}));
    } else {
      return value;
    }
  }
}

const Expr* ExpressionParser::filter(const Expr* input) {
  Expr* expr = node(Expr::Kind::kFilter, {input});
  const std::string& name = expect(Lexeme::Kind::kWord, "a filter's name").text;
  expr->name = fmt::format("filter '{}'", name);
  expr->filter = find_filter(name);
  return accept("(") ? with_arguments(expr) : expr;
}

const Expr* ExpressionParser::test(const Expr* input) {
  Expr* expr = node(Expr::Kind::kFilter, {input});
  const std::string& name = expect(Lexeme::Kind::kWord, "a test's name").text;
  expr->name = fmt::format("test '{}'", name);
  expr->filter = find_test(name);
  if (accept("(")) return with_arguments(expr);
  using enum Lexeme::Kind;
  const Lexeme::Kind next = peek().kind;
  const bool word = next == kWord && !sees("else") && !sees("or") && !sees("and") && !sees("if");
  if (word || next == kString || next == kInteger || next == kFloat || sees("[") || sees("{"))
    expr->arguments.push_back({.value = postfix(primary())});
  return expr;
}

const Expr* ExpressionParser::with_arguments(Expr* call) {
  using enum Expr::Argument::Kind;
  while (more(call->arguments.empty(), ")")) {
    Expr::Argument argument;
    if (accept("*")) {
      argument.kind = kSpreadList;
    } else if (accept("**")) {
      argument.kind = kSpreadDict;
    } else if (peek().kind == Lexeme::Kind::kWord && sees("=", 1)) {
      argument.kind = kNamed;
      argument.name = Text(advance().text);
      advance();
    }
    argument.value = expression();
    call->arguments.push_back(std::move(argument));
  }
  return call;
}

}  // namespace baton::jinja
