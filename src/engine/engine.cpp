#include "baton/engine.h"

#include "base/text.h"
#include "chat/chat_model.h"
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
        chat(model, vocabulary, options.chat_template),
        draft(open_draft_model(options, vocabulary)),
        loop(model, draft.get(), vocabulary, options),
        info{local.name,
             model.architecture(),
             model.layers(),
             vocabulary.size(),
             loop.context_tokens(),
             options.parallel,
             local.path,
             chat.template_source(),
             std::string(chat.tool_format()),
             vocabulary.start_name(),
             vocabulary.end_name()} {}

  ModelFile model;
  Vocabulary vocabulary;
  ChatModel chat;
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
  parts_->vocabulary.check_may_fit(text, model().context_tokens);
  // A text from `chat_prompt` may have its start token already.
  const std::string& start = model().start_token;
  return {.prompt = tokenize(text, {.add_special = start.empty() || !text.starts_with(start)})};
}

Request Engine::chat_request(std::span<const ChatMessage> messages) const {
  return chat_turn({.messages = {messages.begin(), messages.end()}}).request;
}

ChatTurn Engine::chat_turn(const Chat& chat) const {
  return parts_->chat.turn(chat, model().context_tokens, parts_->loop.keeps_checkpoints());
}

std::string Engine::chat_prompt(const Chat& chat) const { return parts_->chat.prompt(chat); }

std::vector<std::string> Engine::constrain(Request& request, const OutputSchema& schema) const {
  return parts_->chat.constrain(request, schema);
}

Generation Engine::generate(Request request) { return parts_->loop.submit(std::move(request)); }

bool Engine::drain(std::chrono::milliseconds patience) { return parts_->loop.drain(patience); }

}  // namespace baton
