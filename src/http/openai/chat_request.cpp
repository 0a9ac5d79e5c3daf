#include "http/openai/chat_request.h"

#include "http/content.h"

namespace baton::http {
namespace {

ToolCall read_call(std::string id, const Field& function) {
  if (const Field input = function["input"]; input.present())
    return {std::move(id), function["name"].text(), serialize(Json{{"input", input.json()}})};
  const Field arguments = function["arguments"];
  return {std::move(id), function["name"].text(),
          arguments.json().is_object() ? serialize(arguments.json()) : arguments.text_or("{}")};
}

ChatMessage read_chat_message(const Field& given, const ContentReader& reader, bool is_last) {
  ChatMessage message{.role = given["role"].text(), .name = given["name"].text_or("")};
  for (const auto& [theirs, ours] : {std::pair("developer", "system"),
                                     {"function", "tool"},
                                     {"model", "assistant"},
                                     {"human", "user"}}) {
    if (message.role == theirs) message.role = ours;
  }
  const bool is_result = message.role == "tool";
  if (is_result) message.tool_call_id = given["tool_call_id"].text_or("");
  if (is_result && given["content"].json().is_object()) {
    message.content = serialize(given["content"].json());
  } else if (given["content"].present() || (is_last && message.role != "assistant" && !is_result)) {
    message.content =
        reader.text_of(given["content"], !is_last || is_result || message.role == "assistant");
  }
  if (message.role != "assistant") return message;

  if (message.content.empty()) message.content = given["refusal"].text_or("");
  for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
    if (message.reasoning.empty() && given[name].json().is_string())
      message.reasoning = given[name].text();
  }
  if (message.reasoning.empty()) message.reasoning = reader.reasoning_in(given["content"]);
  for (const Field& call : given["tool_calls"].any_elements()) {
    const Field function = call[call["custom"].present() ? "custom" : "function"];
    message.tool_calls.push_back(read_call(call["id"].text_or(""), function));
  }
  if (given["function_call"].present())
    message.tool_calls.push_back(read_call("", given["function_call"]));
  return message;
}

void read_chat_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].any_elements()) {
    if (tool["type"].text_or("function") != "function")
      tool["type"].reject("must be \"function\"; /v1/responses takes other tools");
    chat.tools.push_back(read_tool(tool["function"]));
  }
  for (const Field& function : body["functions"].any_elements())
    chat.tools.push_back(read_tool(function));
  chat.parallel_tool_calls = body["parallel_tool_calls"].flag(true) && !uses_functions(body);

  const Field choice = body[uses_functions(body) ? "function_call" : "tool_choice"];
  if (!choice.json().is_object()) {
    chat.tool_choice = read_tool_mode(choice);
  } else if (const Field allowed = choice["allowed_tools"]; allowed.present()) {
    chat.tool_choice = read_tool_mode(allowed["mode"]);
    for (const Field& tool : allowed["tools"].elements())
      chat.allowed_tools.push_back(tool["function"]["name"].text());
  } else {
    require_tool(chat, (choice["name"].present() ? choice : choice["function"])["name"].text());
  }
}

}  // namespace

bool uses_functions(const Field& body) { return !body["functions"].json().empty(); }

Chat read_chat(const Field& body, const Service& service, const Incoming& incoming) {
  Chat chat{.ids = incoming.ids, .is_cancelled = incoming.client_gone};
  const ContentReader reader(chat, service.engine.model());
  const std::vector<Field> messages = body["messages"].elements();
  for (const Field& message : messages)
    chat.messages.push_back(read_chat_message(message, reader, &message == &messages.back()));
  read_chat_tools(body, chat);
  chat.schema = read_output_format(body, body["response_format"]);
  read_chat_options(body, service.options.defaults, chat);
  // llama-server also takes the name of the part to continue.
  if (const Field goes_on = body["continue_final_message"];
      goes_on.json().is_string() || goes_on.flag(false)) {
    chat.ending = ChatEnding::kPrefill;
  } else if (!body["add_generation_prompt"].flag(true)) {
    chat.ending = ChatEnding::kClosed;
  }
  return chat;
}

}  // namespace baton::http
