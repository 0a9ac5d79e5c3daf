#include "http/openai_logprobs.h"

#include <algorithm>

#include "base/text.h"

namespace baton::http {
namespace {

Json chat_entry(const Logprob& token) {
  return {{"token", valid_utf8(token.bytes)},
          {"logprob", token.logprob},
          {"bytes", std::vector<unsigned char>(token.bytes.begin(), token.bytes.end())}};
}

Json chat_logprobs(std::span<const TokenLogprobs> tokens) {
  Json content = Json::array();
  for (const TokenLogprobs& token : tokens) {
    Json& top = content.emplace_back(chat_entry(token.chosen))["top_logprobs"] = Json::array();
    for (const Logprob& other : token.top) top.push_back(chat_entry(other));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

}  // namespace

Json format_logprobs(Api api, std::span<const TokenLogprobs> tokens, std::size_t& text_offset) {
  if (api == Api::kChat) return chat_logprobs(tokens);
  Json lists;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    lists[name] = Json::array();
  }
  for (const auto& [chosen, others] : tokens) {
    lists["tokens"].push_back(valid_utf8(chosen.bytes));
    lists["token_logprobs"].push_back(chosen.logprob);
    // Of tokens that read the same, the chosen or else the likeliest stays.
    Json& top = lists["top_logprobs"].emplace_back(Json::object());
    top[valid_utf8(chosen.bytes)] = chosen.logprob;
    for (const Logprob& other : others) top.emplace(valid_utf8(other.bytes), other.logprob);
    lists["text_offset"].push_back(text_offset);
    text_offset += std::ranges::count_if(chosen.bytes, [](char c) { return (c & 0xC0) != 0x80; });
  }
  return lists;
}

}  // namespace baton::http
