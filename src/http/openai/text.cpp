// POST /v1/completions

#include "http/apis.h"
#include "http/generate.h"
#include "http/openai/completion_writer.h"
#include "http/openai_logprobs.h"
#include "http/prompts.h"

namespace baton::http {
namespace {

/// Takes out of the tokens' texts what the tokenizer added, a start token and spaces, so that they
/// add up to the prompt.
void align_with(std::string_view prompt, std::vector<TokenLogprobs>& tokens) {
  for (TokenLogprobs& token : tokens) {
    std::string& bytes = token.chosen.bytes;
    if (!prompt.starts_with(bytes) && bytes.starts_with(' ')) bytes.erase(0, 1);
    if (!prompt.starts_with(bytes) && &token == tokens.data()) bytes.clear();
    prompt.remove_prefix(std::min(prompt.size(), bytes.size()));
    for (Logprob& other : token.top) {
      if (other.token == token.chosen.token) other.bytes = bytes;
    }
  }
}

class TextWriter final : public CompletionWriter {
 public:
  /// `echoes` has the text that each prompt's choices start with.
  TextWriter(const Field& body, std::string model, std::vector<std::string> echoes, int samples,
             bool has_logprobs)
      : CompletionWriter(body, std::move(model), {"cmpl-", "text_completion", "text_completion"},
                         static_cast<int>(echoes.size()), samples),
        echoes_(std::move(echoes)),
        has_logprobs_(has_logprobs),
        texts_(choices()) {}

  void add(int choice, std::span<const ReplyPiece> /*pieces*/, const Output& output) override {
    Text& text = texts_[choice];
    if (!std::exchange(text.has_begun, true)) {
      text.unsent = echoes_[choice / samples()];
      text.logprobs = output.prompt_logprobs;
      align_with(text.unsent, text.logprobs);
    }
    text.unsent += output.text;
    text.logprobs.insert(text.logprobs.end(), output.logprobs.begin(), output.logprobs.end());
    if (streams() && (!text.unsent.empty() || !text.logprobs.empty()))
      send_chunk(choice, whole_choice(choice));
    if (output.summary) finish(choice, *output.summary);
  }

 private:
  struct Text {
    bool has_begun = false;
    std::string unsent;
    std::vector<TokenLogprobs> logprobs;
    std::size_t offset = 0;
  };

  Json whole_choice(int choice) override {
    Text& text = texts_[choice];
    return {
        {"text", std::exchange(text.unsent, {})},
        {"logprobs",
         has_logprobs_ ? logprob_lists(std::exchange(text.logprobs, {}), text.offset) : Json()}};
  }

  Json empty_chunk(bool /*is_last*/) const override { return {{"text", ""}}; }

  std::vector<std::string> echoes_;
  bool has_logprobs_;
  std::vector<Text> texts_;
};

}  // namespace

Reply text_completion(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Field body(json);
  const int samples = read_samples(body);
  const bool echoes = body["echo"].flag(false);
  std::optional<int> logprobs;
  if (const Field count = body["logprobs"]; count.json().is_number()) {
    logprobs = count.integer(0);
  } else if (count.flag(false)) {
    logprobs = body["top_logprobs"].integer(0);
  } else if (const int own = body["n_probs"].integer(0); own > 0) {
    logprobs = own;
  }

  Prompts prompts = read_prompts(body, service, incoming);
  std::vector<std::string> starts(prompts.turns.size());
  for (std::size_t i = 0; i < starts.size(); ++i) {
    Request& request = prompts.turns[i].request;
    if (logprobs) request.logprobs = top_logprobs(*logprobs, prompts.turns[i]);
    request.score_prompt = echoes && logprobs;
    const std::optional<std::string>& text = prompts.texts[i];
    if (echoes) starts[i] = text ? *text : service.engine.detokenize(request.prompt);
  }
  return generate(std::move(prompts.turns), samples,
                  std::make_shared<TextWriter>(body, service.model_name(), std::move(starts),
                                               samples, logprobs.has_value()),
                  service, incoming);
}

}  // namespace baton::http
