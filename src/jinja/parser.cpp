#include "jinja/parser.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "jinja/expression_parser.h"

namespace baton::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::vector<Lexeme> lexemes, Program& program, int& line)
      : ExpressionParser(std::move(lexemes), program, line) {}

  void run() { program_.body = block({}); }

 private:
  using Kind = Statement::Kind;

  void close_tag() { expect(Lexeme::Kind::kClose, "the end of the tag"); }

  /// Up to the name of a tag among `enders`, or to the end if there are none.
  Block block(std::initializer_list<std::string_view> enders) {
    check_depth();
    Block body;
    while (peek().kind != Lexeme::Kind::kEnd) {
      const Lexeme& lexeme = advance();
      if (lexeme.kind == Lexeme::Kind::kOpenBlock &&
          std::ranges::any_of(enders, [&](std::string_view ender) { return sees(ender); }))
        return body;
      Statement& statement = program_.statements.emplace_back();
      body.push_back(&statement);
      if (lexeme.kind == Lexeme::Kind::kText) {
        statement.value = literal(Text(lexeme.text));
        continue;
      }
      if (lexeme.kind == Lexeme::Kind::kOpenPrint) {
        print_tag(statement);
      } else {
        tag(statement);
      }
      close_tag();
    }
    if (enders.size() > 0) unexpected(fmt::format("'{}'", *std::rbegin(enders)));
    return body;
  }

  /// Ends the opening tag, and reads up to one of `enders`.
  Block body_until(std::initializer_list<std::string_view> enders) {
    accept(":");
    close_tag();
    return block(enders);
  }

  Block whole_body(std::string_view ender) {
    Block body = body_until({ender});
    advance();
    return body;
  }

  void tag(Statement& statement) {
    using Reader = void (StatementParser::*)(Statement&);
    static const std::map<std::string_view, std::pair<Kind, Reader>> kTags = {
        {"print", {Kind::kOutput, &StatementParser::print_tag}},
        {"if", {Kind::kIf, &StatementParser::if_tag}},
        {"for", {Kind::kFor, &StatementParser::for_tag}},
        {"set", {Kind::kSet, &StatementParser::set_tag}},
        {"filter", {Kind::kCapture, &StatementParser::filter_tag}},
        {"with", {Kind::kWith, &StatementParser::with_tag}},
        {"generation", {Kind::kWith, &StatementParser::generation_tag}},
        {"macro", {Kind::kMacro, &StatementParser::macro_tag}},
        {"call", {Kind::kCall, &StatementParser::call_tag}},
        {"break", {Kind::kBreak, &StatementParser::jump_tag}},
        {"continue", {Kind::kContinue, &StatementParser::jump_tag}},
    };
    const std::string& name = expect(Lexeme::Kind::kWord, "a tag's name").text;
    const auto found = kTags.find(name);
    if (found == kTags.end()) reject("the tag '{}' is unknown or out of place", printable(name));
    statement.kind = found->second.first;
    (this->*found->second.second)(statement);
  }

  void print_tag(Statement& statement) { statement.value = tuple(); }

  void if_tag(Statement& statement) {
    do {
      const Expr* condition = plain_tuple();
      statement.branches.push_back({condition, body_until({"elif", "else", "endif"})});
    } while (accept("elif"));
    if (advance().text == "else") statement.otherwise = whole_body("endif");
  }

  void for_tag(Statement& statement) {
    statement.target = targets();
    expect("in");
    statement.value = plain_tuple();
    if (accept("if")) statement.condition = expression();
    statement.recursive = accept("recursive");
    const bool outer = std::exchange(in_loop_, true);
    const auto uses_of_loop = uses_[kLoopSymbol];
    statement.body = body_until({"else", "endfor"});
    in_loop_ = outer;
    if (advance().text == "else") statement.otherwise = whole_body("endfor");
    statement.is_plain_loop = statement.target->kind == Expr::Kind::kVariable &&
                              statement.condition == nullptr && !statement.recursive &&
                              statement.otherwise.empty() && uses_[kLoopSymbol] == uses_of_loop;
  }

  void jump_tag(Statement& /*statement*/) {
    if (!in_loop_) reject("'break' and 'continue' belong in a loop");
  }

  void set_tag(Statement& statement) {
    statement.target = targets();
    if (accept("=")) {
      statement.value = tuple();
      return;
    }
    statement.kind = Kind::kCapture;
    statement.value = further_filters(node(Expr::Kind::kCaptured));
    statement.body = whole_body("endset");
  }

  void filter_tag(Statement& statement) {
    statement.value = further_filters(filter(node(Expr::Kind::kCaptured)));
    statement.body = whole_body("endfilter");
  }

  const Expr* further_filters(const Expr* value) {
    while (accept("|")) value = filter(value);
    return value;
  }

  void with_tag(Statement& statement) {
    while (peek().kind != Lexeme::Kind::kClose) {
      if (!statement.bindings.empty()) expect(",");
      const Expr* names = targets();
      expect("=");
      statement.bindings.push_back({names, expression()});
    }
    statement.body = whole_body("endwith");
  }

  void generation_tag(Statement& statement) { statement.body = whole_body("endgeneration"); }

  void macro_tag(Statement& statement) {
    statement.target = variable();
    parameters(statement);
    macro_body(statement, "endmacro");
  }

  void call_tag(Statement& statement) {
    if (sees("(")) parameters(statement);
    statement.value = expression();
    if (statement.value->kind != Expr::Kind::kCall) reject("'call' needs a call");
    macro_body(statement, "endcall");
  }

  void parameters(Statement& statement) {
    expect("(");
    while (!accept(")")) {
      if (!statement.bindings.empty()) expect(",");
      const Expr* name = variable();
      statement.bindings.push_back({name, accept("=") ? expression() : nullptr});
    }
  }

  void macro_body(Statement& statement, std::string_view ender) {
    const auto before = uses_;
    const bool outer = std::exchange(in_loop_, false);
    statement.body = whole_body(ender);
    in_loop_ = outer;
    statement.takes_varargs = uses_[kVarargsSymbol] > before[kVarargsSymbol];
    statement.takes_kwargs = uses_[kKwargsSymbol] > before[kKwargsSymbol];
  }

  bool in_loop_ = false;
};

}  // namespace

std::shared_ptr<const Program> parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    reject("the chat template is longer than {} MiB", kMaxSourceBytes >> 20);
  reset_budget();
  auto program = std::make_shared<Program>();
  int line = 1;
  try {
    StatementParser(split_source(source, line), *program, line).run();
  } catch (const Error& error) {
    reject("the chat template has a syntax error at line {}: {}", line, error.what());
  }
  return program;
}

}  // namespace baton::jinja
