#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cli/serve_flags.h"
#include "engine/sampler.h"
#include "model/json_file.h"

namespace baton::cli {
namespace {

template <typename Number>
void add_sampling_flag(Flags& flags, std::string_view names, SamplingOptions& sampling,
                       Number SamplingOptions::* field, std::string help) {
  constexpr bool kIsWhole = std::is_integral_v<Number>;
  const auto store = [&sampling, field](const std::string& text) {
    if constexpr (kIsWhole) {
      sampling.*field = to_int(text);
    } else {
      sampling.*field = static_cast<float>(std::clamp(to_number(text), -1e30, 1e30));
    }
    // In llama-server, a temperature below 0 is greedy too.
    sampling.temperature = std::max(sampling.temperature, 0.0F);
    check_sampling(sampling);
  };
  flags.add_with(names, kIsWhole ? ValueKind::kInteger : ValueKind::kNumber, store, std::move(help))
      .by_default(fmt::to_string(sampling.*field));
}

/// A count for which -1 stands for no limit.
void add_limit_flag(Flags& flags, std::string_view names, std::optional<int>& limit,
                    std::string help) {
  const auto store = [&limit](const std::string& text) {
    const int count = to_int(text);
    // llama-server's -2 means until the context is full, where every reply ends.
    if (count < -2) fail(ErrorKind::kInvalidArgument, "must be -1 or more, not {}", count);
    if (count >= 0) limit = count;
  };
  flags.add_with(names, ValueKind::kInteger, store, std::move(help)).by_default("-1");
}

void add_sampling_flags(Flags& flags, SamplingOptions& sampling) {
  using Options = SamplingOptions;
  add_sampling_flag(flags, "--temp,--temperature", sampling, &Options::temperature,
                    "The temperature of requests that give none; 0 picks the likeliest token");
  add_sampling_flag(flags, "--top-k", sampling, &Options::top_k,
                    "Keep this many of the likeliest tokens; 0 for all");
  add_sampling_flag(flags, "--top-p", sampling, &Options::top_p,
                    "Keep the likeliest tokens that together have this probability");
  add_sampling_flag(flags, "--min-p", sampling, &Options::min_p,
                    "Drop tokens less likely than this share of the likeliest");
  add_sampling_flag(flags, "--repeat-penalty", sampling, &Options::repeat_penalty,
                    "Divides the logits of recent tokens");
  add_sampling_flag(flags, "--presence-penalty", sampling, &Options::presence_penalty,
                    "Is taken once from the logits of recent tokens");
  add_sampling_flag(flags, "--frequency-penalty", sampling, &Options::frequency_penalty,
                    "Is taken from them once for each use");
  add_sampling_flag(flags, "--repeat-last-n", sampling, &Options::repeat_last_n,
                    "How many tokens count as recent; -1 for all");
  const auto store_seed = [&sampling](const std::string& text) {
    const std::optional<std::int64_t> seed = parse_integer(trim(text));
    if (!seed) fail(ErrorKind::kInvalidArgument, "must be a whole number, not '{}'", text);
    // llama.cpp also spells -1 without a sign.
    if (*seed != -1 && *seed != std::int64_t{std::numeric_limits<std::uint32_t>::max()})
      sampling.seed = static_cast<std::uint64_t>(*seed);
  };
  flags.add_with("-s,--seed", ValueKind::kInteger, store_seed, "The seed; -1 for a random one")
      .by_default("-1");
}

std::string checked_template(std::string source) {
  if (source == "chatml" || source.find("{{") != std::string::npos ||
      source.find("{%") != std::string::npos) {
    return source;
  }
  fail(ErrorKind::kInvalidArgument,
       "'{:.60}' is not a Jinja template, and the only built-in one is chatml; give a Jinja file "
       "with --chat-template-file, or use the model's own",
       source);
}

void add_template_flags(Flags& flags, std::string& source, std::string& arguments) {
  flags.add_with(
      "--chat-template", ValueKind::kText,
      [&source](const std::string& text) { source = checked_template(text); },
      "A Jinja template's source, or chatml (default: the model's own)");
  flags
      .add_with(
          "--chat-template-file", ValueKind::kPath,
          [&source](const std::string& path) { source = checked_template(read_edited_text(path)); },
          "The same, from a file")
      .instead_of("chat-template");
  flags.add_with(
      "--chat-template-kwargs", ValueKind::kJson,
      [&arguments](const std::string& text) {
        if (!parse_model_json(text, "the value").is_object())
          fail(ErrorKind::kInvalidArgument, R"(must be a JSON object, such as {{"a": 1}})");
        arguments = text;
      },
      "Variables for the template");
}

}  // namespace

void add_reply_flags(Flags& flags, RequestDefaults& defaults, std::string& chat_template) {
  add_sampling_flags(flags, defaults.sampling);
  add_limit_flag(flags, "-n,--n-predict,--predict", defaults.max_tokens,
                 "max_tokens for requests that give none; -1 for no limit");
  add_template_flags(flags, chat_template, defaults.template_arguments);
  flags
      .add_with(
          "-rea,--reasoning", ValueKind::kWord,
          [&defaults](const std::string& text) { defaults.thinking = to_bool_or_auto(text); },
          "Whether the model reasons first: on, off, or auto for as its template has it")
      .by_default("auto");
  add_limit_flag(flags, "--reasoning-budget", defaults.reasoning_budget,
                 "The most tokens of reasoning; -1 for no limit");
  flags.add_choice<bool>("--reasoning-format", defaults.separate_reasoning,
                         {{"auto", true}, {"deepseek", true}, {"none", false}},
                         "auto and deepseek put reasoning in its own field; none leaves it in the "
                         "content");
  flags.add_bare("--prefill-assistant,!--no-prefill-assistant", defaults.prefill_assistant,
                 "Whether the reply continues a last message of the assistant's, as by default");
}

}  // namespace baton::cli
