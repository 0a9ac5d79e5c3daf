// llama-server's own routes: POST /completion and GET /props

#include <fmt/format.h>

#include "http/apis.h"
#include "http/generate.h"
#include "http/openai_logprobs.h"
#include "http/prompts.h"

namespace baton::http {
namespace {

Json describe_settings(const SamplingOptions& sampling, std::optional<int> max_tokens) {
  return {{"seed", sampling.seed ? Json(*sampling.seed) : Json(-1)},
          {"temperature", sampling.temperature},
          {"top_k", sampling.top_k},
          {"top_p", sampling.top_p},
          {"min_p", sampling.min_p},
          {"repeat_last_n", sampling.repeat_last_n},
          {"repeat_penalty", sampling.repeat_penalty},
          {"presence_penalty", sampling.presence_penalty},
          {"frequency_penalty", sampling.frequency_penalty},
          {"n_predict", max_tokens.value_or(-1)}};
}

class NativeWriter final : public ReplyWriter {
 public:
  NativeWriter(const Field& body, const Service& service, const Prompts& prompts, int samples)
      : ReplyWriter(body["stream"].flag(false)),
        model_(service.model_name()),
        returns_tokens_(body["return_tokens"].flag(false)),
        samples_(samples),
        results_(prompts.turns.size() * samples) {
    const Request& first = prompts.turns.front().request;
    settings_ = describe_settings(first.sampling, first.max_tokens);
    for (const ChatTurn& turn : prompts.turns)
      prompts_.push_back(service.engine.detokenize(turn.request.prompt));
  }

  void add(int choice, std::span<const ReplyPiece> /*pieces*/, const Output& output) override {
    // A whole reply gets each choice's output at once.
    if (streams() && !output.tokens.empty()) send(describe(choice, output, true));
    if (!output.summary) return;
    const Summary& summary = *output.summary;
    const char* const stop = summary.stop_text.empty() ? "eos" : "word";
    Json result = describe(choice, streams() ? Output() : output, returns_tokens_);
    result.update({{"stop", true},
                   {"model", model_},
                   {"tokens_predicted", summary.generated_tokens},
                   {"tokens_evaluated", summary.prompt_tokens},
                   {"tokens_cached", summary.cached_tokens},
                   {"generation_settings", settings_},
                   {"prompt", prompts_[choice / samples_]},
                   {"truncated", false},
                   {"stop_type", summary.reason == FinishReason::kLength ? "limit" : stop},
                   {"stopping_word", summary.stop_text},
                   {"timings", timings(summary)}});
    send(result);
    results_[choice] = std::move(result);
  }

  void keep_alive() override { send(describe(0, {}, true)); }
  Json close() override { return results_.size() == 1 ? results_[0] : Json(results_); }

 private:
  static Json describe(int choice, const Output& output, bool with_tokens) {
    Json result = {{"index", choice},
                   {"content", output.text},
                   {"tokens", with_tokens ? output.tokens : std::vector<Token>()},
                   {"stop", false},
                   {"id_slot", -1}};
    if (!output.logprobs.empty())
      result["completion_probabilities"] = logprob_entries(output.logprobs, true);
    return result;
  }

  std::string model_;
  bool returns_tokens_;
  int samples_;
  Json settings_;
  std::vector<std::string> prompts_;
  std::vector<Json> results_;
};

}  // namespace

Reply native_completion(const Service& service, const Incoming& incoming) {
  const Json json = parse_body(incoming.body);
  const Field body(json);
  refuse_unless(body["post_sampling_probs"], "[false]");
  refuse_unless(body["lora"], "[[]]");
  const int samples = read_samples(body);
  Prompts prompts = read_prompts(body, service, incoming);
  if (const int top = body["n_probs"].integer(0); top > 0) {
    for (ChatTurn& turn : prompts.turns) turn.request.logprobs = top;
  }
  const auto writer = std::make_shared<NativeWriter>(body, service, prompts, samples);
  return generate(std::move(prompts.turns), samples, writer, service, incoming);
}

Reply native_properties(const Service& service, const Incoming& /*incoming*/) {
  const ModelInfo& model = service.engine.model();
  const RequestDefaults& defaults = service.options.defaults;
  return {
      200,
      serialize({{"default_generation_settings",
                  {{"params", describe_settings(defaults.sampling, defaults.max_tokens)},
                   {"n_ctx", model.context_tokens}}},
                 {"total_slots", model.parallel},
                 {"model_alias", service.model_name()},
                 {"model_path", model.path.string()},
                 {"modalities", {{"vision", model.reads_images}, {"audio", false}}},
                 {"chat_template", model.chat_template},
                 {"chat_template_caps", {{"supports_tools", true}, {"supports_tool_calls", true}}},
                 {"tool_format", model.tool_format},
                 {"bos_token", model.start_token},
                 {"eos_token", model.end_token},
                 {"build_info", fmt::format("baton {}", version())}})};
}

}  // namespace baton::http
