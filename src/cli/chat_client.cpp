#include "cli/chat_client.h"

#include "base/fail.h"
#include "base/http_client.h"
#include "base/text.h"
#include "base/types.h"
#include "model/json_file.h"

namespace baton::cli {
namespace {

SortedJson parse_reply(std::string_view text) {
  try {
    return parse_model_json(text, "the server's reply");
  } catch (const Error& error) {
    throw Error(ErrorKind::kUnavailable, error.what());
  }
}

/// The message in an error's envelope, or else the start of the text.
std::string refusal_message(const std::string& text) {
  const SortedJson body = SortedJson::parse(text, nullptr, false);
  const SortedJson& message = member(member(body, "error"), "message");
  return message.is_string() ? message.get<std::string>() : text.substr(0, 300);
}

ChatClient::Piece read_piece(const SortedJson& event) {
  ChatClient::Piece piece;
  for (const SortedJson& choice : member(event, "choices")) {
    const SortedJson& delta = member(choice, "delta");
    piece.text += member_or<std::string>(delta, "content", "");
    piece.reasoning +=
        member_or(delta, "reasoning_content", member_or<std::string>(delta, "reasoning", ""));
    piece.hit_limit = member_or<std::string>(choice, "finish_reason", "") == "length";
  }
  return piece;
}

void read_event(const SortedJson& event, std::chrono::duration<double> elapsed, TimedReply& reply) {
  const ChatClient::Piece piece = read_piece(event);
  reply.text += piece.text;
  if (!piece.text.empty() || !piece.reasoning.empty()) reply.arrivals.push_back(elapsed);
  if (const SortedJson& usage = member(event, "usage"); !usage.is_null()) {
    reply.prompt_tokens = member_or(usage, "prompt_tokens", 0);
    reply.generated_tokens = member_or(usage, "completion_tokens", 0);
    reply.cached_tokens = member_or(member(usage, "prompt_tokens_details"), "cached_tokens", 0);
  }
}

}  // namespace

template <typename OnData>
void ChatClient::call(const std::string& route, const std::string& body, const OnData& on_data,
                      const std::function<bool()>& should_stop) const {
  std::string refusal;
  bool has_answered = false;
  const auto receive = [&](long /*status*/, std::span<const char> data) {
    has_answered = true;
    on_data({data.data(), data.size()});
  };
  long status = 0;
  try {
    status = http_call({.url = url_ + route,
                        .token = api_key_,
                        .on_data = receive,
                        .body = body,
                        .refusal = &refusal,
                        .should_stop = should_stop});
  } catch (const SortedJson::exception& error) {
    fail(ErrorKind::kUnavailable, "{}{} does not answer as OpenAI's API does: {}", url_, route,
         error.what());
  } catch (const Error& error) {
    if (has_answered) throw;
    fail(ErrorKind::kUnavailable,
         "no server answers; start one with `baton serve`, or give its URL ({})", error.what());
  }
  if (status / 100 != 2) {
    fail(ErrorKind::kUnavailable, "{}{} answered {}: {}{}", url_, route, status,
         refusal_message(refusal), status == 401 ? "; give a key with --api-key" : "");
  }
}

template <typename Body, typename OnEvent>
void ChatClient::call_chat(Body body, std::span<const ChatMessage> messages,
                           const OnEvent& on_event,
                           const std::function<bool()>& should_stop) const {
  body["model"] = model_;
  body["stream"] = true;
  for (const ChatMessage& message : messages)
    body["messages"].push_back({{"role", message.role}, {"content", message.content}});
  std::string unread;
  const auto on_data = [&](std::string_view data) {
    unread += data;
    for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos;
         unread.erase(0, end + 1)) {
      if (!unread.starts_with("data:")) continue;
      const std::string_view text = trim(std::string_view(unread).substr(5, end - 5));
      if (text == "[DONE]") continue;
      const SortedJson event = parse_reply(text);
      if (!member(event, "error").is_null())
        fail(ErrorKind::kUnavailable, "the stream failed: {}", refusal_message(std::string(text)));
      on_event(event);
    }
  };
  call("/chat/completions", body.dump(), on_data, should_stop);
}

ChatClient::ChatClient(std::string url, std::string api_key, std::string model)
    : url_(std::move(url)), api_key_(std::move(api_key)), model_(std::move(model)) {
  if (url_.find("://") == std::string::npos) url_ = "http://" + url_;
  while (url_.ends_with('/')) url_.pop_back();
  if (!url_.ends_with("/v1")) url_ += "/v1";
  if (!model_.empty()) return;
  const SortedJson listing = parse_reply(get("/models"));
  int best = -1;
  for (const SortedJson& one : member(listing, "data")) {
    const SortedJson& kind = member(member(one, "meta"), "kind");
    const int rank = (kind != "embedding" && kind != "reranking" ? 2 : 0) +
                     (member(member(one, "status"), "value") == "loaded" ? 1 : 0);
    if (rank <= best || !member(one, "id").is_string()) continue;
    best = rank;
    model_ = one["id"];
  }
  if (best < 0)
    fail(ErrorKind::kUnavailable, "{}/models lists no model; name one with --model-name", url_);
}

std::string ChatClient::get(const std::string& route) const {
  std::string body;
  call(route, "", [&](std::string_view data) { body += data; });
  return body;
}

TimedReply ChatClient::chat(std::span<const ChatMessage> messages, int max_tokens,
                            bool ignore_eos) const {
  SortedJson body = {{"max_tokens", max_tokens}, {"stream_options", {{"include_usage", true}}}};
  if (ignore_eos) body["ignore_eos"] = true;
  TimedReply reply;
  const Clock::time_point start = Clock::now();
  call_chat(std::move(body), messages,
            [&](const SortedJson& event) { read_event(event, Clock::now() - start, reply); });
  if (reply.generated_tokens == 0) reply.generated_tokens = static_cast<int>(reply.arrivals.size());
  return reply;
}

void ChatClient::stream(std::span<const ChatMessage> messages,
                        const std::function<void(const Piece&)>& on_piece,
                        const std::function<bool()>& should_stop) const {
  call_chat(
      SortedJson::object(), messages, [&](const SortedJson& event) { on_piece(read_piece(event)); },
      should_stop);
}

}  // namespace baton::cli
