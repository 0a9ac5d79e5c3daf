#include "chat/chat_model.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "base/types.h"
#include "chat/builtin_templates.h"
#include "chat/chat_prompt.h"
#include "chat/pattern.h"
#include "chat/prompt_tokenizer.h"
#include "chat/reply_grammar.h"
#include "chat/reply_parser.h"

namespace baton {
namespace {

/// T5 was trained on bare texts.
constexpr std::string_view kPlainTemplate =
    "{{ messages | map(attribute='content') | join('\\n') }}";

void check_for_encoder(const Chat& chat) {
  if (!chat.tools.empty() && chat.tool_choice != ToolChoice::kNone)
    fail(ErrorKind::kInvalidArgument, "tool calls are unsupported for an encoder-decoder model");
  if (chat.ending == ChatEnding::kPrefill && !chat.messages.empty() &&
      chat.messages.back().role == "assistant") {
    fail(ErrorKind::kInvalidArgument,
         "continuing the assistant's message is unsupported for an encoder-decoder model");
  }
}

/// Every marker that a reply of this shape may have, in one text.
std::string markers_of(const ReplyShape& shape) {
  std::string text;
  const auto add = [&](const std::vector<std::string>& markers) {
    for (const std::string& marker : markers) text.append(marker).push_back('\0');
  };
  if (const std::optional<Framing>& framing = shape.framing) {
    add({framing->start, framing->end, framing->bridge, framing->content_start,
         framing->content_end});
    add(framing->noise);
  }
  if (const std::optional<CallFormat>& format = shape.format) {
    add({format->open, format->tail, format->separator, format->close, format->parameter_start,
         format->parameter_end, format->parameter_separator, format->quote});
    add(format->heads);
    add(format->leading_heads);
  }
  // A token's name has a pattern's special characters without their escapes.
  std::erase(text, '\\');
  return text;
}

}  // namespace

class ChatModel::Parts {
 public:
  Parts(const ModelFile& model, const Vocabulary& words, const std::string& given)
      : vocabulary(words),
        tokenizer(words),
        source(given),
        has_encoder(model.kind() == ModelKind::kEncoderDecoder) {
    if (given.empty()) source = model.text("tokenizer.chat_template").value_or("");
    if (source.empty() && has_encoder) source = kPlainTemplate;
    if (source.empty() && !model.pools()) {
      log::warning(
          "the model has no chat template, so chats get ChatML; if it wants another, give that "
          "with --chat-template-file");
    }
    source = builtin_template(source.empty() ? "chatml" : source).value_or(source);
    try {
      plain_.emplace(source, token_names());
      const std::optional<std::string> second = model.text("tokenizer.chat_template.tool_use");
      if (second && given.empty()) with_tools_.emplace(*second, token_names());
      if (find_template(true)->emulates_tools() && (with_tools_ || contains(source, "tools"))) {
        log::warning(
            "the chat template has tools, but shows no calls in a format that can be read; tools "
            "are emulated, which the model may follow less well");
      }
    } catch (const Error& error) {
      if (!given.empty()) throw;
      problem_ = fmt::format(
          "the model's chat template cannot be used: {}; give another with "
          "--chat-template-file",
          error.what());
      log::warning("{}", problem_);
    }
    // Some models reason although their templates do not say so.
    const Framing& usual = usual_framing();
    if (token_for(usual.start) && token_for(usual.end)) framing_ = usual;
  }

  /// Null if it is broken.
  const ChatTemplate* find_template(bool has_tools) const {
    const std::optional<ChatTemplate>& chosen = has_tools && with_tools_ ? with_tools_ : plain_;
    return chosen ? &*chosen : nullptr;
  }

  ChatPrompt read(const Chat& chat) const {
    if (has_encoder) check_for_encoder(chat);
    const ChatTemplate* const chosen = find_template(!chat.tools.empty());
    if (chosen == nullptr) throw Error(ErrorKind::kInvalidArgument, problem_);
    return {chat, *chosen, chosen->framing() ? chosen->framing() : framing_};
  }

  /// The one token that is spelled so, if there is one.
  std::optional<Token> token_for(std::string_view text) const {
    for (const Token token : vocabulary.tokenize(text, {.add_special = false})) {
      if (vocabulary.spelled(token) == text) return token;
    }
    return std::nullopt;
  }

  void add_stops(Request& request, const ChatPrompt& prompt) const {
    const ReplyShape& shape = prompt.shape();
    const std::string markers = markers_of(shape);
    std::vector<std::string_view> stops;
    if (markers.find(prompt.end_of_turn()) == std::string::npos) stops = {prompt.end_of_turn()};
    if (shape.framing) stops.push_back(shape.framing->stop);
    if (shape.format) stops.push_back(shape.format->stop);
    std::erase(stops, "");
    for (const std::string_view stop : stops) {
      request.stop.emplace_back(stop);
      // A special token has no text for a stop text to match.
      if (const std::optional<Token> token = token_for(stop)) request.stop_tokens.push_back(*token);
    }
    for (const auto& [name, token] : tokenizer.specials()) {
      if (markers.find(name) != std::string::npos) request.spelled_tokens.push_back(token);
    }
    std::ranges::sort(request.spelled_tokens);
  }

  std::vector<Token> tokenize(const ChatPrompt& prompt, const ImageTokens& images,
                              int context_tokens) const {
    vocabulary.check_may_fit(prompt.text().text, context_tokens);
    std::vector<Token> tokens = tokenizer.tokenize(prompt.text(), images, context_tokens);
    if (has_encoder && llama_vocab_get_add_eos(vocabulary.get()))
      tokens.push_back(llama_vocab_eos(vocabulary.get()));
    return tokens;
  }

  Reasoning reasoning(const Chat& chat, const ReplyShape& shape) const {
    const Framing& framing = present(shape.framing);
    // A template with no switch has its reasoning closed as soon as it is open.
    const std::optional<int> budget = chat.thinking == false ? 0 : chat.reasoning_budget;
    // Only the model can choose between content and a call.
    const std::string closing = fmt::format(
        "{}{}{}{}{}", framing.before_end, framing.end, framing.after_end, framing.bridge,
        shape.tools.empty() ? spell_pattern(framing.content_start) : "");
    Reasoning reasoning{shape.starts_in_reasoning ? "" : framing.start, framing.end, budget};
    if (!budget) return reasoning;
    if (chat.thinking != false && !chat.reasoning_budget_message.empty())
      reasoning.closing = vocabulary.tokenize_as_output(chat.reasoning_budget_message, false);
    std::ranges::copy(vocabulary.tokenize_as_output(closing),
                      std::back_inserter(reasoning.closing));
    return reasoning;
  }

  /// The grammar reads a special token by its name, though the output would not have it.
  void ban_silent_tokens(Request& request) const {
    for (const auto& [name, token] : tokenizer.specials()) {
      if (!llama_vocab_is_eog(vocabulary.get(), token) &&
          !std::ranges::binary_search(request.spelled_tokens, token)) {
        request.sampling.logit_bias[token] = -std::numeric_limits<float>::infinity();
      }
    }
  }

  const Vocabulary& vocabulary;
  PromptTokenizer tokenizer;
  std::string source;
  bool has_encoder;

 private:
  Json token_names() const {
    return {{"bos_token", vocabulary.start_name()}, {"eos_token", vocabulary.end_name()}};
  }

  std::optional<ChatTemplate> plain_;
  std::optional<ChatTemplate> with_tools_;
  std::string problem_;
  std::optional<Framing> framing_;
};

ChatModel::ChatModel(const ModelFile& model, const Vocabulary& vocabulary,
                     const std::string& source)
    : parts_(std::make_unique<Parts>(model, vocabulary, source)) {}

ChatModel::~ChatModel() = default;

const std::string& ChatModel::template_source() const { return parts_->source; }

std::string_view ChatModel::tool_format() const {
  const ChatTemplate* const chosen = parts_->find_template(true);
  if (chosen == nullptr || chosen->emulates_tools()) return "emulated";
  return chosen->call_format().name;
}

std::string ChatModel::prompt(const Chat& chat) const { return parts_->read(chat).text().text; }

std::vector<Token> ChatModel::tokens(const Chat& chat, const ImageTokens& images,
                                     int context_tokens) const {
  return parts_->tokenize(parts_->read(chat), images, context_tokens);
}

ChatTurn ChatModel::turn(const Chat& chat, const ImageTokens& images, int context_tokens,
                         bool with_boundaries) const {
  const Clock::time_point began = Clock::now();
  const ChatPrompt prompt = parts_->read(chat);
  const Clock::time_point rendered = Clock::now();
  const ReplyShape& shape = prompt.shape();
  Request request{.prompt = parts_->tokenize(prompt, images, context_tokens)};
  if (with_boundaries) {
    for (const MarkedText& other : prompt.likely_successors()) {
      const std::vector<Token> tokens = parts_->tokenizer.tokenize(other, images, context_tokens);
      request.boundaries.push_back(
          static_cast<int>(std::ranges::mismatch(tokens, request.prompt).in1 - tokens.begin()));
    }
  }
  request.preparation = {began, rendered, Clock::now()};
  parts_->add_stops(request, prompt);
  if (shape.framing && !shape.framing->start.empty() &&
      (shape.starts_in_reasoning || !shape.starts_in_content)) {
    request.reasoning = parts_->reasoning(chat, shape);
  }
  ReplyGrammar grammar = make_reply_grammar(shape, chat.schema);
  request.grammar = std::move(grammar.text);
  if (chat.schema || shape.must_call) parts_->ban_silent_tokens(request);
  return {std::move(request), make_reply_parser(shape), std::move(grammar.unenforced)};
}

std::vector<std::string> ChatModel::constrain(Request& request, const OutputSchema& schema) const {
  ReplyGrammar grammar = make_reply_grammar({}, schema);
  request.grammar = std::move(grammar.text);
  parts_->ban_silent_tokens(request);
  return grammar.unenforced;
}

}  // namespace baton
