#include "chat/chat_template.h"

#include <algorithm>

#include "base/sha256.h"
#include "base/text.h"
#include "chat/atoms.h"
#include "chat/derive_format.h"
#include "chat/derive_framing.h"
#include "chat/reply_parser.h"

namespace baton {
namespace {

/// The first marker of the text between an assistant's message and the next user's.
std::string first_marker(std::string_view between) {
  between = trim(between);
  const std::size_t close = between.starts_with('<') ? between.find('>') : std::string_view::npos;
  const std::size_t end = close == std::string_view::npos ? between.find('\n') : close + 1;
  return std::string(trim(between.substr(0, end)));
}

const std::vector<ToolSchema>& sample_tools() {
  static const std::vector<ToolSchema> tools =
      read_tools({{std::string(CallSamples::kTool), "@tool", R"({
    "type": "object", "required": ["word"],
    "properties": {"word": {"type": "string", "description": "What to look up"}}})"}});
  return tools;
}

std::string sample_id(std::size_t number) {
  return "call_for_the_sample_" + std::to_string(number);
}

Json sample_word(std::string_view word) { return {{"word", word}}; }

/// A question, a call with each of the arguments, and their results.
std::vector<ChatMessage> sample_calls(const std::vector<Json>& arguments) {
  std::vector<ChatMessage> messages = {{"user", "@1"}, {"assistant", ""}};
  for (const Json& one : arguments) {
    const std::string id = sample_id(messages[1].tool_calls.size());
    messages[1].tool_calls.push_back({id, std::string(CallSamples::kTool), serialize(one)});
    messages.push_back({.role = "tool", .content = "@result", .tool_call_id = id});
  }
  return messages;
}

/// What follows the sample's question.
std::string after_question(std::string_view prompt) {
  const std::size_t question = prompt.rfind("@1");
  return std::string(question == std::string_view::npos ? "" : prompt.substr(question + 2));
}

/// Whether the format's own parser finds a call with these arguments in the text.
bool shows_call(CallFormat format, std::string_view text, const Json& arguments) {
  format.sloppy_heads.clear();
  ReplyParser parser = make_reply_parser({.format = std::move(format), .tools = sample_tools()});
  const std::vector<ReplyPiece> pieces = parser.push(valid_utf8(text));
  return std::ranges::any_of(pieces, [&](const ReplyPiece& piece) {
    return piece.kind == ReplyPiece::Kind::kArguments &&
           parse_object(piece.text).value_or(Json()) == arguments;
  });
}

/// Takes the marks off the first place where the text has `part`.
void trust(MarkedText& marked, std::string_view part) {
  const std::size_t begin = marked.text.find(part);
  const auto span = std::ranges::find_if(marked.foreign, [&](const MarkedText::Span& one) {
    return one.begin < begin && begin < one.end && begin + part.size() < one.end;
  });
  if (span == marked.foreign.end()) return;
  const MarkedText::Span after{begin + part.size(), std::exchange(span->end, begin)};
  marked.foreign.insert(span + 1, after);
}

}  // namespace

void set_thinking(Json& variables, bool is_on) {
  // DeepSeek's templates have the second name, and MiniMax's the third.
  for (const char* name : {"enable_thinking", "thinking"}) variables.emplace(name, is_on);
  variables.emplace("thinking_mode", is_on ? "enabled" : "disabled");
}

ChatTemplate::ChatTemplate(std::string_view source, Json tokens)
    : jinja_(source), tokens_(std::move(tokens)) {
  probe_roles();
  probe_framing(source);
  probe_tools();
}

MarkedText ChatTemplate::render(std::span<const ChatMessage> messages,
                                std::span<const ToolSchema> tools, const Json& arguments,
                                bool opens_reply, const std::function<bool()>& is_cancelled) const {
  std::exception_ptr first_failure;
  Json given = arguments;
  for (const Repair repair : {Repair::kNone, Repair::kJoin, Repair::kOpen, Repair::kAlternate}) {
    Json list = template_messages(messages, tools, dialect_, repair);
    if (first_failure && list == given["messages"]) continue;
    given["messages"] = std::move(list);
    try {
      return render_as_is(given, tools, opens_reply, is_cancelled);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInvalidArgument) throw;
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

MarkedText ChatTemplate::render_as_is(Json given, std::span<const ToolSchema> tools,
                                      bool opens_reply,
                                      const std::function<bool()>& is_cancelled) const {
  given["add_generation_prompt"] = opens_reply;
  if (dialect_.has_null_tools) {
    for (const char* name : {"tools", "documents"}) given.emplace(name, nullptr);
  }
  if (tools.empty()) return jinja_.render(tokens_, given, is_cancelled);
  if (!dialect_.lists_tools) {
    MarkedText prompt = jinja_.render(tokens_, given, is_cancelled);
    trust(prompt, example_call(dialect_));
    return prompt;
  }
  try {
    given["tools"] = template_tools(tools);
    return jinja_.render(tokens_, given, is_cancelled);
  } catch (const jinja::Raised&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidArgument) throw;
    given["tools"] = plain_template_tools(tools);
    return jinja_.render(tokens_, given, is_cancelled);
  }
}

const CallFormat& ChatTemplate::call_format() const {
  return dialect_.format ? *dialect_.format : emulated_format();
}

std::string ChatTemplate::probe(const std::vector<ChatMessage>& messages, bool has_tools,
                                bool opens_reply, Json arguments) const {
  try {
    const auto tools = std::span(sample_tools()).first(has_tools ? 1 : 0);
    arguments["messages"] = template_messages(messages, tools, dialect_, Repair::kNone);
    return render_as_is(std::move(arguments), tools, opens_reply, {}).text;
  } catch (const Error&) {
    return "";
  }
}

void ChatTemplate::probe_roles() {
  // If none works, the last is the first again.
  for (const int variant : {0, 1, 2, 3, 0}) {
    dialect_.has_null_tools = variant % 2 == 0;
    dialect_.needs_content_parts = variant >= 2;
    if (contains(probe({{"user", "@1"}}), "@1")) break;
  }
  const std::string text = probe({{"user", "@1"}, {"assistant", "@2"}, {"user", "@3"}});
  const std::size_t reply = text.find("@2");
  const std::size_t next = text.find("@3", reply);
  if (next != std::string::npos)
    end_of_turn_ = first_marker(text.substr(reply + 2, next - reply - 2));
  // A template that fails whatever it is given says nothing about its roles.
  if (!contains(text, "@1")) return;
  dialect_.has_system = contains(probe({{"system", "@0"}, {"user", "@1"}}), "@0");
  const std::string both = probe(
      {{"system", "@0"}, {"user", "@1"}, {"assistant", "@2"}, {"system", "@3"}, {"user", "@4"}});
  dialect_.has_late_system = contains(both, "@0") && contains(both, "@3");
}

void ChatTemplate::probe_framing(std::string_view source) {
  const auto fixed = std::ranges::find_if(
      fixed_framings(), [&](const Framing& one) { return contains(source, one.sign); });
  if (fixed != fixed_framings().end()) {
    framing_ = *fixed;
    dialect_.excludes_content = fixed->excludes_content;
    return;
  }
  const auto reply_with = [&](std::string_view reasoning) {
    const ChatMessage reply{"assistant", std::string(FramingSamples::kContent),
                            std::string(reasoning)};
    return after_question(probe({{"user", "@1"}, reply}, false, false));
  };
  Json off;
  set_thinking(off, false);
  framing_ = derive_framing({reply_with(FramingSamples::kReasoning), reply_with(""),
                             after_question(probe({{"user", "@1"}})),
                             after_question(probe({{"user", "@1"}}, false, true, off))});
  if (framing_ ? framing_->start == usual_framing().start : contains(source, usual_framing().sign))
    framing_ = usual_framing();
  if (framing_ && !framing_->stop.empty()) end_of_turn_ = std::exchange(framing_->stop, {});
}

std::string ChatTemplate::probe_calls(const std::vector<Json>& arguments) const {
  const std::string prompt = probe(sample_calls(arguments), true);
  std::string text = after_question(std::string_view(prompt).substr(0, prompt.find("@result")));

  // The model writes none of what every message of the assistant's starts with.
  const std::string opening = after_question(probe({{"user", "@1"}}, true));
  std::size_t start = text.starts_with(opening) ? opening.size() : 0;
  std::vector<ChatMessage> plain = {{"user", "@1"}, {"assistant", "@2"}};
  const std::vector atoms = atoms_of(text);
  for (const bool goes_on : {false, true}) {
    if (goes_on) plain.push_back({"user", "@3"});
    const std::string other = after_question(probe(plain, true, goes_on));
    start =
        std::max(start, text_of(Atoms(atoms).first(common_start(atoms, atoms_of(other)))).size());
  }
  text.erase(0, start);
  if (framing_ && !framing_->end.empty() &&
      text.find(framing_->end) < text.find(CallSamples::kTool))
    text.erase(0, text.find(framing_->end) + framing_->end.size());

  for (std::size_t i = 0; i < arguments.size(); ++i) {
    for (const std::string& id : {sample_id(i), sha256(sample_id(i)).substr(0, 9)})
      text = replaced(text, id, CallSamples::kId);
  }
  return text;
}

std::optional<CallFormat> ChatTemplate::find_format(std::string_view prompt) const {
  const Json word = sample_word("@first");
  const std::string call = probe_calls({word});
  for (const CallFormat& format : fixed_formats()) {
    if (shows_call(format, format.heads.empty() ? call : prompt, word)) return format;
  }
  const std::optional<CallFormat> derived =
      derive_format({std::bind_front(&ChatTemplate::probe_calls, this), end_of_turn_});
  const Json more = {{"word", "@first"}, {"zone", {7, true}}};
  return derived && shows_call(*derived, probe_calls({more}), more) ? derived : std::nullopt;
}

bool ChatTemplate::probe_call_format() {
  const std::vector<ChatMessage> one_call = sample_calls({sample_word("@first")});
  for (const CallIds ids : {CallIds::kAsGiven, CallIds::kNineCharacters, CallIds::kNameAndNumber}) {
    for (const int variant : {0, 1, 2, 3}) {
      dialect_.ids = ids;
      dialect_.has_arguments_as_text = variant % 2 == 1;
      dialect_.needs_null_content = variant >= 2;
      const std::string text = probe(one_call, true);
      if (!contains(text, "@result")) continue;
      const std::optional<CallFormat> format = find_format(text);
      if (!format) continue;
      dialect_.format = format;
      dialect_.lists_tools = contains(text, "@tool");
      // `example_call` cannot write the others.
      return dialect_.lists_tools ||
             (format->syntax == ArgumentSyntax::kJson && !format->heads.empty());
    }
  }
  return false;
}

void ChatTemplate::probe_tools() {
  Dialect emulated = dialect_;
  emulated.lists_tools = false;
  // Any format will do to have the calls passed on as they are.
  dialect_.format = emulated_format();
  if (!probe_call_format()) {
    dialect_ = emulated;
    return;
  }
  dialect_.has_parallel_calls = contains(
      probe(sample_calls({sample_word("@first"), sample_word("@second")}), true), "@second");
  std::vector<ChatMessage> messages = sample_calls({sample_word("@first")});
  messages.insert(messages.begin(), {"system", "@0"});
  dialect_.has_system_after_tool = contains(probe(messages, true), "@0");
  messages.push_back({"user", "@2"});
  dialect_.has_user_after_tool = contains(probe(messages, true), "@2");
  dialect_.has_stray_results = contains(
      probe({{"user", "@1"}, {"assistant", "@2"}, {"tool", "@3"}, {"user", "@4"}}, true), "@3");
}

}  // namespace baton
