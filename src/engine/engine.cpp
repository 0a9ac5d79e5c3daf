#include "baton/engine.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "chat/chat_template.h"
#include "engine/loop.h"
#include "engine/speculation/proposers.h"
#include "model/source.h"

namespace baton {
namespace {

/// Before anything slow, such as a download.
void check_options(const EngineOptions& options) {
  check_range("the context size", options.context_tokens, 0, StageLimits::kMaxContextTokens);
  check_range("the number of parallel requests", options.parallel, 1, StageLimits::kMaxSequences);
  check_range("the queue's length", options.queue.value_or(0), 0, 4096);
  check_range("the number of tokens in a step", options.step_tokens, 1, StageLimits::kMaxStepRows);
  check_range("the stage timeout in milliseconds", options.stage_timeout.count(), 100, 86'400'000);
  check_range("the wait for workers in milliseconds", options.worker_wait.count(), 0, 86'400'000);
  for (const int size : options.chunk_tokens)
    check_range("a chunk's size", size, 1, options.step_tokens);
  if (options.admission_timeout) {
    check_range("the admission timeout in milliseconds", options.admission_timeout->count(), 10,
                86'400'000);
  }
  check_range("the link delay in microseconds", options.link_delay.count(), 0, 10'000'000);
  if (const double speed = options.link_megabits_per_second; speed != 0 && !(speed >= 0.01)) {
    fail(ErrorKind::kInvalidArgument, "a link's speed must be 0 or at least 0.01 Mbit/s, not {}",
         speed);
  }
  check_range("the speculation window", options.speculation.window, 0, 63);
  check_range("the speculation depth", options.speculation.depth, 0, 32);
  if (const auto& timeout = options.speculation.source_timeout) {
    check_range("the proposal source's timeout in milliseconds", timeout->count(), 1, 60'000);
  }
  check_speculation(options.speculation);
  cache_bytes_per_value(options.cache_type_k);
  cache_bytes_per_value(options.cache_type_v);
  find_device(options.compute);
  for (const std::string& worker : options.workers) Address::parse(worker);
}

}  // namespace

std::string_view version() { return BATON_VERSION; }

std::filesystem::path pull_model(const ModelOptions& options, const ProgressCallback& on_progress) {
  const ModelFile model(resolve_model(options, on_progress).path);
  return model.path();
}

struct Engine::Parts {
  Parts(const EngineOptions& options, const LocalModel& local)
      : model(local.path),
        vocabulary(model),
        chat(model.text("tokenizer.chat_template")),
        draft(open_draft_model(options, vocabulary)),
        loop(model, draft.get(), vocabulary, assemble(model, draft.get(), options), options),
        info{local.name, model.architecture(), model.layers(), vocabulary.size(),
             loop.context_tokens()} {}

  ModelFile model;
  Vocabulary vocabulary;
  ChatTemplate chat;
  std::unique_ptr<ModelFile> draft;
  Loop loop;
  ModelInfo info;
};

Engine::Engine(const EngineOptions& options) {
  check_options(options);
  parts_ = std::make_unique<Parts>(options, resolve_model(options.model, options.on_progress));
}

Engine::~Engine() = default;

const ModelInfo& Engine::model() const { return parts_->info; }

EngineStatus Engine::status() const { return parts_->loop.status(); }

std::vector<Token> Engine::tokenize(std::string_view text, TokenizeOptions options) const {
  return parts_->vocabulary.tokenize(text, options);
}

std::string Engine::detokenize(std::span<const Token> tokens) const {
  return valid_utf8(parts_->vocabulary.detokenize(tokens));
}

Request Engine::text_request(std::string_view text) const {
  // Tokenizing megabytes takes seconds, so a text that cannot possibly fit is not counted exactly.
  constexpr std::size_t kAlwaysCounted = 1 << 20;
  const std::size_t at_least = text.size() / parts_->vocabulary.longest_piece();
  if (text.size() > kAlwaysCounted && std::cmp_greater(at_least, model().context_tokens)) {
    fail(ErrorKind::kContextLength,
         "prompt is too long: {} tokens > {} maximum (at the least: it is {} of text)", at_least,
         model().context_tokens, format_bytes(text.size()));
  }
  return {.prompt = tokenize(text)};
}

Request Engine::chat_request(std::span<const ChatMessage> messages) const {
  Request request = text_request(parts_->chat.render(messages));
  // After the system prompt, before the last message and after it.
  for (const std::size_t count : std::set<std::size_t>{1, messages.size() - 1, messages.size()}) {
    if (count == 0 || !parts_->loop.keeps_checkpoints()) continue;
    const std::vector<Token> start = tokenize(parts_->chat.render(messages.first(count), false));
    // A template may rewrite earlier turns, and a token may span the boundary.
    if (std::ranges::mismatch(start, request.prompt).in1 == start.end()) {
      request.boundaries.push_back(static_cast<int>(start.size()));
    }
  }
  const std::string& marker = parts_->chat.end_of_turn();
  request.stop.push_back(marker);
  // A special token has no text for a stop text to match.
  for (const Token token : tokenize(marker, {.add_special = false})) {
    if (detokenize({&token, 1}) == marker) request.stop_tokens.push_back(token);
  }
  return request;
}

Generation Engine::generate(Request request) { return parts_->loop.submit(std::move(request)); }

}  // namespace baton
