#include "http/anthropic/message_request.h"

#include "http/content.h"

namespace baton::http {
namespace {

std::string read_system(const Field& system, const ContentReader& reader) {
  // Claude Code starts with a line whose checksum changes with each request. The model has no use
  // for it, and nothing after it would ever be found in the prefix cache.
  constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";
  std::string text;
  for (const Field& block : system.one_or_many()) {
    std::string part = reader.text_of_part(block, true);
    if (part.starts_with(kBillingLine)) part.erase(0, std::min(part.find('\n'), part.size()) + 1);
    add_line(text, part);
  }
  return text;
}

/// Tools that Anthropic's servers run leave these in a conversation.
bool is_hosted_block(std::string_view type) {
  return type.ends_with("_tool_use") || type.ends_with("_tool_result");
}

/// Tools' results become messages of their own, before the rest.
void read_turn(const Field& given, const ContentReader& reader, bool is_last,
               std::vector<ChatMessage>& messages) {
  ChatMessage message{.role = given["role"].text()};
  if (message.role != "user" && message.role != "assistant" && message.role != "system")
    given["role"].reject("must be user or assistant");
  if (!given["content"].present()) given["content"].reject("is required");
  bool has_results = false;
  for (const Field& block : given["content"].one_or_many()) {
    const std::string type = block.json().is_string() ? "text" : block["type"].text();
    if (type == "tool_use") {
      const Field input = block["input"];
      message.tool_calls.push_back({block["id"].text(), block["name"].text(),
                                    input.present() ? serialize(input.json()) : "{}"});
    } else if (type == "tool_result") {
      const Field content = block["content"];
      messages.push_back({.role = "tool",
                          .content = content.present() ? reader.text_of(content, true) : "",
                          .tool_call_id = block["tool_use_id"].text()});
      has_results = true;
    } else if (!is_hosted_block(type)) {
      add_line(message.content,
               reader.text_of_part(block, !is_last || message.role == "assistant"));
    }
  }
  message.reasoning = reader.reasoning_in(given["content"]);
  if (has_results && message.content.empty()) return;
  // The API takes a row of messages of one role as one turn.
  if (messages.empty() || messages.back().role != message.role || message.role == "system") {
    messages.push_back(std::move(message));
    return;
  }
  add_line(messages.back().content, message.content);
  add_line(messages.back().reasoning, message.reasoning);
  std::ranges::move(message.tool_calls, std::back_inserter(messages.back().tool_calls));
}

void read_message_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].any_elements()) {
    // The others are Anthropic's own, which come without a schema.
    if (tool["type"].text_or("custom") == "custom")
      chat.tools.push_back(read_tool(tool, "input_schema"));
  }
  const Field choice = body["tool_choice"];
  chat.parallel_tool_calls = !choice["disable_parallel_tool_use"].flag(false);
  if (choice["type"].json() == "tool") {
    require_tool(chat, choice["name"].text());
  } else {
    chat.tool_choice = read_tool_mode(choice["type"]);
  }
}

}  // namespace

Chat read_message_request(const Field& body, const Service& service, const Incoming& incoming) {
  Chat chat{.ids = incoming.ids, .is_cancelled = incoming.client_gone};
  const ContentReader reader(chat, service.engine.model());
  if (std::string system = read_system(body["system"], reader); !system.empty())
    chat.messages.push_back({"system", std::move(system)});
  const std::vector<Field> turns = body["messages"].elements();
  if (turns.empty()) body["messages"].reject("must have at least one message");
  for (const Field& turn : turns) read_turn(turn, reader, &turn == &turns.back(), chat.messages);
  read_message_tools(body, chat);

  const Field config = body["output_config"];
  chat.schema = read_output_format(
      body, config["format"].present() ? config["format"] : body["output_format"]);
  chat.reasoning_effort = config["effort"].text_or("");
  read_chat_options(body, service.options.defaults, chat);
  if (!chat.thinking) {
    // In this API a model thinks only when asked to. One that has no switch is left to it.
    Json arguments = Json::parse(chat.template_arguments);
    arguments["enable_thinking"] = false;
    chat.template_arguments = serialize(arguments);
  }
  return chat;
}

}  // namespace baton::http
