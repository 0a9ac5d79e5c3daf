#include "grammar/grammar.h"

#include <algorithm>
#include <optional>

#include "llama/runtime.h"

namespace baton {

Grammar::Grammar(const TokenTrie& tokens, std::string_view text)
    : tokens_(&tokens),
      recognizer_(parse_gbnf(text, tokens.vocabulary())),
      state_(recognizer_.start_token(recognizer_.start())) {}

bool Grammar::allows(Token token) {
  if (std::ranges::count(tokens_->end_tokens(), token) > 0) return recognizer_.may_end(state_);
  return tokens_->has(token) && after(token) != Recognizer::kDead;
}

std::vector<Token> Grammar::allowed() {
  std::vector<char> is_allowed(llama_vocab_n_tokens(&tokens_->vocabulary()));
  const std::span<const TokenTrie::Node> nodes = tokens_->nodes();
  std::vector<Recognizer::State> states(tokens_->height() + 1, state_);
  for (std::size_t at = 0; at < nodes.size();) {
    const TokenTrie::Node& node = nodes[at];
    const Recognizer::State state = recognizer_.after_byte(states[node.depth], node.byte);
    if (state == Recognizer::kDead) {
      at = node.end;
      continue;
    }
    states[node.depth + 1] = state;
    if (node.token != LLAMA_TOKEN_NULL) is_allowed[node.token] = 1;
    ++at;
  }

  // The symbols that take any token but one leave out only one that they all name.
  std::optional<Token> left_out;
  for (const Gbnf::Symbol& symbol : recognizer_.awaited_tokens(state_)) {
    const auto token = static_cast<Token>(symbol.id);
    if (symbol.kind == Gbnf::Kind::kOtherToken) {
      left_out = left_out.value_or(token) == token ? token : LLAMA_TOKEN_NULL;
    } else if (tokens_->has(token)) {
      is_allowed[token] = 1;
    }
  }
  for (Token token = 0; left_out && token < std::ssize(is_allowed); ++token) {
    if (token != *left_out && tokens_->has(token)) is_allowed[token] = 1;
  }
  for (const Token token : tokens_->end_tokens()) is_allowed[token] = allows(token) ? 1 : 0;

  std::vector<Token> tokens;
  for (auto next = is_allowed.begin();
       (next = std::find(next, is_allowed.end(), char{1})) != is_allowed.end(); ++next)
    tokens.push_back(static_cast<Token>(next - is_allowed.begin()));
  return tokens;
}

void Grammar::accept(Token token) { state_ = recognizer_.start_token(after(token)); }

Recognizer::State Grammar::after(Token token) {
  Recognizer::State state = state_;
  for (const char byte : token_piece(tokens_->vocabulary(), token, true))
    state = recognizer_.after_byte(state, byte);
  return recognizer_.unite(state, recognizer_.after_token(state_, token));
}

}  // namespace baton
