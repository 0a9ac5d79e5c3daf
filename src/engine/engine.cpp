#include "baton/engine.h"

#include "base/text.h"
#include "chat/chat_model.h"
#include "engine/image_reader.h"
#include "engine/infill.h"
#include "engine/loop.h"
#include "engine/pooling.h"
#include "head/pipeline.h"
#include "model/source.h"

namespace baton {

std::string_view version() { return BATON_VERSION; }

std::filesystem::path pull_model(const ModelOptions& options, const ProgressCallback& on_progress) {
  const ModelFile model(resolve_model(options, on_progress).path);
  return model.path();
}

struct Engine::Parts {
  Parts(const EngineOptions& options, const Sharing* sharing)
      : model(options, sharing != nullptr),
        name(sharing != nullptr ? sharing->name : model.local.name),
        chat(model.file, model.vocabulary, options.chat_template),
        observers(model.options.observers, name, model.file.kind()),
        images(model),
        workers(model.options, sharing != nullptr ? sharing->head : draw_number(),
                sharing != nullptr ? sharing->model : 0),
        pipeline(model.file, model.draft.get(), model.options, workers, load_llama_stage, sharing),
        loop(model, pipeline, observers, images.projector()) {
    const ModelFile& file = model.file;
    info = {name,
            file.architecture(),
            file.layers(),
            model.vocabulary.size(),
            loop.context_tokens(),
            model.options.parallel,
            model.local.path,
            chat.template_source(),
            std::string(chat.tool_format()),
            model.vocabulary.start_name(),
            model.vocabulary.end_name(),
            file.kind()};
    if (file.kind() == ModelKind::kEmbedding) {
      info.embedding_size =
          static_cast<int>(file.parameter("embedding_length_out").value_or(file.width()));
    }
    info.reads_images = images.projector() != nullptr;
    info.sampling = recommended_sampling(file);
    // What the callback uses may not live beyond the start.
    model.options.on_progress = {};
  }

  /// The chat as the application wants it, if that may differ.
  std::optional<Chat> screened(const Chat& given) const {
    require_kind(info, ModelKind::kDecoder);
    const auto& hook = model.options.observers.hooks.before_chat;
    if (!hook) return std::nullopt;
    Chat edited = given;
    if (const std::optional<std::string> reason = hook(edited))
      throw Error(ErrorKind::kDenied, *reason);
    return edited;
  }

  ServedModel model;
  const std::string name;
  ChatModel chat;
  Observers observers;
  ImageReader images;
  WorkerPool workers;
  Pipeline pipeline;
  Loop loop;
  ModelInfo info;
};

Engine::Engine(const EngineOptions& options) : Engine(options, nullptr) {}

Engine::Engine(const EngineOptions& options, const Sharing* sharing)
    : parts_(std::make_unique<Parts>(options, sharing)) {}

Engine::~Engine() = default;

const ModelInfo& Engine::model() const { return parts_->info; }

EngineStatus Engine::status() const { return parts_->loop.status(); }

std::vector<Token> Engine::tokenize(std::string_view text, TokenizeOptions options) const {
  return parts_->model.vocabulary.tokenize(text, options);
}

std::string Engine::detokenize(std::span<const Token> tokens) const {
  return valid_utf8(parts_->model.vocabulary.detokenize(tokens));
}

Request Engine::text_request(std::string_view text) const {
  require_kind(model(), ModelKind::kDecoder);
  parts_->model.vocabulary.check_may_fit(text, model().context_tokens);
  // A text from `chat_prompt` may have its start token already.
  const std::string& start = model().start_token;
  const Clock::time_point began = Clock::now();
  return {.prompt = tokenize(text, {.add_special = start.empty() || !text.starts_with(start)}),
          .preparation = Preparation{.began = began, .tokenized = Clock::now()}};
}

Request Engine::infill_request(const Infill& infill) const {
  require_kind(model(), ModelKind::kDecoder);
  const Clock::time_point began = Clock::now();
  return {.prompt = infill_prompt(infill, parts_->model.vocabulary, model().context_tokens),
          .preparation = Preparation{.began = began, .tokenized = Clock::now()}};
}

Request Engine::chat_request(std::span<const ChatMessage> messages) const {
  return chat_turn({.messages = {messages.begin(), messages.end()}}).request;
}

ChatTurn Engine::chat_turn(const Chat& chat) const {
  const std::optional<Chat> edited = parts_->screened(chat);
  const Chat& used = edited ? *edited : chat;
  const int context = model().context_tokens;
  ChatImages images = parts_->images.read(used, context);
  ChatTurn turn = parts_->chat.turn(used, images.tokens, context, parts_->loop.keeps_checkpoints());
  turn.request.ids = used.ids;
  turn.request.image_tiles = std::move(images.tiles);
  return turn;
}

std::vector<Token> Engine::chat_tokens(const Chat& chat) const {
  const Chat used = parts_->screened(chat).value_or(chat);
  const int context = model().context_tokens;
  return parts_->chat.tokens(used, parts_->images.read(used, context).tokens, context);
}

std::string Engine::chat_prompt(const Chat& chat) const {
  const std::optional<Chat> edited = parts_->screened(chat);
  return parts_->chat.prompt(edited ? *edited : chat);
}

std::vector<std::string> Engine::constrain(Request& request, const OutputSchema& schema) const {
  return parts_->chat.constrain(request, schema);
}

std::vector<ScaledFile> Engine::adapters() const {
  std::vector<ScaledFile> adapters = parts_->model.options.changes.adapters;
  const std::vector<float> scales = parts_->loop.adapter_scales();
  for (std::size_t i = 0; i < adapters.size(); ++i) adapters[i].scale = scales[i];
  return adapters;
}

void Engine::set_adapter_scales(std::vector<float> scales) {
  parts_->loop.set_adapter_scales(std::move(scales));
}

Generation Engine::generate(Request request) {
  require_kind(model(), ModelKind::kDecoder);
  return parts_->loop.submit(std::move(request));
}

Embeddings Engine::embed(std::span<const EmbeddingInput> inputs, const BatchOptions& options) {
  require_kind(model(), ModelKind::kEmbedding);
  return Pooler(parts_->model, parts_->loop, options).embed(inputs);
}

Relevances Engine::rerank(std::string_view query, std::span<const std::string> documents,
                          const BatchOptions& options) {
  require_kind(model(), ModelKind::kReranking);
  return Pooler(parts_->model, parts_->loop, options).rerank(query, documents);
}

bool Engine::drain(std::chrono::milliseconds patience) { return parts_->loop.drain(patience); }

}  // namespace baton
