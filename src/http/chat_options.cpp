#include "http/chat_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace baton::http {
namespace {

std::optional<bool> switch_in(const Field& arguments) {
  if (const Field flag = arguments["enable_thinking"]; flag.present()) return flag.flag(true);
  const Field other = arguments["thinking"];
  return other.json().is_boolean() ? std::optional(other.flag(true)) : std::nullopt;
}

void read_budget(const Field& given, Chat& chat) {
  if (!given.present()) return;
  const int budget = given.integer(-1);
  chat.reasoning_budget = budget < 0 ? std::nullopt : std::optional(budget);
}

void read_effort(const std::string& effort, Chat& chat) {
  constexpr auto kOff = std::to_array<std::string_view>({"none", "off", "disable", "disabled"});
  if (effort == "on" || std::ranges::count(kOff, effort) > 0) {
    chat.thinking = chat.thinking.value_or(effort == "on");
  } else if (chat.reasoning_effort.empty()) {
    chat.reasoning_effort = effort;
  }
}

/// Each is a switch, an effort, or an object as Anthropic, OpenAI or OpenRouter has it.
void read_switches(const Field& body, Chat& chat) {
  read_effort(std::exchange(chat.reasoning_effort, {}), chat);
  for (const char* name :
       {"enable_thinking", "think", "thinking", "reasoning", "reasoning_effort"}) {
    const Field given = body[name];
    if (given.json().is_string()) {
      read_effort(given.text(), chat);
    } else if (given.json().is_object()) {
      if (given["type"].present()) chat.thinking = given["type"].text() != "disabled";
      if (given["enabled"].present()) chat.thinking = given["enabled"].flag(true);
      read_effort(given["effort"].text_or(""), chat);
      read_budget(given["max_tokens"], chat);
      read_budget(given["budget_tokens"], chat);
    } else if (given.present()) {
      chat.thinking = given.flag(true);
    }
  }
  for (const char* name : {"thinking_budget", "thinking_budget_tokens", "reasoning_budget",
                           "reasoning_budget_tokens"}) {
    read_budget(body[name], chat);
  }
}

}  // namespace

void read_chat_options(const Field& body, const RequestDefaults& defaults, Chat& chat) {
  chat.reasoning_budget = defaults.reasoning_budget;
  read_switches(body, chat);
  chat.reasoning_budget_message = body["reasoning_budget_message"].text_or("");

  Json arguments = defaults.template_arguments.empty()
                       ? Json::object()
                       : parse_json(defaults.template_arguments, "--chat-template-kwargs");
  const Field own = body["chat_template_kwargs"];
  for (const std::optional<bool> thinking :
       {switch_in(own), chat.thinking, switch_in(Field(arguments)), defaults.thinking}) {
    chat.thinking = thinking;
    if (thinking) break;
  }
  if (chat.thinking) {
    for (const char* name : {"enable_thinking", "thinking"}) arguments[name] = *chat.thinking;
  }
  if (!chat.reasoning_effort.empty()) arguments["reasoning_effort"] = chat.reasoning_effort;
  if (const Field keeps = body["reasoning_preserve"]; keeps.present()) {
    // Each family of templates has its own name for keeping the reasoning of earlier turns.
    for (const char* name : {"preserve_reasoning", "preserve_thinking"})
      arguments[name] = keeps.flag(true);
    for (const char* name : {"clear_thinking", "truncate_history_thinking", "drop_thinking"})
      arguments[name] = !keeps.flag(true);
  }
  constexpr std::size_t kMostArguments = 1024;
  if (own.json().size() > kMostArguments)
    own.reject(fmt::format("may have at most {} members", kMostArguments));
  if (own.present()) arguments.update(own.json());
  chat.template_arguments = serialize(arguments);

  if (const std::string format = body["reasoning_format"].text_or(""); format.empty()) {
    chat.separate_reasoning = defaults.separate_reasoning;
  } else {
    chat.separate_reasoning =
        format != "none" && (format != "deepseek-legacy" || !body["stream"].flag(false));
  }
  if (!defaults.prefill_assistant) chat.ending = ChatEnding::kNewReply;
}

}  // namespace baton::http
