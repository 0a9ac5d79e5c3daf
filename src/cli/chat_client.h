#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "baton/engine.h"

namespace baton::cli {

/// A streamed reply, as its client saw it.
struct TimedReply {
  std::string text;
  /// When each piece of text came, counted from the request.
  std::vector<std::chrono::duration<double>> arrivals;
  /// From the server's usage. Without that, each piece counts as a token.
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int generated_tokens = 0;
};

/// Talks to any OpenAI-compatible server. Failures throw `kUnavailable`. For any thread.
class ChatClient {
 public:
  /// `url` may end in `/v1` or not. With no `model`, it asks the server for its first that chats.
  ChatClient(std::string url, std::string api_key, std::string model);

  const std::string& model() const { return model_; }
  /// The body of a route under `/v1`.
  std::string get(const std::string& route) const;

  TimedReply chat(std::span<const ChatMessage> messages, int max_tokens, bool ignore_eos) const;

  struct Piece {
    std::string reasoning;
    std::string text;
    /// The reply ends here for want of tokens.
    bool hit_limit = false;
  };
  /// Streams a reply under the server's own defaults. Once `should_stop` is true, it hangs up and
  /// throws.
  void stream(std::span<const ChatMessage> messages,
              const std::function<void(const Piece&)>& on_piece,
              const std::function<bool()>& should_stop) const;

 private:
  template <typename OnData>
  void call(const std::string& route, const std::string& body, const OnData& on_data,
            const std::function<bool()>& should_stop = {}) const;
  template <typename Body, typename OnEvent>
  void call_chat(Body body, std::span<const ChatMessage> messages, const OnEvent& on_event,
                 const std::function<bool()>& should_stop = {}) const;

  std::string url_;
  std::string api_key_;
  std::string model_;
};

}  // namespace baton::cli
