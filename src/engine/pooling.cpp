#include "engine/pooling.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/fail.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostInputs = 4096;

void append(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

}  // namespace

std::vector<Token> Pooler::tokenize(std::string_view text, TokenizeOptions options,
                                    std::string_view name) const {
  try {
    if (options_.truncation == Truncation::kRefuse)
      model_.vocabulary.check_may_fit(text, loop_.context_tokens());
    return model_.vocabulary.tokenize(text, options);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

void Pooler::truncate(Input& input, const Input& frame) const {
  if (options_.truncation == Truncation::kRefuse) return;
  // The text's own tokens lie between those that it has in common with the frame.
  std::vector<Token>& tokens = input.tokens;
  const std::vector<Token>& around = frame.tokens;
  const std::ptrdiff_t before = std::ranges::mismatch(tokens, around).in1 - tokens.begin();
  const std::ptrdiff_t after = std::mismatch(tokens.rbegin(), tokens.rend() - before,
                                             around.rbegin(), around.rend() - before)
                                   .first -
                               tokens.rbegin();
  const std::ptrdiff_t kept = std::clamp<std::ptrdiff_t>(
      loop_.context_tokens() - before - after, 1,
      std::max(1, options_.most_tokens.value_or(loop_.context_tokens())));
  const std::ptrdiff_t excess = std::ssize(tokens) - before - after - kept;
  if (excess <= 0) return;
  const auto first =
      tokens.begin() + before + (options_.truncation == Truncation::kKeepStart ? kept : 0);
  tokens.erase(first, first + excess);
}

void Pooler::check(const Input& input, std::string_view name) const {
  if (input.tokens.empty()) fail(ErrorKind::kInvalidArgument, "{} has no tokens", name);
  if (std::ssize(input.tokens) > loop_.context_tokens()) {
    fail(ErrorKind::kContextLength, "{} is too long: {} tokens > {} maximum", name,
         input.tokens.size(), loop_.context_tokens());
  }
  for (const Token token : input.tokens) model_.vocabulary.check(token, name);
}

Embeddings Pooler::embed(std::span<const EmbeddingInput> inputs) const {
  check_range("the number of inputs", inputs.size(), 1, kMostInputs);
  const Input frame{tokenize("", {}, "")};
  std::vector<Input> all;
  for (const EmbeddingInput& input : inputs) {
    const std::string name = fmt::format("input {}", all.size());
    const auto* const text = std::get_if<std::string>(&input);
    all.push_back({text != nullptr ? tokenize(*text, {}, name) : std::get<1>(input)});
    truncate(all.back(), frame);
    check(all.back(), name);
  }
  return compute(std::move(all));
}

Pooler::Input Pooler::pair(std::string_view query, std::string_view document,
                           std::string_view name) const {
  const llama_vocab* const words = model_.vocabulary.get();
  Input input;
  // A model that was made to chat has a prompt of its own, and must not see its markers in a text.
  if (const auto frame = model_.file.text("tokenizer.chat_template.rerank")) {
    std::string_view rest = *frame;
    for (const auto& [slot, text] :
         {std::pair<std::string_view, std::string_view>("{query}", query),
          {"{document}", document}}) {
      const std::size_t at = rest.find(slot);
      if (at == std::string_view::npos) model_.file.reject("its prompt for reranking lacks a text");
      // The space before a text belongs to its first word.
      const std::size_t end = at - (rest.substr(0, at).ends_with(' ') ? 1 : 0);
      append(input.tokens, tokenize(rest.substr(0, end), {false, true}, name));
      append(input.tokens,
             tokenize(std::string(rest.substr(end, at - end)).append(text), {false, false}, name));
      rest.remove_prefix(at + slot.size());
    }
    append(input.tokens, tokenize(rest, {false, true}, name));
    return input;
  }
  input.tokens = tokenize(query, {}, "the query");
  // RoBERTa has two separators between the texts, and BERT one.
  const bool is_bert = llama_vocab_type(words) == LLAMA_VOCAB_TYPE_WPM;
  if (!is_bert && llama_vocab_get_add_sep(words)) input.tokens.push_back(llama_vocab_sep(words));
  if (is_bert) input.second_text = static_cast<int>(input.tokens.size());
  const std::vector<Token> second = tokenize(document, {}, name);
  const bool has_start = !second.empty() && second.front() == llama_vocab_bos(words);
  append(input.tokens, std::span(second).subspan(has_start ? 1 : 0));
  return input;
}

Relevances Pooler::rerank(std::string_view query, std::span<const std::string> documents) const {
  check_range("the number of documents", documents.size(), 1, kMostInputs);
  const Input frame = pair(query, "", "the query");
  check(frame, "the query");
  std::vector<Input> all;
  for (const std::string& document : documents) {
    const std::string name = fmt::format("document {} with the query", all.size());
    truncate(all.emplace_back(pair(query, document, name)), frame);
    check(all.back(), name);
  }
  const Embeddings computed = compute(std::move(all));
  Relevances relevances{.tokens = computed.tokens};
  for (const std::vector<float>& score : computed.vectors) relevances.scores.push_back(score.at(0));
  return relevances;
}

Embeddings Pooler::compute(std::vector<Input> inputs) const {
  const Clock::time_point start = Clock::now();
  // Enough for the next step to be full when one ends.
  const std::size_t most_at_once = 2 * static_cast<std::size_t>(model_.options.parallel);
  Request request;
  request.max_tokens = 0;
  request.ids = options_.ids;
  request.client = options_.client;
  request.adapter_scales = loop_.adapter_scales();
  // Nothing is sampled, and drawing a seed takes time.
  request.sampling.seed = 0;
  Embeddings result;
  std::deque<Generation> running;
  for (auto next = inputs.begin(); result.vectors.size() < inputs.size();) {
    try {
      for (; next != inputs.end() && running.size() < most_at_once; ++next) {
        request.prompt = next->tokens;
        if (options_.timeout) {
          request.timeout =
              *options_.timeout -
              std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
        }
        running.push_back(loop_.submit(request, next->second_text));
        request.call_part = CallPart::kAlongside;
        result.tokens += static_cast<int>(next->tokens.size());
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kOverloaded || running.empty()) throw;
    }
    if (options_.is_cancelled && options_.is_cancelled())
      fail(ErrorKind::kUnavailable, "the request was cancelled");
    while (!running.empty() && running.front().wait_until_ended(20ms)) {
      const std::vector<float>& vector = result.vectors.emplace_back(running.front().wait().pooled);
      if (!std::ranges::all_of(vector, [](float value) { return std::isfinite(value); }))
        fail(ErrorKind::kInternal, "the model's output is not a number; its file may be damaged");
      running.pop_front();
      if (running.empty()) request.call_part = CallPart::kNext;
      if (next != inputs.end()) break;
    }
  }
  return result;
}

}  // namespace baton
