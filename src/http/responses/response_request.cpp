#include "http/responses/response_request.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "http/content.h"

namespace baton::http {
namespace {

/// References may repeat an item any number of times.
constexpr std::size_t kMostRecalledBytes = std::size_t{64} << 20;

std::string flat_name(const std::string& space, const std::string& name) {
  return space + (space.empty() || space.ends_with('_') ? "" : "__") + name;
}

std::string called_name(const Field& call) {
  return flat_name(call["namespace"].text_or(""), call["name"].text());
}

Json gather_items(const Field& body, ResponseStore& store, std::string_view tenant) {
  std::size_t recalled = 0;
  const auto recall = [&](const Field& id, const char* member) {
    const std::string text = store.find(tenant, id.text());
    recalled += text.size();
    if (recalled > kMostRecalledBytes)
      id.reject(fmt::format("makes the input larger than {}", format_bytes(kMostRecalledBytes)));
    Json stored = text.empty() ? Json::object() : Json::parse(text);
    if (!stored.contains(member)) {
      id.reject(
          fmt::format("is '{:.80}', which was not found: it was never stored, or the server "
                      "has restarted or needed the room; send the whole conversation",
                      id.text()));
    }
    return std::move(stored[member]);
  };
  const Field previous = body["previous_response_id"];
  Json items = previous.present() ? recall(previous, "items") : Json::array();
  const Field input = body["input"];
  if (!input.json().is_array() && (input.present() || !previous.present())) {
    items.push_back({{"role", "user"}, {"content", input.text()}});
    return items;
  }
  for (const Field& item : input.any_elements()) {
    const bool is_reference =
        item["type"].text_or(item["role"].present() ? "" : "item_reference") == "item_reference";
    items.push_back(is_reference ? recall(item["id"], "item") : item.json());
  }
  return items;
}

std::string reasoning_of(const Field& item, const ContentReader& reader) {
  const std::string opaque = item["encrypted_content"].text_or("");
  if (!item["content"].json().empty()) return reader.text_of(item["content"]);
  if (opaque.starts_with(kPlainReasoning)) return opaque.substr(kPlainReasoning.size());
  return item["summary"].present() ? reader.text_of(item["summary"]) : "";
}

/// An assistant's items in a row make one message, until reasoning or text follows its calls.
void read_item(const Field& item, const ContentReader& reader, bool is_last,
               std::vector<ChatMessage>& messages) {
  const auto assistant = [&](bool may_follow_calls) -> ChatMessage& {
    if (messages.empty() || messages.back().role != "assistant" ||
        (!may_follow_calls && !messages.back().tool_calls.empty())) {
      messages.push_back({"assistant", ""});
    }
    return messages.back();
  };
  const std::string type = item["type"].text_or("message");
  if (type == "message") {
    const std::string role = item["role"].text();
    if (role == "assistant") {
      add_line(assistant(true).content, reader.text_of(item["content"], true));
      add_line(messages.back().reasoning, reader.reasoning_in(item["content"]));
    } else if (role == "user" && !messages.empty() && messages.back().role == role) {
      // Codex sends several in a row, which templates that want roles to alternate would refuse.
      messages.back().content += "\n\n" + reader.text_of(item["content"], !is_last);
    } else {
      messages.push_back(
          {role == "developer" ? "system" : role, reader.text_of(item["content"], !is_last)});
    }
  } else if (type == "reasoning") {
    if (const std::string text = reasoning_of(item, reader); !text.empty())
      add_line(assistant(false).reasoning, text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    assistant(true).tool_calls.push_back({item["call_id"].text(), called_name(item),
                                          type == "function_call"
                                              ? item["arguments"].text()
                                              : serialize({{"input", item["input"].text()}})});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = "tool",
                        .content = reader.text_of(item["output"], true),
                        .tool_call_id = item["call_id"].text()});
  }
  // The rest come from hosted tools, which the model is not told about.
}

/// False for a hosted tool.
bool add_tool(const Field& given, const std::string& space, ResponseRequest& request) {
  const std::string type = given["type"].text();
  if (type == "namespace" && space.empty()) {
    for (const Field& inner : given["tools"].elements())
      add_tool(inner, given["name"].text(), request);
    return true;
  }
  if (type != "function" && type != "custom") return false;
  Tool tool = read_tool(given);
  if (type == "custom") {
    tool.parameters = R"({"type": "object", "required": ["input"], "properties": {
        "input": {"type": "string", "description": "The tool's whole input, as plain text"}}})";
    if (const Field format = given["format"]; format["definition"].present()) {
      add_line(tool.description, fmt::format("The input must match this {} grammar:\n{}",
                                             format["syntax"].text(), format["definition"].text()));
    }
  }
  const std::string name = std::exchange(tool.name, flat_name(space, tool.name));
  request.tools[tool.name] = {name, space, type == "custom"};
  request.chat.tools.push_back(std::move(tool));
  return true;
}

void read_response_choice(const Field& choice, ResponseRequest& request) {
  const auto name_in = [&](const Field& tool) {
    const std::string name = called_name(tool);
    const auto inner =
        std::ranges::find(request.tools, name, [](const auto& item) { return item.second.name; });
    return request.tools.contains(name) || inner == request.tools.end() ? name : inner->first;
  };
  Chat& chat = request.chat;
  if (!choice.json().is_object()) {
    chat.tool_choice = read_tool_mode(choice);
  } else if (choice["type"].json() == "allowed_tools") {
    chat.tool_choice = read_tool_mode(choice["mode"]);
    for (const Field& tool : choice["tools"].elements()) {
      if (tool["name"].present()) chat.allowed_tools.push_back(name_in(tool));
    }
  } else if (choice["type"].json() == "function" || choice["type"].json() == "custom") {
    require_tool(chat, name_in(choice));
  } else {
    choice["type"].reject("must be function, custom or allowed_tools: this server hosts no tools");
  }
}

}  // namespace

ResponseRequest read_response_request(const Field& body, const Service& service,
                                      const Incoming& incoming) {
  refuse_unless(body["background"], "[false]");
  refuse_unless(body["conversation"]);
  refuse_unless(body["prompt"]);
  ResponseRequest request;
  Chat& chat = request.chat;
  chat.ids = incoming.ids;
  chat.is_cancelled = incoming.client_gone;
  const ContentReader reader(chat, service.engine.model());
  request.items = gather_items(body, service.responses, incoming.api_key);
  if (const std::string instructions = body["instructions"].text_or(""); !instructions.empty())
    chat.messages.push_back({"system", instructions});
  const std::vector<Field> items = Field(request.items, "input").elements();
  for (const Field& item : items) read_item(item, reader, &item == &items.back(), chat.messages);

  for (const Field& tool : body["tools"].any_elements()) {
    if (add_tool(tool, "", request)) request.declared_tools.push_back(tool.json());
  }
  chat.parallel_tool_calls = body["parallel_tool_calls"].flag(true);
  read_response_choice(body["tool_choice"], request);
  chat.schema = read_output_format(body, body["text"]["format"]);
  read_chat_options(body, service.options.defaults, chat);
  chat.ending = ChatEnding::kNewReply;
  return request;
}

}  // namespace baton::http
