#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "baton/chat.h"
#include "baton/error.h"
#include "baton/generation.h"
#include "baton/log.h"
#include "baton/options.h"
#include "baton/status.h"

namespace baton {

/// This release, such as "0.1.0".
std::string_view version();

/// Downloads and converts a model as far as needed, and returns its GGUF file.
std::filesystem::path pull_model(const ModelOptions& options,
                                 const ProgressCallback& on_progress = {});

struct TokenizeOptions {
  /// Adds the start and end tokens that the model expects around a prompt.
  bool add_special = true;
  /// Reads text such as `<|im_end|>` as the special token of that name.
  bool parse_special = true;
};

enum class ModelKind {
  /// Continues a prompt. Only this kind can be split.
  kDecoder,
  /// Reads a prompt, and then writes a text of its own.
  kEncoderDecoder,
  kEmbedding,
  kReranking,
};

struct ModelInfo {
  std::string name;
  std::string architecture;
  int layers = 0;
  int vocabulary_size = 0;
  /// The most tokens that one request can hold, prompt and output together.
  int context_tokens = 0;
  /// How many requests run at once.
  int parallel = 0;
  std::filesystem::path path;
  /// The Jinja source in use.
  std::string chat_template;
  /// The name of the format in which it calls tools, or "emulated".
  std::string tool_format;
  /// The names of its start and end tokens, if it has them.
  std::string start_token;
  std::string end_token;
  ModelKind kind = ModelKind::kDecoder;
  /// The numbers in an embedding, if it makes any.
  int embedding_size = 0;
  bool reads_images = false;
  /// The defaults, with what the model's files recommend.
  SamplingOptions sampling;
};

/// A gap in a file, for a model that fills in the middle.
struct Infill {
  struct Chunk {
    std::string file_name;
    std::string text;
  };

  std::string prefix;
  std::string suffix;
  /// Goes after the prefix. Unlike the other texts, it may name special tokens.
  std::string prompt;
  /// Parts of other files.
  std::vector<Chunk> chunks;
  /// Puts the suffix before the prefix, as some models want.
  bool suffix_first = false;
  /// The prefix keeps its last three quarters of this many tokens, and the suffix the rest.
  int window = 2048;
};

/// What becomes of an input that is too long.
enum class Truncation { kRefuse, kKeepStart, kKeepEnd };

/// What the inputs of one call to `Engine::embed` or `Engine::rerank` share.
struct BatchOptions {
  RequestIds ids;
  /// When it passes, the call fails with `kTimeout`.
  std::optional<std::chrono::milliseconds> timeout;
  /// Asked now and then, on the caller's thread. If true, the call fails with `kUnavailable`.
  std::function<bool()> is_cancelled;
  /// See `Request::client`.
  std::string client;
  Truncation truncation = Truncation::kRefuse;
  /// With truncation, the most tokens of an input's or a document's own text. Absent: what fits.
  std::optional<int> most_tokens;
};

/// A text, or tokens that are taken as they are.
using EmbeddingInput = std::variant<std::string, std::vector<Token>>;

struct Embeddings {
  /// One for each input, as the model gives it: not normalized.
  std::vector<std::vector<float>> vectors;
  int tokens = 0;
};

struct Relevances {
  /// One for each document. Higher is more relevant.
  std::vector<float> scores;
  int tokens = 0;
};

/// One model, on this machine and its workers. Any thread may call any method; each reports
/// failure by throwing `Error`.
class Engine {
 public:
  /// Gets the model, hands each worker its layers, and returns once every stage can serve.
  explicit Engine(const EngineOptions& options);
  /// Fails the requests in progress with `kUnavailable`, releases the workers, and gives the
  /// sinks five seconds to catch up.
  ~Engine();

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const ModelInfo& model() const;
  EngineStatus status() const;

  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options = {}) const;
  /// Special tokens are spelled out, and broken characters become U+FFFD.
  std::string detokenize(std::span<const Token> tokens) const;

  /// A request that continues `text`.
  Request text_request(std::string_view text) const;
  /// A request for the gap's text. Throws `kInvalidArgument` if the model has no tokens for that.
  Request infill_request(const Infill& infill) const;
  /// A request for the assistant's next message, with the chat template's prompt and stops.
  Request chat_request(std::span<const ChatMessage> messages) const;
  /// The same for a chat with tools, a schema or reasoning, and the parser for its reply.
  ChatTurn chat_turn(const Chat& chat) const;
  /// The tokens of that request's prompt, and their text.
  std::vector<Token> chat_tokens(const Chat& chat) const;
  std::string chat_prompt(const Chat& chat) const;
  /// Holds a request's whole output to a schema, and returns the keywords that are not enforced.
  std::vector<std::string> constrain(Request& request, const OutputSchema& schema) const;

  /// The LoRA adapters, with their scales for requests that give none.
  std::vector<ScaledFile> adapters() const;
  /// One for each adapter. Requests in progress keep theirs.
  void set_adapter_scales(std::vector<float> scales);

  /// Checks the request, queues it and returns at once.
  Generation generate(Request request);

  /// `embed` and `rerank` check every input before they compute any, and wait for all.
  Embeddings embed(std::span<const EmbeddingInput> inputs, const BatchOptions& options = {});
  Relevances rerank(std::string_view query, std::span<const std::string> documents,
                    const BatchOptions& options = {});

  /// Refuses new requests from now on, and waits for the others to end. False if some have not
  /// within `patience`.
  bool drain(std::chrono::milliseconds patience);

 private:
  friend class ModelPool;
  Engine(const EngineOptions& options, const struct Sharing* sharing);

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace baton
