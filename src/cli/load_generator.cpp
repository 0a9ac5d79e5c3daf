#include "cli/load_generator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <random>

#include "base/fail.h"
#include "base/text.h"
#include "base/types.h"
#include "cli/chat_client.h"
#include "model/json_file.h"

namespace baton::cli {
namespace {

struct Workload {
  std::string_view name;
  /// Of the system prompt, which all clients share.
  int system_words;
  int turns;
  int words_per_turn;
  int max_tokens;
};

constexpr auto kWorkloads = std::to_array<Workload>({
    {"chat", 0, 3, 40, 64},
    {"long-prompt", 0, 1, 1500, 16},
    {"agent", 1500, 6, 100, 32},
});

/// Each is one token in most tokenizers.
constexpr auto kWords = std::to_array<std::string_view>(
    {"the",  "of",   "and",   "to",   "in",    "is",    "that",  "for",
     "it",   "as",   "with",  "on",   "time",  "water", "house", "small",
     "open", "read", "light", "work", "river", "stone", "green", "north"});

std::string random_text(int words) {
  thread_local std::mt19937 dice{std::random_device()()};
  std::string text;
  for (int i = 0; i < words; ++i)
    text += fmt::format("{}{}", i == 0 ? "" : " ", kWords.at(dice() % kWords.size()));
  return text;
}

std::vector<TimedReply> converse(const ChatClient& client, const Workload& workload,
                                 const std::string& system, const LoadSettings& settings) {
  std::vector<TimedReply> replies;
  for (int round = 0; round < settings.rounds; ++round) {
    std::vector<ChatMessage> messages;
    if (!system.empty()) messages.push_back({"system", system});
    for (int turn = 0; turn < workload.turns; ++turn) {
      messages.push_back({"user", random_text(workload.words_per_turn)});
      replies.push_back(client.chat(messages, workload.max_tokens, settings.ignore_eos));
      messages.push_back({"assistant", replies.back().text});
    }
  }
  return replies;
}

/// In milliseconds, by nearest rank.
SortedJson percentiles(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  SortedJson found = SortedJson::object();
  for (const std::size_t percent : {50, 90, 99}) {
    if (!seconds.empty()) {
      found[fmt::format("p{}", percent)] =
          1000 * seconds[divide_up(percent * seconds.size(), 100) - 1];
    }
  }
  return found;
}

SortedJson summarize(const std::vector<TimedReply>& replies, double seconds) {
  std::int64_t prompt = 0;
  std::int64_t cached = 0;
  std::int64_t generated = 0;
  std::vector<double> first;
  std::vector<double> gaps;
  for (const TimedReply& reply : replies) {
    prompt += reply.prompt_tokens;
    cached += reply.cached_tokens;
    generated += reply.generated_tokens;
    if (!reply.arrivals.empty()) first.push_back(reply.arrivals[0].count());
    for (std::size_t i = 1; i < reply.arrivals.size(); ++i)
      gaps.push_back((reply.arrivals[i] - reply.arrivals[i - 1]).count());
  }
  return {{"requests", replies.size()},
          {"seconds", seconds},
          {"prompt_tokens", prompt},
          {"cached_tokens", cached},
          {"generated_tokens", generated},
          {"prompt_tokens_per_second", static_cast<double>(prompt) / seconds},
          {"generated_tokens_per_second", static_cast<double>(generated) / seconds},
          {"first_token_ms", percentiles(first)},
          {"inter_token_ms", percentiles(gaps)}};
}

std::string describe(const SortedJson& result) {
  const auto number = [&](const char* key) { return result.at(key).get<double>(); };
  const auto spread = [&](const char* key) {
    std::string text;
    for (const auto& [name, value] : result.at(key).items())
      text += fmt::format("  {} {:.1f} ms", name, value.get<double>());
    return text;
  };
  return fmt::format(
      "{} requests to {} in {:.1f} s\n"
      "prompt tokens        {} ({} cached), {:.1f} a second\n"
      "generated tokens     {}, {:.1f} a second\n"
      "time to first token{}\n"
      "between tokens     {}\n",
      number("requests"), printable(result.at("model").get<std::string>()), number("seconds"),
      number("prompt_tokens"), number("cached_tokens"), number("prompt_tokens_per_second"),
      number("generated_tokens"), number("generated_tokens_per_second"), spread("first_token_ms"),
      spread("inter_token_ms"));
}

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  names.reserve(kWorkloads.size());
  for (const Workload& workload : kWorkloads) names.emplace_back(workload.name);
  return names;
}

std::string run_load_test(const LoadSettings& settings) {
  const Workload& workload = *std::ranges::find(kWorkloads, settings.workload, &Workload::name);
  const ChatClient client(settings.url, settings.api_key, settings.model);
  const std::string system = random_text(workload.system_words);

  const Clock::time_point start = Clock::now();
  std::vector<std::future<std::vector<TimedReply>>> clients(settings.clients);
  for (auto& running : clients) {
    running = std::async(std::launch::async,
                         [&] { return converse(client, workload, system, settings); });
  }
  std::vector<TimedReply> replies;
  for (auto& running : clients) std::ranges::move(running.get(), std::back_inserter(replies));

  SortedJson result = summarize(replies, in_seconds(Clock::now() - start));
  result["model"] = client.model();
  return settings.as_json ? result.dump(2) + '\n' : describe(result);
}

}  // namespace baton::cli
