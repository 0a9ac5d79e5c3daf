#include "baton/engine.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "chat/chat_template.h"
#include "engine/check_options.h"
#include "engine/loop.h"
#include "engine/speculation/proposers.h"
#include "model/source.h"

namespace baton {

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
