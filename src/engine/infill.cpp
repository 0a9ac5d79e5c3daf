#include "engine/infill.h"

#include <algorithm>

#include "base/fail.h"

namespace baton {
namespace {

void add_tokens(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

std::span<const Token> last_tokens(const std::vector<Token>& tokens, int most) {
  return std::span(tokens).last(std::clamp<std::ptrdiff_t>(most, 0, std::ssize(tokens)));
}

/// The other files, in the layout of a repository if the model has tokens for that.
std::vector<Token> other_files(const Infill& infill, const Vocabulary& vocabulary) {
  const Token repository = llama_vocab_fim_rep(vocabulary.get());
  const Token file = llama_vocab_fim_sep(vocabulary.get());
  std::vector<Token> tokens;
  const auto add = [&](Token marker, const std::string& text) {
    if (marker != LLAMA_TOKEN_NULL) tokens.push_back(marker);
    add_tokens(tokens, vocabulary.tokenize(text, {false, false}));
  };
  if (repository != LLAMA_TOKEN_NULL) add(repository, "myproject\n");
  for (const Infill::Chunk& chunk : infill.chunks) {
    add(file, file != LLAMA_TOKEN_NULL ? chunk.file_name + "\n" : "\n\n--- snippet ---\n\n");
    add(LLAMA_TOKEN_NULL, chunk.text);
  }
  if (file != LLAMA_TOKEN_NULL) add(file, "filename\n");
  return tokens;
}

}  // namespace

std::vector<Token> infill_prompt(const Infill& infill, const Vocabulary& vocabulary,
                                 int context_tokens) {
  const llama_vocab* const words = vocabulary.get();
  std::vector<Token> prefix = {llama_vocab_fim_pre(words)};
  std::vector<Token> suffix = {llama_vocab_fim_suf(words)};
  const Token middle = llama_vocab_fim_mid(words);
  if (prefix[0] == LLAMA_TOKEN_NULL || suffix[0] == LLAMA_TOKEN_NULL ||
      middle == LLAMA_TOKEN_NULL) {
    fail(ErrorKind::kInvalidArgument,
         "'suffix' is not supported by this model, nor is /infill: it has no tokens for filling in "
         "the middle");
  }
  const int window = std::clamp(infill.window, 0, context_tokens);
  const std::vector<Token> prompt = vocabulary.tokenize(infill.prompt, {false, true});
  add_tokens(prefix,
             last_tokens(vocabulary.tokenize(infill.prefix, {false, false}), 3 * (window / 4)));
  add_tokens(prefix, prompt);
  std::vector<Token> after = vocabulary.tokenize(infill.suffix, {false, false});
  after.resize(
      std::clamp<std::ptrdiff_t>((window / 4) - 2 - std::ssize(prompt), 0, std::ssize(after)));
  add_tokens(suffix, after);

  std::vector<Token> tokens;
  add_tokens(tokens, last_tokens(other_files(infill, vocabulary), context_tokens - window));
  if (llama_vocab_get_add_bos(words)) tokens.push_back(llama_vocab_bos(words));
  add_tokens(tokens, infill.suffix_first ? suffix : prefix);
  add_tokens(tokens, infill.suffix_first ? prefix : suffix);
  tokens.push_back(middle);
  return tokens;
}

}  // namespace baton
