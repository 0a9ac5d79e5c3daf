#include "chat/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "base/sha256.h"
#include "base/text.h"
#include "chat/pattern.h"

namespace baton {
namespace {

using Messages = std::vector<ChatMessage>;

constexpr std::string_view kResultStart = "<tool_response>";

void add_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

/// A call that was cut short comes back with every later request, and must not fail them all.
Json arguments_of(const ToolCall& call) {
  if (trim(call.arguments).empty()) return Json::object();
  return parse_object(call.arguments).value_or(Json{{"input", call.arguments}});
}

std::string emulated_call(std::string_view name, std::string_view arguments) {
  return fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
                     serialize(name), arguments);
}

std::string emulated_result(std::string_view content) {
  return fmt::format("{}\n{}\n</tool_response>", kResultStart, content);
}

void describe_tools(Messages& messages, std::span<const ToolSchema> tools, const Dialect& dialect) {
  std::string text = "You can use these tools:\n";
  for (const Json& tool : template_tools(tools)) text += serialize(tool["function"]) + "\n";
  text += fmt::format(
      "\nTo use a tool, write its name and its arguments in exactly this form, and then wait for "
      "the result:\n{}\nIf no tool is needed, just answer.",
      example_call(dialect));
  if (messages.front().role != "system") messages.insert(messages.begin(), {"system", ""});
  add_paragraph(messages.front().content, text);
}

/// Gives results their tools' names, and calls the ids that the template wants.
void link_calls(Messages& messages, CallIds style) {
  const auto is_nine = [](std::string_view id) {
    return id.size() == 9 &&
           std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c); });
  };
  std::map<std::string, const ToolCall*> calls;
  int count = 0;
  for (ChatMessage& message : messages) {
    for (ToolCall& call : message.tool_calls) {
      calls[call.id] = &call;
      if (style == CallIds::kNameAndNumber)
        call.id = fmt::format("functions.{}:{}", call.name, count++);
    }
    if (const auto call = calls.find(message.tool_call_id);
        message.role == "tool" && call != calls.end()) {
      message.tool_call_id = call->second->id;
      if (message.name.empty()) message.name = call->second->name;
    }
  }
  if (style != CallIds::kNineCharacters) return;
  const auto shorten = [&](std::string& id) {
    if (!is_nine(id)) id = sha256(id).substr(0, 9);
  };
  for (ChatMessage& message : messages) {
    if (message.role == "tool") shorten(message.tool_call_id);
    for (ToolCall& call : message.tool_calls) shorten(call.id);
  }
}

/// Turns a message with several calls into one for each, followed by its result.
Messages with_single_calls(Messages messages) {
  Messages single;
  for (auto next = messages.begin(); next != messages.end();) {
    ChatMessage message = std::move(*next++);
    if (message.tool_calls.size() < 2) {
      single.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, ChatMessage> results;
    for (; next != messages.end() && next->role == "tool"; ++next)
      results.emplace(next->tool_call_id, *next);
    for (ToolCall& call : std::exchange(message.tool_calls, {})) {
      auto result = results.extract(call.id);
      single.emplace_back(std::exchange(message, {"assistant", ""})).tool_calls = {std::move(call)};
      if (result) single.push_back(std::move(result.mapped()));
    }
    for (auto& [id, result] : results) single.push_back(std::move(result));
  }
  return single;
}

/// What the template has no role for is said by the user, where it stands. It joins the user's
/// messages around it, since many templates want the roles to alternate.
Messages folded(Messages messages, const Dialect& dialect) {
  Messages kept;
  bool last_is_folded = false;
  for (ChatMessage& message : messages) {
    const std::string_view last = kept.empty() ? "" : std::string_view(kept.back().role);
    if (message.role == "system" && last == "system" && !dialect.has_late_system) {
      add_paragraph(kept.back().content, message.content);
      continue;
    }
    bool is_folded =
        message.role == "system" && !(kept.empty() ? dialect.has_system : dialect.has_late_system);
    if (!dialect.format) {
      for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
        if (!message.content.empty()) message.content += '\n';
        message.content += emulated_call(call.name, call.arguments.empty() ? "{}" : call.arguments);
      }
      if (message.role == "tool") {
        message.content = emulated_result(message.content);
        is_folded = true;
      }
    }
    if (is_folded) message = {"user", std::move(message.content)};
    const bool joins = (last == "user" && (is_folded || last_is_folded)) ||
                       (last == "tool" && !dialect.has_user_after_tool);
    if (message.role == "user" && joins) {
      add_paragraph(kept.back().content, message.content);
    } else {
      kept.push_back(std::move(message));
    }
    last_is_folded = is_folded;
  }
  return kept;
}

/// The user reports each result that answers no call.
void report_stray_results(Messages& messages) {
  bool follows_calls = false;
  for (ChatMessage& message : messages) {
    if (message.role == "tool" && !follows_calls)
      message = {"user", emulated_result(message.content)};
    follows_calls = message.role == "tool" || !message.tool_calls.empty();
  }
}

Messages joined(Messages messages) {
  report_stray_results(messages);
  Messages kept;
  for (ChatMessage& message : messages) {
    if (kept.empty() || kept.back().role != message.role || message.role == "tool") {
      kept.push_back(std::move(message));
      continue;
    }
    add_paragraph(kept.back().content, message.content);
    add_paragraph(kept.back().reasoning, message.reasoning);
    std::ranges::move(message.tool_calls, std::back_inserter(kept.back().tool_calls));
  }
  return kept;
}

Messages repaired(Messages messages, const Dialect& dialect, Repair repair) {
  if (repair == Repair::kAlternate) {
    messages =
        folded(std::move(messages), {.has_system = dialect.has_system, .has_late_system = false});
    if (messages.back().role != "user") messages.push_back({"user", ""});
  }
  if (repair >= Repair::kJoin) messages = joined(std::move(messages));
  if (repair >= Repair::kOpen) {
    const auto first = messages.begin() + (messages.front().role == "system" ? 1 : 0);
    if (first == messages.end() || first->role != "user") {
      messages.insert(first, {"user", ""});
    } else if (first->content.starts_with(kResultStart)) {
      // Qwen's templates take a message that is all results for the tools', whatever its role.
      first->content.insert(0, "Results:\n");
    }
  }
  return messages;
}

Json to_template(ChatMessage message, const Dialect& dialect) {
  const bool has_calls = !message.tool_calls.empty();
  if (has_calls && dialect.excludes_content && !message.reasoning.empty())
    add_paragraph(message.reasoning, std::exchange(message.content, {}));
  Json json = {{"role", message.role}, {"content", std::move(message.content)}};
  if (has_calls && dialect.needs_null_content) {
    json["content"] = nullptr;
  } else if (dialect.needs_content_parts) {
    json["content"] = Json::array({{{"type", "text"}, {"text", json["content"]}}});
  }
  if (!message.name.empty()) json["name"] = message.name;
  if (message.role == "tool") json["tool_call_id"] = message.tool_call_id;
  if (!message.reasoning.empty()) {
    // Each template reads one of these.
    for (const char* field : {"reasoning_content", "reasoning", "thinking"})
      json[field] = message.reasoning;
  }
  for (const ToolCall& call : message.tool_calls) {
    const Json arguments =
        dialect.has_arguments_as_text ? Json(call.arguments) : arguments_of(call);
    json["tool_calls"].push_back({{"id", call.id},
                                  {"type", "function"},
                                  {"function", {{"name", call.name}, {"arguments", arguments}}}});
  }
  return json;
}

}  // namespace

Json template_messages(std::span<const ChatMessage> messages, std::span<const ToolSchema> tools,
                       const Dialect& dialect, Repair repair) {
  Messages list(messages.begin(), messages.end());
  if (!tools.empty() && !dialect.lists_tools) describe_tools(list, tools, dialect);
  link_calls(list, dialect.ids);
  if (!dialect.has_parallel_calls) list = with_single_calls(std::move(list));
  list = folded(std::move(list), dialect);
  if (!dialect.has_stray_results) report_stray_results(list);
  if (list.back().role != "user" && !dialect.has_system_after_tool)
    list = folded(std::move(list), {.has_system = false, .format = dialect.format});
  Json json = Json::array();
  for (ChatMessage& message : repaired(std::move(list), dialect, repair))
    json.push_back(to_template(std::move(message), dialect));
  return json;
}

Json template_tools(std::span<const ToolSchema> tools) {
  Json list = Json::array();
  for (const ToolSchema& tool : tools) {
    list.push_back(
        {{"type", "function"},
         {"function",
          {{"name", tool.name}, {"description", tool.description}, {"parameters", tool.schema}}}});
  }
  return list;
}

Json plain_template_tools(std::span<const ToolSchema> tools) {
  std::vector<ToolSchema> plain(tools.begin(), tools.end());
  for (ToolSchema& tool : plain) {
    Json::object_t properties;
    Json required = Json::array();
    for (const ToolSchema::Parameter& parameter : tool.parameters) {
      Json type = parameter.may_be_text() ? "string" : "object";
      for (const char* scalar : {"number", "boolean"}) {
        if (parameter.types.contains(scalar)) type = scalar;
      }
      properties.emplace_back(
          parameter.name, Json{{"type", type},
                               {"description", "Its JSON Schema is " + serialize(parameter.schema)},
                               {"properties", Json::object()},
                               {"additionalProperties", {{"type", "string"}}}});
      if (parameter.is_required) required.push_back(parameter.name);
    }
    tool.schema = {
        {"type", "object"}, {"properties", std::move(properties)}, {"required", required}};
  }
  return template_tools(plain);
}

std::string example_call(const Dialect& dialect) {
  constexpr std::string_view kArguments = R"({"parameter": "value"})";
  if (!dialect.format || dialect.format->name == emulated_format().name)
    return emulated_call("tool_name", kArguments);
  const CallFormat& format = *dialect.format;
  return spell_pattern(format.open) + spell_pattern(format.heads.front(), "tool_name") +
         std::string(kArguments) + spell_pattern(format.tail) + spell_pattern(format.close);
}

}  // namespace baton
