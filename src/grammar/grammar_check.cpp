#include "grammar/grammar_check.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "llama/runtime.h"

namespace baton {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{256} << 10;
constexpr int kMaxDepth = 128;
/// Symbols, once repetitions are written out.
constexpr std::int64_t kMaxSize = 1 << 20;
/// libllama's limit on a repetition's count times the rules that it repeats.
constexpr std::int64_t kMaxRepeated = 1999;
/// The ways in which a rule may start. libllama keeps each, and compares it with all the others.
constexpr double kMaxStarts = 4096;

struct Rule;

struct Item {
  /// Null for text.
  Rule* rule = nullptr;
  bool is_optional = false;
  /// How many copies of it may follow one another.
  std::int64_t copies = 1;
};

struct Start {
  double ways = 0;
  bool may_be_empty = false;
};

struct Rule {
  std::string name;
  /// None while it is not defined.
  std::vector<std::vector<Item>> alternatives;
  std::optional<Start> start;
  bool is_being_followed = false;
};

class Parser {
 public:
  Parser(std::string_view text, const llama_vocab& vocabulary)
      : text_(text), vocabulary_(vocabulary) {}

  std::deque<Rule> parse() {
    for (skip_space(true); at_ < text_.size(); skip_space(true)) {
      Rule& rule = named_rule();
      skip_space(false);
      expect(take(':') && take(':') && take('='), "::=");
      parse_alternatives(rule, 0);
      expect(at_ == text_.size() || take('\r') || take('\n'), "the end of the line");
    }
    if (!named_.contains("root"))
      fail(ErrorKind::kInvalidArgument, "the grammar has no rule named root");
    return std::move(rules_);
  }

 private:
  /// What a repetition would repeat: its size, and the rules that were made for it.
  struct Last {
    std::int64_t size = 0;
    std::int64_t rules = 1;
  };

  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  bool take(char wanted) {
    if (peek() != wanted) return false;
    ++at_;
    return true;
  }

  template <typename Test>
  std::string_view take_while(const Test& test) {
    const std::size_t start = at_;
    while (peek() != '\0' && test(static_cast<unsigned char>(peek()))) ++at_;
    return text_.substr(start, at_ - start);
  }

  void expect(bool holds, std::string_view what) const {
    if (holds) return;
    fail(ErrorKind::kInvalidArgument, "the grammar is wrong at line {}: expected {}",
         1 + std::ranges::count(text_.substr(0, at_), '\n'), what);
  }

  void skip_space(bool lines_too) {
    const auto ends_line = [](int c) { return c == '\r' || c == '\n'; };
    while (true) {
      take_while([&](int c) { return c == ' ' || c == '\t' || (lines_too && ends_line(c)); });
      if (peek() != '#') return;
      take_while([&](int c) { return !ends_line(c); });
    }
  }

  static bool is_in_name(int c) { return c == '-' || (c < 128 && std::isalnum(c) != 0); }

  Rule& named_rule() {
    const std::string_view name = take_while(is_in_name);
    expect(!name.empty(), "a rule's name, of letters, digits and dashes");
    Rule*& rule = named_[name];
    if (rule == nullptr) rule = &new_rule(name);
    return *rule;
  }

  Rule& new_rule(std::string_view name) {
    ++symbols_;
    return rules_.emplace_back(Rule{std::string(name.substr(0, 64))});
  }

  std::int64_t number() {
    const auto value = parse_integer(take_while([](int c) { return std::isdigit(c) != 0; }));
    expect(value && *value < (1 << 30), "a number");
    return value.value_or(0);
  }

  void parse_character(std::string_view closer) {
    expect(peek() != '\0', closer);
    if (!take('\\')) {
      ++at_;
      take_while(is_continuation);
      return;
    }
    int digits = take('x') ? 2 : take('u') ? 4 : take('U') ? 8 : 0;
    if (digits == 0) {
      expect(std::string_view("trn\\\"[]").find(peek()) != std::string_view::npos,
             "a known escape");
      ++at_;
    }
    for (; digits > 0; --digits, ++at_) {
      expect(std::isxdigit(static_cast<unsigned char>(peek())) != 0, "a hexadecimal digit");
    }
  }

  void parse_token() {
    const std::size_t start = at_;
    expect(take('<'), "<");
    if (take('[')) {
      expect(number() < llama_vocab_n_tokens(&vocabulary_) && take(']') && take('>'),
             "a token's id, as in <[7]>");
      return;
    }
    take_while([](int c) { return c != '>'; });
    expect(take('>') && is_one_token(text_.substr(start, at_ - start)),
           "one of the model's tokens");
  }

  /// libllama's tokenizer recurses over a long word, and no token's name is long.
  bool is_one_token(std::string_view name) const {
    const LlamaGuard guard;
    llama_token token = 0;
    return name.size() <= 256 &&
           llama_tokenize(&vocabulary_, name.data(), static_cast<int>(name.size()), &token, 1,
                          false, true) == 1;
  }

  /// Nothing if no item starts here.
  std::optional<Last> parse_item(const Rule& rule, std::vector<Item>& items, int depth) {
    Last last{.size = 1};
    Item item;
    if (take('"')) {
      for (last.size = 0; !take('"'); ++last.size) parse_character("a closing \"");
    } else if (take('[')) {
      take('^');
      for (last.size = 0; !take(']'); ++last.size) {
        parse_character("a closing ]");
        if (text_.substr(at_, 2) != "-]" && take('-')) parse_character("a closing ]");
      }
      expect(last.size > 0, "a character between [ and ]");
    } else if (take('!') || peek() == '<') {
      parse_token();
    } else if (take('(')) {
      expect(depth < kMaxDepth, "fewer nested parentheses");
      const std::int64_t before = symbols_;
      item.rule = &new_rule(rule.name);
      parse_alternatives(*item.rule, depth + 1);
      expect(take(')'), "a closing )");
      last.rules = symbols_ - before;
    } else if (is_in_name(static_cast<unsigned char>(peek()))) {
      item.rule = &named_rule();
    } else if (!take('.')) {
      return std::nullopt;
    }
    if (last.size > 0) items.push_back(item);
    return last;
  }

  /// False if no repetition starts here.
  bool parse_repetition(std::vector<Item>& items, Last& last, bool is_nested) {
    std::int64_t least = peek() == '+' ? 1 : 0;
    std::optional<std::int64_t> most;
    if (take('?')) {
      most = 1;
    } else if (take('{')) {
      const auto spaced = [&](auto value) {
        skip_space(is_nested);
        return value;
      };
      skip_space(is_nested);
      most = least = spaced(number());
      if (spaced(take(','))) most = peek() == '}' ? std::nullopt : std::optional(spaced(number()));
      expect(take('}') && least <= most.value_or(least), "a range such as {2,5}");
    } else if (!take('*') && !take('+')) {
      return false;
    }
    expect(last.size > 0, "something to repeat");
    const std::int64_t copies = std::max<std::int64_t>(1, most.value_or(least));
    last.rules *= copies;
    expect(last.rules <= kMaxRepeated, "fewer repetitions");
    symbols_ += most ? *most - least : 1;
    size_ += (copies + 1) * last.size;
    last.size = (least * last.size) + (most == least ? 0 : 1);
    items.back().is_optional |= least == 0;
    items.back().copies *= copies;
    return true;
  }

  void parse_alternatives(Rule& rule, int depth) {
    rule.alternatives.clear();
    do {
      std::vector<Item>& items = rule.alternatives.emplace_back();
      skip_space(true);
      for (Last last;; skip_space(depth > 0)) {
        if (parse_repetition(items, last, depth > 0)) continue;
        const std::optional<Last> item = parse_item(rule, items, depth);
        if (!item) break;
        last = *item;
      }
      expect(size_ <= kMaxSize, "fewer repetitions");
    } while (take('|'));
  }

  std::string_view text_;
  const llama_vocab& vocabulary_;
  std::size_t at_ = 0;
  std::deque<Rule> rules_;
  std::map<std::string_view, Rule*> named_;
  /// The rules that libllama will have made so far, and the symbols that repetitions add to them.
  std::int64_t symbols_ = 0;
  std::int64_t size_ = 0;
};

[[noreturn]] void refuse(const Rule& rule, std::string_view problem) {
  fail(ErrorKind::kInvalidArgument, "the grammar's rule '{}' {}", rule.name, problem);
}

/// Follows the rule as far as it can go without reading a character.
Start start_of(Rule& rule, int depth) {
  if (rule.start) return *rule.start;
  if (rule.alternatives.empty()) refuse(rule, "is not defined");
  if (rule.is_being_followed) refuse(rule, "is left-recursive: it can start with itself");
  if (depth > 2 * kMaxDepth) refuse(rule, "lies under too many other rules");
  rule.is_being_followed = true;
  Start start;
  for (const std::vector<Item>& items : rule.alternatives) {
    const auto reads = [&](const Item& item) {
      const Start own = item.rule != nullptr ? start_of(*item.rule, depth + 1) : Start{1, false};
      start.ways += own.ways * (own.may_be_empty ? static_cast<double>(item.copies) : 1);
      return !own.may_be_empty && !item.is_optional;
    };
    if (std::ranges::any_of(items, reads)) continue;
    start.may_be_empty = true;
    start.ways += 1;
  }
  if (start.ways > kMaxStarts) refuse(rule, "can start in too many ways");
  return rule.start.emplace(start);
}

}  // namespace

void check_grammar(std::string_view text, const llama_vocab& vocabulary) {
  if (text.size() > kMaxBytes) {
    fail(ErrorKind::kInvalidArgument, "the grammar is {}; the limit is {}",
         format_bytes(text.size()), format_bytes(kMaxBytes));
  }
  if (valid_utf8(text) != text || text.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kInvalidArgument, "the grammar is not UTF-8 text");
  }
  for (Rule& rule : Parser(text, vocabulary).parse()) start_of(rule, 0);
}

}  // namespace baton
