#include "cli/chat_client.h"

#include "base/fail.h"
#include "base/http_client.h"
#include "base/text.h"
#include "base/types.h"
#include "model/json_file.h"

namespace baton::cli {
namespace {

Json parse_reply(std::string_view text) {
  try {
    return parse_model_json(text, "the server's reply");
  } catch (const Error& error) {
    throw Error(ErrorKind::kUnavailable, error.what());
  }
}

void read_event(const Json& event, std::chrono::duration<double> elapsed, TimedReply& reply) {
  if (const Json& error = member(event, "error"); !error.is_null()) {
    fail(ErrorKind::kUnavailable, "the stream failed: {:.300}", error.dump());
  }
  for (const Json& choice : member(event, "choices")) {
    const Json& delta = member(choice, "delta");
    const auto text = member_or<std::string>(delta, "content", "");
    reply.text += text;
    if (!text.empty() || !member_or<std::string>(delta, "reasoning_content", "").empty())
      reply.arrivals.push_back(elapsed);
  }
  if (const Json& usage = member(event, "usage"); !usage.is_null()) {
    reply.prompt_tokens = member_or(usage, "prompt_tokens", 0);
    reply.generated_tokens = member_or(usage, "completion_tokens", 0);
    reply.cached_tokens = member_or(member(usage, "prompt_tokens_details"), "cached_tokens", 0);
  }
}

}  // namespace

template <typename OnData>
void ChatClient::call(const std::string& route, const std::string& body,
                      const OnData& on_data) const {
  std::string refusal;
  try {
    const long status = http_call(
        {.url = url_ + route,
         .token = api_key_,
         .on_data = [&](long /*status*/,
                        std::span<const char> data) { on_data({data.data(), data.size()}); },
         .body = body,
         .refusal = &refusal});
    if (status / 100 != 2)
      fail(ErrorKind::kUnavailable, "{}{} answered {}: {}", url_, route, status, refusal);
  } catch (const Json::exception& error) {
    fail(ErrorKind::kUnavailable, "{}{} does not answer as OpenAI's API does: {}", url_, route,
         error.what());
  }
}

ChatClient::ChatClient(std::string url, std::string api_key, std::string model)
    : url_(std::move(url)), api_key_(std::move(api_key)), model_(std::move(model)) {
  if (url_.find("://") == std::string::npos) url_ = "http://" + url_;
  while (url_.ends_with('/')) url_.pop_back();
  if (!url_.ends_with("/v1")) url_ += "/v1";
  if (!model_.empty()) return;
  std::string listing;
  call("/models", "", [&](std::string_view data) { listing += data; });
  const Json models = member(parse_reply(listing), "data");
  if (!models.is_array() || models.empty() || !member(models[0], "id").is_string()) {
    fail(ErrorKind::kUnavailable, "{}/models lists no model; name one with --model-name", url_);
  }
  model_ = models[0]["id"];
}

TimedReply ChatClient::chat(std::span<const ChatMessage> messages, int max_tokens,
                            bool ignore_eos) const {
  Json body = {{"model", model_},
               {"max_tokens", max_tokens},
               {"stream", true},
               {"stream_options", {{"include_usage", true}}}};
  for (const ChatMessage& message : messages)
    body["messages"].push_back({{"role", message.role}, {"content", message.content}});
  if (ignore_eos) body["ignore_eos"] = true;

  TimedReply reply;
  std::string unread;
  const Clock::time_point start = Clock::now();
  call("/chat/completions", body.dump(), [&](std::string_view data) {
    unread += data;
    for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos;
         unread.erase(0, end + 1)) {
      if (!unread.starts_with("data:")) continue;
      const std::string_view event = trim(std::string_view(unread).substr(5, end - 5));
      if (event != "[DONE]") read_event(parse_reply(event), Clock::now() - start, reply);
    }
  });
  if (reply.generated_tokens == 0) reply.generated_tokens = static_cast<int>(reply.arrivals.size());
  return reply;
}

}  // namespace baton::cli
