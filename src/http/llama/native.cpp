// llama-server's own routes for text: POST /completion and /infill, and GET /props

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "http/apis.h"
#include "http/generate.h"
#include "http/openai_logprobs.h"
#include "http/prompts.h"
#include "http/sampling.h"

namespace baton::http {
namespace {

Json describe_settings(const SamplingOptions& sampling, std::optional<int> max_tokens) {
  Json settings = describe_sampling(sampling);
  settings["n_predict"] = max_tokens.value_or(-1);
  return settings;
}

/// Only the members at these paths, such as "generation_settings/seed", or all if there are none.
Json selected(Json whole, const std::vector<std::string>& paths) {
  if (paths.empty()) return whole;
  Json parts = Json::object();
  for (const std::string& path : paths) {
    const Json* part = &whole;
    for (const std::string& key : split_trimmed(path, '/'))
      part = part != nullptr && part->contains(key) ? &(*part)[key] : nullptr;
    if (part != nullptr) parts[path] = *part;
  }
  return parts;
}

/// Probabilities in place of logprobs, without the tokens that sampling has ruled out.
Json as_probabilities(Json entry) {
  entry["prob"] = std::exp(entry["logprob"].get<double>());
  entry.erase("logprob");
  if (!entry.contains("top_logprobs")) return entry;
  Json top = Json::array();
  for (const Json& other : entry["top_logprobs"]) {
    if (Json one = as_probabilities(other); one["prob"] > 0) top.push_back(std::move(one));
  }
  entry.erase("top_logprobs");
  entry["top_probs"] = std::move(top);
  return entry;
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
    gives_probabilities_ = first.logprobs_after_sampling;
    constexpr std::size_t kMostFields = 256;
    const Field fields = body["response_fields"];
    if (fields.json().size() > kMostFields) fields.reject("is too long");
    for (const Field& path : fields.any_elements()) fields_.push_back(path.text());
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
    result = selected(std::move(result), fields_);
    send(result);
    results_[choice] = std::move(result);
  }

  void keep_alive() override { send(describe(0, {}, true)); }
  Json close() override { return results_.size() == 1 ? results_[0] : Json(results_); }

 private:
  Json describe(int choice, const Output& output, bool with_tokens) const {
    Json result = {{"index", choice},
                   {"content", output.text},
                   {"tokens", with_tokens ? output.tokens : std::vector<Token>()},
                   {"stop", false},
                   {"id_slot", -1}};
    for (const Json& entry : logprob_entries(output.logprobs, true)) {
      result["completion_probabilities"].push_back(gives_probabilities_ ? as_probabilities(entry)
                                                                        : entry);
    }
    return result;
  }

  std::string model_;
  bool returns_tokens_;
  int samples_;
  bool gives_probabilities_ = false;
  std::vector<std::string> fields_;
  Json settings_;
  std::vector<std::string> prompts_;
  std::vector<Json> results_;
};

Reply complete_natively(const Service& service, const Incoming& incoming,
                        decltype(read_prompts) read) {
  const Json json = parse_request(service, incoming);
  const Field body(json);
  const int samples = read_samples(body);
  Prompts prompts = read(body, service, incoming);
  for (ChatTurn& turn : prompts.turns) {
    if (const int top = body["n_probs"].integer(0); top > 0)
      turn.request.logprobs = top_logprobs(top, turn);
    turn.request.logprobs_after_sampling = body["post_sampling_probs"].flag(false);
  }
  const auto writer = std::make_shared<NativeWriter>(body, service, prompts, samples);
  return generate(std::move(prompts.turns), samples, writer, service, incoming);
}

}  // namespace

Reply native_completion(const Service& service, const Incoming& incoming) {
  return complete_natively(service, incoming, read_prompts);
}

Reply native_infill(const Service& service, const Incoming& incoming) {
  return complete_natively(service, incoming, read_infill);
}

Reply native_properties(const Service& service, const Incoming& /*incoming*/) {
  const ModelInfo& model = service.engine.model();
  const RequestDefaults& defaults = service.options.defaults;
  const Json fields = parse_request(service, {.body = "{}"});
  std::vector<std::string> ignored;
  const SamplingOptions sampling = read_sampling(Field(fields), service, ignored);
  return {
      200,
      serialize({{"default_generation_settings",
                  {{"params", describe_settings(sampling, defaults.max_tokens)},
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
