#include "chat/chat_prompt.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "chat/pattern.h"

namespace baton {
namespace {

void check_messages(const Chat& chat) {
  static const std::set<std::string_view> kRoles = {"system", "user", "assistant", "tool"};
  if (chat.messages.empty())
    fail(ErrorKind::kInvalidArgument, "there must be at least one message");
  for (const ChatMessage& message : chat.messages) {
    if (!kRoles.contains(message.role)) {
      fail(ErrorKind::kInvalidArgument,
           "the role '{:.40}' is not supported; use system, user, assistant or tool", message.role);
    }
  }
  if (chat.reasoning_budget.value_or(0) < 0)
    fail(ErrorKind::kInvalidArgument, "the reasoning budget is negative");
}

Json variables_for(const Chat& chat) {
  Json variables = Json::object();
  if (!chat.template_arguments.empty())
    variables = parse_json(chat.template_arguments, "chat_template_kwargs");
  if (!variables.is_object())
    fail(ErrorKind::kInvalidArgument, "chat_template_kwargs must be a JSON object");
  if (chat.thinking) set_thinking(variables, *chat.thinking);
  if (!chat.reasoning_effort.empty()) variables.emplace("reasoning_effort", chat.reasoning_effort);
  return variables;
}

}  // namespace

ChatPrompt::ChatPrompt(const Chat& chat, const ChatTemplate& chat_template,
                       std::optional<Framing> framing)
    : chat_(chat),
      template_(chat_template),
      tools_(read_tools(chat.tools)),
      arguments_(variables_for(chat)),
      shape_{.framing = std::move(framing), .separates_reasoning = chat.separate_reasoning} {
  check_messages(chat);
  choose_tools();
  const ChatMessage& last = chat.messages.back();
  // What the message has said could not be held to a schema or a call.
  const bool is_held = (chat.schema || shape_.must_call) && !last.content.empty();
  const bool goes_on = chat.ending == ChatEnding::kPrefill && last.role == "assistant" &&
                       last.tool_calls.empty() && !is_held;
  const std::vector<ChatMessage> silence = {{"user", ""}};
  const auto history = std::span(chat.messages).first(chat.messages.size() - (goes_on ? 1 : 0));
  text_ = template_.render(history.empty() ? std::span(silence) : history, tools_, arguments_,
                           chat.ending != ChatEnding::kClosed, chat.is_cancelled);
  find_reasoning();
  if (goes_on) prefill(last);
}

void ChatPrompt::choose_tools() {
  for (const std::string& name : chat_.allowed_tools) {
    if (std::ranges::count(tools_, name, &ToolSchema::name) == 0)
      fail(ErrorKind::kInvalidArgument, "tool_choice names '{:.80}', which is not a tool", name);
  }
  shape_.must_call = chat_.tool_choice == ToolChoice::kRequired;
  if (shape_.must_call && tools_.empty())
    fail(ErrorKind::kInvalidArgument, "tool_choice requires a call, but there are no tools");
  // A template's own list stays in the prompt, as the prefix cache would have it.
  if (chat_.tool_choice == ToolChoice::kNone && template_.emulates_tools()) tools_.clear();
  if (tools_.empty()) return;
  shape_.format = template_.call_format();
  shape_.has_one_call = !chat_.parallel_tool_calls || shape_.format->is_single;
  if (chat_.tool_choice == ToolChoice::kNone) return;
  std::ranges::copy_if(tools_, std::back_inserter(shape_.tools), [&](const ToolSchema& tool) {
    return chat_.allowed_tools.empty() || std::ranges::count(chat_.allowed_tools, tool.name) > 0;
  });
}

void ChatPrompt::find_reasoning() {
  if (!shape_.framing || shape_.framing->start.empty()) return;
  const std::size_t own = text_.foreign.empty() ? 0 : text_.foreign.back().end;
  const std::string_view opening = trim(std::string_view(text_.text).substr(own));
  shape_.starts_in_reasoning = opening.ends_with(shape_.framing->start);
  shape_.starts_in_content = !shape_.framing->content_end.empty() &&
                             opening.ends_with(spell_pattern(shape_.framing->content_start));
  shape_.may_reason = !shape_.starts_in_reasoning && !shape_.starts_in_content &&
                      !opening.ends_with(shape_.framing->end) && chat_.thinking != false;
}

void ChatPrompt::prefill(const ChatMessage& start) {
  const auto add_foreign = [&](std::string_view text) {
    if (!text.empty())
      text_.foreign.push_back({text_.text.size(), text_.text.size() + text.size()});
    text_.text += text;
  };
  const Framing framing = shape_.framing.value_or(Framing());
  std::string_view reasoning = start.reasoning;
  std::string_view content = start.content;
  bool opens = !reasoning.empty();
  bool closes = !content.empty();
  if (framing.start.empty()) {
    opens = false;
  } else if (trim(content).starts_with(framing.start)) {
    // Clients also write the markers themselves.
    content.remove_prefix(content.find(framing.start) + framing.start.size());
    reasoning = content.substr(0, content.find(framing.end));
    opens = true;
    closes = reasoning.size() < content.size();
    content.remove_prefix(std::min(content.size(), reasoning.size() + framing.end.size()));
  }
  const bool has_markers = opens && start.reasoning.empty();
  if (opens) {
    if (!shape_.starts_in_reasoning)
      text_.text += fmt::format("{}{}", framing.start, has_markers ? "" : framing.before_end);
    add_foreign(reasoning);
    shape_.starts_in_reasoning = true;
  }
  if (opens || closes) shape_.may_reason = false;
  if (!closes) return;
  if (std::exchange(shape_.starts_in_reasoning, false)) {
    text_.text += fmt::format("{}{}{}{}", has_markers ? "" : framing.before_end, framing.end,
                              has_markers ? "" : framing.after_end, framing.bridge);
  }
  if (!shape_.starts_in_content) text_.text += spell_pattern(framing.content_start);
  add_foreign(content);
  shape_.starts_in_content = true;
}

std::vector<MarkedText> ChatPrompt::likely_successors() const {
  const std::vector<ChatMessage>& messages = chat_.messages;
  const auto first_user =
      std::ranges::find(messages, "user", &ChatMessage::role) - messages.begin();
  std::vector<MarkedText> prompts;
  for (const std::ptrdiff_t kept :
       std::set{first_user, std::ssize(messages) - 1, std::ssize(messages)}) {
    std::vector<ChatMessage> other(messages.begin(), messages.begin() + kept);
    if (kept == std::ssize(messages)) other.push_back({"assistant", "@"});
    other.push_back({"user", "@"});
    try {
      prompts.push_back(template_.render(other, tools_, arguments_, true, chat_.is_cancelled));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no client will send that one.
    }
  }
  return prompts;
}

}  // namespace baton
