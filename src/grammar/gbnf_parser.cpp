#include "grammar/gbnf.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "grammar/gbnf_builder.h"
#include "llama/runtime.h"

namespace baton {
namespace {

constexpr int kMaxGbnfDepth = 128;
/// Once repetitions are written out. An optional copy takes four.
constexpr std::size_t kMaxSymbols = std::size_t{5} << 20;

class GbnfParser {
 public:
  GbnfParser(std::string_view text, const llama_vocab& vocabulary)
      : text_(text), vocabulary_(vocabulary) {}

  Gbnf parse() && {
    const Symbol root = rule_named("root");
    for (skip_space(true); at_ < text_.size(); skip_space(true)) {
      name_ = parse_name();
      skip_space(false);
      expect(take(':') && take(':') && take('='), "::=");
      parse_alternatives(rule_named(name_), 0);
      expect(at_ == text_.size() || take('\r') || take('\n'), "the end of the line");
    }
    if (!builder_.is_defined(root))
      fail(ErrorKind::kInvalidArgument, "the grammar has no rule named root");
    return std::move(builder_).finish();
  }

 private:
  using Symbol = Gbnf::Symbol;
  using Sequence = GbnfBuilder::Sequence;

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

  std::string_view parse_name() {
    const std::string_view name = take_while(is_in_name);
    expect(!name.empty(), "a rule's name, of letters, digits and dashes");
    return name;
  }

  Symbol rule_named(std::string_view name) {
    const auto [found, is_new] = named_.try_emplace(name);
    if (is_new) found->second = builder_.declare(name);
    return found->second;
  }

  std::size_t parse_number() {
    const auto value = parse_integer(take_while([](int c) { return std::isdigit(c) != 0; }));
    expect(value && *value < (1 << 30), "a number");
    return value.value_or(0);
  }

  char32_t parse_character(std::string_view closer) {
    expect(peek() != '\0', closer);
    if (!take('\\')) {
      const std::size_t start = at_++;
      take_while(is_continuation);
      return schema::characters_of(text_.substr(start, at_ - start))[0];
    }
    const std::size_t digits = take('x') ? 2 : take('u') ? 4 : take('U') ? 8 : 0;
    if (digits == 0) {
      const std::size_t which = std::string_view("trn\\\"[]-").find(peek());
      expect(which != std::string_view::npos, "a known escape");
      ++at_;
      return std::u32string_view(U"\t\r\n\\\"[]-").at(which);
    }
    const std::string_view hex = text_.substr(at_, digits);
    std::uint32_t value = 0;
    const auto read = std::from_chars(hex.data(), hex.data() + hex.size(), value, 16);
    expect(std::cmp_equal(read.ptr - hex.data(), digits), "a hexadecimal digit");
    at_ += digits;
    return value;
  }

  /// Any one of the characters that the text from `start` up to here has named.
  Symbol characters_since(std::size_t start, std::vector<schema::CharSet::Range> ranges,
                          bool is_negated = false) {
    const auto [found, is_new] = classes_.try_emplace(text_.substr(start, at_ - start));
    if (!is_new) return found->second;
    std::erase_if(ranges, [](const auto& range) { return range.first > range.second; });
    const schema::CharSet characters(std::move(ranges));
    return found->second = builder_.one_of(is_negated ? ~characters : characters);
  }

  Sequence parse_literal() {
    Sequence characters;
    while (!take('"')) {
      const std::size_t start = at_;
      const char32_t character = parse_character("a closing \"");
      characters.push_back(characters_since(start, {{character, character}}));
    }
    return characters;
  }

  Symbol parse_class() {
    const std::size_t start = at_ - 1;
    const bool is_negated = take('^');
    std::vector<schema::CharSet::Range> ranges;
    while (!take(']')) {
      const char32_t low = parse_character("a closing ]");
      const bool is_range = text_.substr(at_, 2) != "-]" && take('-');
      ranges.emplace_back(low, is_range ? parse_character("a closing ]") : low);
    }
    expect(!ranges.empty(), "a character between [ and ]");
    return characters_since(start, std::move(ranges), is_negated);
  }

  std::uint32_t parse_token() {
    const std::size_t start = at_;
    expect(take('<'), "<");
    if (take('[')) {
      const auto id = static_cast<llama_token>(parse_number());
      expect(id < llama_vocab_n_tokens(&vocabulary_) && take(']') && take('>'),
             "a token's id, as in <[7]>");
      return id;
    }
    take_while([](int c) { return c != '>'; });
    const bool is_closed = take('>');
    const std::string_view name = text_.substr(start, at_ - start);
    const LlamaGuard guard;
    llama_token token = 0;
    // libllama's tokenizer recurses over a long word, and no token's name is long.
    expect(is_closed && name.size() <= 256 &&
               llama_tokenize(&vocabulary_, name.data(), static_cast<int>(name.size()), &token, 1,
                              false, true) == 1,
           "one of the model's tokens");
    return token;
  }

  /// What follows a `{`.
  void parse_range(std::size_t& least, std::optional<std::size_t>& most, bool is_nested) {
    const auto spaced = [&](auto value) {
      skip_space(is_nested);
      return value;
    };
    skip_space(is_nested);
    most = least = spaced(parse_number());
    if (spaced(take(',')))
      most = peek() == '}' ? std::nullopt : std::optional(spaced(parse_number()));
    expect(take('}') && least <= most.value_or(least), "a range such as {2,5}");
  }

  Symbol parse_permutation() {
    expect(take('('), "(");
    Gbnf::Permutation permutation{.separator = rule_named(parse_name())};
    for (skip_space(true); peek() != ')' && peek() != '{'; skip_space(true)) {
      auto& member = permutation.members.emplace_back(rule_named(parse_name()));
      member.repeats = take('*');
      member.is_required = !member.repeats && !take('?');
    }
    if (take('{')) parse_range(permutation.least, permutation.most, true);
    expect(take(')') && !permutation.members.empty() && permutation.least > 0,
           "at least one member, and a closing )");
    return builder_.permute(std::move(permutation), name_);
  }

  /// Nothing if no item starts here.
  std::optional<Sequence> parse_item(int depth) {
    if (take('"')) return parse_literal();
    if (take('[')) return Sequence{parse_class()};
    if (take('!')) return Sequence{{.kind = Gbnf::Kind::kOtherToken, .id = parse_token()}};
    if (peek() == '<') return Sequence{{.kind = Gbnf::Kind::kToken, .id = parse_token()}};
    if (is_in_name(static_cast<unsigned char>(peek()))) return Sequence{rule_named(parse_name())};
    if (take('.')) {
      if (!any_) any_ = builder_.one_of(schema::CharSet::all());
      return Sequence{*any_};
    }
    if (take('&')) return Sequence{parse_permutation()};
    if (!take('(')) return std::nullopt;
    expect(depth < kMaxGbnfDepth, "fewer nested parentheses");
    const Symbol group = builder_.declare(name_);
    parse_alternatives(group, depth + 1);
    expect(take(')'), "a closing )");
    return Sequence{group};
  }

  /// Replaces `item` with its repetition. False if none starts here.
  bool parse_repetition(Sequence& item, bool is_nested) {
    std::size_t least = peek() == '+' ? 1 : 0;
    std::optional<std::size_t> most;
    if (take('?')) {
      most = 1;
    } else if (take('{')) {
      parse_range(least, most, is_nested);
    } else if (!take('*') && !take('+')) {
      return false;
    }
    expect(!item.empty(), "something to repeat");
    expect(builder_.symbols() + least + (4 * (most.value_or(least) - least)) <= kMaxSymbols,
           "fewer repetitions");
    item = {builder_.repeat(std::move(item), least, most, name_)};
    return true;
  }

  void parse_alternatives(Symbol rule, int depth) {
    std::vector<Sequence> alternatives;
    do {
      Sequence& sequence = alternatives.emplace_back();
      skip_space(true);
      for (std::optional<Sequence> last = Sequence(); last; skip_space(depth > 0)) {
        if (parse_repetition(*last, depth > 0)) continue;
        sequence.insert(sequence.end(), last->begin(), last->end());
        last = parse_item(depth);
      }
    } while (take('|'));
    builder_.define(rule, alternatives);
  }

  std::string_view text_;
  const llama_vocab& vocabulary_;
  std::size_t at_ = 0;
  GbnfBuilder builder_;
  /// That of the rule being read.
  std::string_view name_;
  std::map<std::string_view, Symbol> named_;
  /// Classes and a literal's characters, as they were written.
  std::map<std::string_view, Symbol> classes_;
  std::optional<Symbol> any_;
};

}  // namespace

Gbnf parse_gbnf(std::string_view text, const llama_vocab& vocabulary) {
  if (text.size() > kMaxGbnfBytes) {
    fail(ErrorKind::kInvalidArgument, "the grammar is {}; the limit is {}",
         format_bytes(text.size()), format_bytes(kMaxGbnfBytes));
  }
  if (valid_utf8(text) != text || text.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kInvalidArgument, "the grammar is not UTF-8 text");
  }
  return GbnfParser(text, vocabulary).parse();
}

}  // namespace baton
