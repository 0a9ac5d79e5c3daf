#pragma once

#include <array>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "jinja/ast.h"
#include "jinja/lexer.h"

namespace baton::jinja {

/// Reads lexemes, and the expressions that they make up. The parser of statements builds on it.
class ExpressionParser {
 protected:
  /// Nodes go to `program`. Keeps `line` up to date, for the caller to report if this throws.
  ExpressionParser(std::vector<Lexeme> lexemes, Program& program, int& line);

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& advance();
  /// Whether that keyword or sign comes next, or `ahead` after that.
  bool sees(std::string_view text, std::size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const Lexeme& expect(Lexeme::Kind kind, std::string_view what);
  [[noreturn]] void unexpected(std::string_view wanted);

  Expr* node(Expr::Kind kind, std::initializer_list<const Expr*> operands = {});
  const Expr* literal(Value value);
  const Expr* variable();

  const Expr* expression();
  const Expr* disjunction();
  /// One element, or several with commas between them.
  const Expr* tuple(const Expr* (ExpressionParser::*element)() = &ExpressionParser::expression);
  /// The same, where `if` ends the expression.
  const Expr* plain_tuple() { return tuple(&ExpressionParser::disjunction); }
  /// What can be assigned to: a variable, a namespace's attribute, or a tuple of those.
  const Expr* targets() { return tuple(&ExpressionParser::target); }
  /// After the `|`.
  const Expr* filter(const Expr* input);

  /// How often each of the evaluator's own names has been read so far.
  std::array<int, kKwargsSymbol + 1> uses_{};
  Program& program_;

 private:
  const Expr* target();
  const Expr* conjunction();
  const Expr* negation();
  const Expr* comparison();
  const Expr* arithmetic(std::size_t min_level);
  const Expr* signed_operand();
  const Expr* primary();
  const Expr* postfix(const Expr* value);
  const Expr* attribute(const Expr* value);
  const Expr* subscript(const Expr* value);
  const Expr* filters_and_tests(const Expr* value);
  const Expr* test(const Expr* input);
  /// After the `(`.
  const Expr* with_arguments(Expr* call);
  /// Whether a list that ends in `closer` has another element. Takes the comma or the closer.
  bool more(bool first, std::string_view closer);

  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int& line_;
};

}  // namespace baton::jinja
