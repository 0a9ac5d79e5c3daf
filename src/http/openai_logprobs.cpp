#include "http/openai_logprobs.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace baton::http {
namespace {

Json logprob_entry(const Logprob& token, bool with_id) {
  Json entry = {{"token", valid_utf8(token.bytes)},
                {"logprob", token.logprob},
                {"bytes", std::vector<unsigned char>(token.bytes.begin(), token.bytes.end())}};
  if (with_id) entry["id"] = token.token;
  return entry;
}

}  // namespace

Json logprob_entries(std::span<const TokenLogprobs> tokens, bool with_ids) {
  Json entries = Json::array();
  for (const TokenLogprobs& token : tokens) {
    Json& top = entries.emplace_back(logprob_entry(token.chosen, with_ids))["top_logprobs"] =
        Json::array();
    for (const Logprob& other : token.top) top.push_back(logprob_entry(other, with_ids));
  }
  return entries;
}

Json logprob_lists(std::span<const TokenLogprobs> tokens, std::size_t& text_offset) {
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
    // Nothing predicts a prompt's first token. Its logprob, NaN, is written as null too.
    if (std::isnan(chosen.logprob)) top = nullptr;
    lists["text_offset"].push_back(text_offset);
    text_offset += std::ranges::count_if(chosen.bytes, [](char c) { return !is_continuation(c); });
  }
  return lists;
}

}  // namespace baton::http
