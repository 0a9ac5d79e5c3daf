#include "model/vocabulary.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "base/large_stack.h"
#include "base/text.h"
#include "llama/runtime.h"
#include "model/overrides.h"

namespace baton {
namespace {

struct ArrayKey {
  const char* name;
  gguf_type type;
  gguf_type also;
};

/// libllama reads these arrays' bytes without looking at their types.
constexpr std::array kTypedArrays = {
    ArrayKey{"tokenizer.ggml.scores", GGUF_TYPE_FLOAT32, GGUF_TYPE_INT32},
    ArrayKey{"tokenizer.ggml.token_type", GGUF_TYPE_INT32, GGUF_TYPE_UINT32},
    ArrayKey{"tokenizer.ggml.suppress_tokens", GGUF_TYPE_INT32, GGUF_TYPE_UINT32},
};

void check_array_types(const ModelFile& model) {
  for (const ArrayKey& key : kTypedArrays) {
    const std::int64_t id = gguf_find_key(model.metadata(), key.name);
    if (id < 0) continue;
    const bool is_array = gguf_get_kv_type(model.metadata(), id) == GGUF_TYPE_ARRAY;
    const gguf_type type = is_array ? gguf_get_arr_type(model.metadata(), id) : GGUF_TYPE_COUNT;
    if (type != key.type && type != key.also) {
      model.reject(fmt::format("{} is not an array of 32-bit numbers", key.name));
    }
  }
}

/// True if the text may end in one of Unicode's spaces beyond ASCII.
bool may_be_space(std::string_view end) {
  return end.ends_with("\u0085") || end.ends_with("\u00A0") || end == "\u1680" || end == "\u205F" ||
         end == "\u3000" || (end.starts_with("\xE2\x80") && end.size() == 3);
}

/// The most bytes between two places where a word surely ends. No match spans more than two such.
std::size_t longest_word(std::string_view text) {
  std::size_t longest = 0;
  std::size_t start = 0;
  for (std::size_t i = 1; i < text.size(); ++i) {
    const std::string_view before =
        text.substr(i - std::min<std::size_t>(i, 3), std::min<std::size_t>(i, 3));
    const bool after_word = static_cast<unsigned char>(text[i - 1]) > ' ' && text[i - 1] != '/' &&
                            !may_be_space(before);
    if (after_word && (text[i] == ' ' || text[i] == '\n' || text[i] == '\r')) start = i;
    longest = std::max(longest, i + 1 - start);
  }
  return longest;
}

}  // namespace

Vocabulary::Vocabulary(const ModelFile& model) {
  check_array_types(model);
  const LlamaGuard guard;
  llama_model_params params = llama_model_default_params();
  params.vocab_only = true;
  // libllama takes the first for a key, and an empty one ends the list.
  std::vector<llama_model_kv_override> overrides(model.overrides().size() + 1);
  std::transform(model.overrides().rbegin(), model.overrides().rend(), overrides.begin(),
                 parse_override);
  params.kv_overrides = overrides.data();
  model_.reset(llama_model_load_from_file(model.path().c_str(), params));
  if (!model_) model.reject(guard.reason());
  vocab_ = llama_model_get_vocab(model_.get());
  if (llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_NONE) model.reject("it has no tokenizer");
  if (size() != model.vocabulary_size()) {
    model.reject(
        fmt::format("it has {} tokens but {} embeddings", size(), model.vocabulary_size()));
  }
  if (llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_WPM) word_pieces_.emplace(model, *vocab_);
  for (Token token = 0; token < size(); ++token) {
    if (llama_vocab_is_eog(vocab_, token)) end_tokens_.push_back(token);
    longest_piece_ = std::max(longest_piece_, std::strlen(llama_vocab_get_text(vocab_, token)));
  }
  for (const std::int64_t token : model.integers("tokenizer.ggml.suppress_tokens")) {
    if (token >= 0 && token < size()) suppressed_tokens_.push_back(static_cast<Token>(token));
  }
}

void Vocabulary::check(Token token, std::string_view where) const {
  if (token < 0 || token >= size()) {
    fail(ErrorKind::kInvalidArgument, "token id {} in {} is out of range: ids run from 0 to {}",
         token, where, size() - 1);
  }
}

std::optional<std::string> Vocabulary::difference_from(const Vocabulary& other) const {
  const Vocabulary& larger = size() > other.size() ? *this : other;
  const int shared = std::min(size(), other.size());
  for (Token token = shared; token < larger.size(); ++token) {
    if ((llama_vocab_get_attr(larger.vocab_, token) & LLAMA_TOKEN_ATTR_UNUSED) == 0)
      return fmt::format("it has {} tokens instead of {}", size(), other.size());
  }
  for (Token token = 0; token < shared; ++token) {
    const std::string_view own = llama_vocab_get_text(vocab_, token);
    const std::string_view theirs = llama_vocab_get_text(other.vocab_, token);
    if (own != theirs)
      return fmt::format("its token {} is '{}' instead of '{}'", token, own, theirs);
  }
  return std::nullopt;
}

std::vector<Token> Vocabulary::tokenize(std::string_view text, TokenizeOptions options) const {
  if (text.size() > std::numeric_limits<std::int32_t>::max() / 4) {
    fail(ErrorKind::kInvalidArgument, "cannot tokenize {} at once", format_bytes(text.size()));
  }
  const std::string valid = valid_utf8(text);
  if (word_pieces_) return word_pieces_->tokenize(valid, options);
  // Many BPE tokenizers find words with std::regex, which recurses for each character of a match.
  constexpr std::size_t kSafeOnAnyStack = 256;
  constexpr std::size_t kLongestWord = std::size_t{256} << 10;
  constexpr std::size_t kStackPerByte = 4096;
  const std::size_t word =
      llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_BPE ? longest_word(valid) : 0;
  if (word <= kSafeOnAnyStack) return tokenize_here(valid, options);
  if (word > kLongestWord) {
    fail(ErrorKind::kInvalidArgument,
         "the text runs for {} without a space or a line break; the limit is {}",
         format_bytes(word), format_bytes(kLongestWord));
  }
  std::vector<Token> tokens;
  run_on_large_stack((word + 2048) * kStackPerByte,
                     [&] { tokens = tokenize_here(valid, options); });
  return tokens;
}

std::vector<Token> Vocabulary::tokenize_as_output(std::string_view text, bool parse_special) const {
  // Where that space would join the first word, a line break before the text takes it instead.
  for (const char* before : {"", "\n"}) {
    std::vector<Token> exact;
    std::string_view rest = text;
    const std::vector<Token> tokens = tokenize(before + std::string(text), {false, parse_special});
    for (const Token token : tokens) {
      const std::string bytes = spelled(token);
      if (rest.starts_with(bytes)) {
        exact.push_back(token);
        rest.remove_prefix(bytes.size());
      } else if (!trim(bytes).empty()) {
        break;
      }
    }
    if (rest.empty()) return exact;
  }
  return tokenize(text, {false, parse_special});
}

void Vocabulary::check_may_fit(std::string_view text, int context_tokens) const {
  constexpr std::size_t kAlwaysCounted = 1 << 20;
  const std::size_t at_least = text.size() / longest_piece_;
  if (text.size() > kAlwaysCounted && std::cmp_greater(at_least, context_tokens)) {
    fail(ErrorKind::kContextLength,
         "prompt is too long: {} tokens > {} maximum (at the least: it is {} of text)", at_least,
         context_tokens, format_bytes(text.size()));
  }
}

std::vector<Token> Vocabulary::tokenize_here(const std::string& text,
                                             TokenizeOptions options) const {
  std::vector<Token> tokens(text.size() + 4);
  const auto attempt = [&] {
    return llama_tokenize(vocab_, text.data(), static_cast<std::int32_t>(text.size()),
                          tokens.data(), static_cast<std::int32_t>(tokens.size()),
                          options.add_special, options.parse_special);
  };
  try {
    const LlamaGuard guard;
    std::int32_t count = attempt();
    if (count < 0) {
      tokens.resize(static_cast<std::size_t>(-count));
      count = attempt();
    }
    return {tokens.begin(), tokens.begin() + count};
  } catch (const std::exception& error) {
    fail(ErrorKind::kInvalidArgument, "the model's tokenizer cannot encode this text: {}",
         error.what());
  }
}

std::string Vocabulary::detokenize(std::span<const Token> tokens) const {
  // llama_detokenize would drop spaces before punctuation for some tokenizers.
  std::string bytes;
  for (const Token token : tokens) {
    check(token, "the tokens");
    bytes += spelled(token);
  }
  return bytes;
}

}  // namespace baton
