#include "chat/chat_template.h"

#include <algorithm>

#include "base/text.h"
#include "chat/reply_parser.h"

namespace baton {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The first marker of the text between an assistant's message and the next user's.
std::string first_marker(std::string_view between) {
  between = trim(between);
  const std::size_t close = between.starts_with('<') ? between.find('>') : std::string_view::npos;
  const std::size_t end = close == std::string_view::npos ? between.find('\n') : close + 1;
  return std::string(trim(between.substr(0, end)));
}

const std::vector<ToolSchema>& sample_tools() {
  static const std::vector<ToolSchema> tools = read_tools({{"look_up", "@tool", R"({
    "type": "object", "required": ["word"],
    "properties": {"word": {"type": "string", "description": "What to look up"}}})"}});
  return tools;
}

/// A question, a call for each word and their results.
std::vector<ChatMessage> sample_calls(std::initializer_list<std::string_view> words) {
  std::vector<ChatMessage> messages = {{"user", "@1"}, {"assistant", ""}};
  for (const std::string_view word : words) {
    const std::string id = std::string("call_for_the_word_").append(word.substr(1));
    messages[1].tool_calls.push_back({id, "look_up", serialize({{"word", word}})});
    messages.push_back({.role = "tool", .content = "@result", .tool_call_id = id});
  }
  return messages;
}

/// Whether the format's own parser finds the sample's call in a prompt.
bool shows_call(const CallFormat& native, std::string_view prompt) {
  CallFormat format = native;
  format.sloppy_heads.clear();
  // Here the call does not start the text. Of a format with both kinds, the marked one is shown.
  if (format.heads.empty()) format.heads = format.leading_heads;
  ReplyParser parser = make_reply_parser({.format = &format, .tools = sample_tools()});
  const std::vector<ReplyPiece> pieces = parser.push(valid_utf8(prompt));
  return std::ranges::any_of(pieces, [](const ReplyPiece& piece) {
    return piece.kind == ReplyPiece::Kind::kArguments &&
           parse_object(piece.text).value_or(Json()) == Json{{"word", "@first"}};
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

std::string_view chatml_template() {
  return "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
         "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
}

ChatTemplate::ChatTemplate(std::string_view source, Json tokens)
    : jinja_(source), tokens_(std::move(tokens)) {
  const auto framing = std::ranges::find_if(
      framings(), [&](const Framing& one) { return contains(source, one.sign); });
  if (framing != framings().end()) framing_ = &*framing;
  dialect_.excludes_content = framing_ != nullptr && framing_->excludes_content;
  probe_roles();
  probe_tools();
}

MarkedText ChatTemplate::render(std::span<const ChatMessage> messages,
                                std::span<const ToolSchema> tools, const Json& arguments,
                                bool opens_reply) const {
  Json given = arguments;
  given["messages"] = template_messages(messages, tools, dialect_);
  given["add_generation_prompt"] = opens_reply;
  if (dialect_.has_null_tools) {
    for (const char* name : {"tools", "documents"}) given.emplace(name, nullptr);
  }
  if (tools.empty()) return jinja_.render(tokens_, given);
  if (!dialect_.lists_tools) {
    MarkedText prompt = jinja_.render(tokens_, given);
    trust(prompt, example_call(dialect_));
    return prompt;
  }
  try {
    given["tools"] = template_tools(tools);
    return jinja_.render(tokens_, given);
  } catch (const jinja::Raised&) {
    throw;
  } catch (const Error&) {
    given["tools"] = plain_template_tools(tools);
    return jinja_.render(tokens_, given);
  }
}

const CallFormat& ChatTemplate::call_format() const {
  return emulates_tools() ? emulated_format() : *dialect_.format;
}

std::string ChatTemplate::probe(const std::vector<ChatMessage>& messages, bool has_tools) const {
  try {
    return render(messages, std::span(sample_tools()).first(has_tools ? 1 : 0), Json::object(),
                  true)
        .text;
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

bool ChatTemplate::probe_call_format() {
  for (const CallIds ids : {CallIds::kAsGiven, CallIds::kNineCharacters, CallIds::kNameAndNumber}) {
    for (const int variant : {0, 1, 2, 3}) {
      dialect_.ids = ids;
      dialect_.has_arguments_as_text = variant % 2 == 1;
      dialect_.needs_null_content = variant >= 2;
      const std::string text = probe(sample_calls({"@first"}), true);
      if (!contains(text, "@result")) continue;
      for (const CallFormat& format : call_formats()) {
        if (!shows_call(format, text)) continue;
        dialect_.format = &format;
        dialect_.lists_tools = contains(text, "@tool");
        // `example_call` cannot write the others.
        return dialect_.lists_tools ||
               (format.syntax == ArgumentSyntax::kJson && !format.heads.empty());
      }
    }
  }
  return false;
}

void ChatTemplate::probe_tools() {
  Dialect emulated = dialect_;
  emulated.lists_tools = false;
  // Any format will do to have the calls passed on as they are.
  dialect_.format = &emulated_format();
  if (!probe_call_format()) {
    dialect_ = emulated;
    return;
  }
  dialect_.has_parallel_calls =
      contains(probe(sample_calls({"@first", "@second"}), true), "@second");
  std::vector<ChatMessage> messages = sample_calls({"@first"});
  messages.insert(messages.begin(), {"system", "@0"});
  dialect_.has_system_after_tool = contains(probe(messages, true), "@0");
  messages.push_back({"user", "@2"});
  dialect_.has_user_after_tool = contains(probe(messages, true), "@2");
}

}  // namespace baton
