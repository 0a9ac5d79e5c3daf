#include "http/prompts.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"

namespace baton::http {
namespace {

constexpr std::size_t kMostPrompts = 2048;
constexpr int kMostSamples = 128;
/// Each prompt has its own copy of the grammar and the biases.
constexpr std::size_t kMostCopiedBytes = std::size_t{256} << 20;

bool has_number(const Json& list) {
  return std::ranges::any_of(list.get_ref<const Json::array_t&>(), &Json::is_number);
}

std::vector<Token> prompt_tokens(const Field& prompt, const Engine& engine) {
  if (prompt.json().is_object()) {
    refuse_unless(prompt["multimodal_data"], "[[]]");
    return engine.text_request(prompt["prompt_string"].text()).prompt;
  }
  if (!prompt.json().is_array()) return engine.text_request(prompt.text()).prompt;
  if (std::ranges::none_of(prompt.json().get_ref<const Json::array_t&>(), &Json::is_string))
    return prompt.tokens();
  std::vector<Token> tokens;
  for (const Field& part : prompt.elements()) {
    const std::vector<Token> more =
        part.json().is_string() ? engine.tokenize(part.text(), {.add_special = tokens.empty()})
                                : std::vector<Token>{part.integer(-1)};
    tokens.insert(tokens.end(), more.begin(), more.end());
  }
  return tokens;
}

/// A turn that lacks only its prompt.
ChatTurn read_text_settings(const Field& body, const Service& service, const Incoming& incoming) {
  ChatTurn turn;
  if (const std::optional<OutputSchema> schema = read_output_format(body, body["response_format"]))
    turn.unenforced = service.engine.constrain(turn.request, *schema);
  read_generation(body, service, incoming, turn);
  return turn;
}

}  // namespace

Prompts read_infill(const Field& body, const Service& service, const Incoming& incoming) {
  Infill infill{.prefix = body["input_prefix"].text(),
                .suffix = body["input_suffix"].text(),
                .prompt = body["prompt"].text_or(""),
                .suffix_first = body["spm_infill"].flag(false)};
  for (const Field& chunk : body["input_extra"].any_elements())
    infill.chunks.push_back({chunk["filename"].text_or("tmp"), chunk["text"].text()});
  ChatTurn turn = read_text_settings(body, service, incoming);
  Request own = service.engine.infill_request(infill);
  turn.request.prompt = std::move(own.prompt);
  turn.request.preparation = own.preparation;
  return {{std::move(turn)}, {std::nullopt}};
}

Prompts read_prompts(const Field& body, const Service& service, const Incoming& incoming) {
  const ChatTurn shared = read_text_settings(body, service, incoming);
  Infill infill{.suffix = body["suffix"].text_or(""),
                .suffix_first = body["spm_infill"].flag(false)};

  const Field given = body["prompt"];
  const bool is_list =
      given.json().is_array() && !given.json().empty() && !has_number(given.json());
  const Request& common = shared.request;
  std::size_t copied = infill.suffix.size() + common.grammar.size() + common.tenant.size() +
                       (64 * common.sampling.logit_bias.size());
  for (const std::string& stop : common.stop) copied += sizeof(std::string) + stop.size();
  const std::size_t most = std::min(kMostPrompts, kMostCopiedBytes / copied);
  if (is_list && given.json().size() > most)
    given.reject(fmt::format("may have at most {} prompts", most));

  Prompts prompts;
  for (const Field& prompt : is_list ? given.elements() : std::vector{given}) {
    Request& request = prompts.turns.emplace_back(shared).request;
    const Clock::time_point began = Clock::now();
    if (infill.suffix.empty()) {
      request.prompt = prompt_tokens(prompt, service.engine);
    } else {
      infill.prefix = prompt.text();
      request.prompt = service.engine.infill_request(infill).prompt;
    }
    request.preparation = {.began = began, .tokenized = Clock::now()};
    prompts.texts.push_back(prompt.json().is_string() ? std::optional(prompt.text())
                                                      : std::nullopt);
  }
  return prompts;
}

int read_samples(const Field& body) {
  const int samples = body["n"].integer(body["n_cmpl"].integer(1));
  check_range("n", samples, 1, kMostSamples);
  if (body["best_of"].integer(samples) != samples)
    body["best_of"].reject("is not supported by this server; leave it out");
  return samples;
}

}  // namespace baton::http
