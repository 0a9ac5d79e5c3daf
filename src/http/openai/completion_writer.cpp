#include "http/openai/completion_writer.h"

#include <ctime>

namespace baton::http {
namespace {

Json choice_of(int index, const Json& members, const char* reason) {
  Json choice = {{"index", index}, {"logprobs", nullptr}};
  choice.update(members);
  choice["finish_reason"] = reason != nullptr ? Json(reason) : Json();
  return choice;
}

}  // namespace

CompletionWriter::CompletionWriter(const Field& body, std::string model, Names names, int prompts,
                                   int samples)
    : ReplyWriter(body["stream"].flag(false)),
      id_(random_id(names.id_prefix)),
      created_(std::time(nullptr)),
      model_(std::move(model)),
      object_(streams() ? names.chunk : names.whole),
      include_usage_(body["stream_options"]["include_usage"].flag(false)),
      samples_(samples),
      reasons_(static_cast<std::size_t>(prompts) * samples) {}

Json CompletionWriter::envelope(Json choices) const {
  Json reply = {{"id", id_},
                {"object", object_},
                {"created", created_},
                {"model", model_},
                {"choices", std::move(choices)}};
  if (streams() && include_usage_) reply["usage"] = nullptr;
  return reply;
}

void CompletionWriter::send_chunk(int choice, const Json& members) {
  if (streams()) send(envelope(Json::array({choice_of(choice, members, nullptr)})));
}

void CompletionWriter::keep_alive() {
  const auto open = std::ranges::find(reasons_, nullptr);
  send_chunk(static_cast<int>(open - reasons_.begin()), empty_chunk(false));
}

void CompletionWriter::finish(int choice, const Summary& summary, const char* stop_reason) {
  reasons_[choice] = summary.reason == FinishReason::kLength ? "length" : stop_reason;
  total_.generated_tokens += summary.generated_tokens;
  total_.reasoning_tokens += summary.reasoning_tokens;
  if (choice % samples_ == 0) {
    total_.prompt_tokens += summary.prompt_tokens;
    total_.cached_tokens += summary.cached_tokens;
  }
  if (choice == 0) timings_ = timings(summary);
  Json chunk = envelope(Json::array({choice_of(choice, empty_chunk(true), reasons_[choice])}));
  if (!include_usage_) chunk["timings"] = timings(summary);
  send(chunk);
}

Json CompletionWriter::close() {
  Json all = Json::array();
  for (int i = 0; i < choices() && !streams(); ++i)
    all.push_back(choice_of(i, whole_choice(i), reasons_[i]));
  Json reply = envelope(std::move(all));
  reply["usage"] = {{"prompt_tokens", total_.prompt_tokens},
                    {"completion_tokens", total_.generated_tokens},
                    {"total_tokens", total_.prompt_tokens + total_.generated_tokens},
                    {"prompt_tokens_details", {{"cached_tokens", total_.cached_tokens}}},
                    {"completion_tokens_details", {{"reasoning_tokens", total_.reasoning_tokens}}}};
  reply["timings"] = timings_;
  if (include_usage_) send(reply);
  send_done();
  return reply;
}

}  // namespace baton::http
