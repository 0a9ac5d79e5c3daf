#include "grammar/grammar.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "base/types.h"
#include "grammar/grammar_check.h"
#include "llama/runtime.h"

namespace baton {
namespace {

/// libllama keeps every reading of the output so far, and their number can double with each
/// character. It cannot be interrupted, so the first slow call is the last.
template <typename Call>
void within_limit(const Call& call) {
  constexpr std::chrono::seconds kLimit{2};
  const LlamaGuard guard;
  const Clock::time_point start = Clock::now();
  call();
  if (Clock::now() - start > kLimit) {
    fail(ErrorKind::kInvalidArgument,
         "the grammar is too ambiguous: one token took over {} seconds; let its alternatives start "
         "differently",
         kLimit.count());
  }
}

}  // namespace

Grammar::Grammar(const llama_vocab& vocabulary, const std::string& text)
    : vocabulary_(&vocabulary) {
  check_grammar(text, vocabulary);
  const LlamaGuard guard;
  matcher_.reset(llama_sampler_init_grammar(&vocabulary, text.c_str(), "root"));
  if (!matcher_)
    fail(ErrorKind::kInvalidArgument, "the grammar cannot be used: {}", guard.reason());
}

bool Grammar::allows(Token token) {
  llama_token_data candidate{token, 0, 0};
  llama_token_data_array one{&candidate, 1, -1, false};
  sift(one);
  return one.size == 1;
}

void Grammar::sift(llama_token_data_array& candidates) {
  within_limit([&] { llama_sampler_apply(matcher_.get(), &candidates); });
  const auto is_banned = [this](const llama_token_data& token) {
    return std::isinf(token.logit) || !keeps_utf8_valid(token.id);
  };
  candidates.size -=
      std::ranges::remove_if(std::span(candidates.data, candidates.size), is_banned).size();
}

void Grammar::accept(Token token) {
  within_limit([&] { llama_sampler_accept(matcher_.get(), token); });
  const std::string bytes = unfinished_character_ + token_piece(*vocabulary_, token, false);
  unfinished_character_ = bytes.substr(bytes.size() - unfinished_utf8_tail(bytes));
}

bool Grammar::keeps_utf8_valid(Token token) const {
  std::string bytes = unfinished_character_ + token_piece(*vocabulary_, token, false);
  bytes.resize(bytes.size() - unfinished_utf8_tail(bytes));
  return valid_utf8(bytes) == bytes;
}

}  // namespace baton
