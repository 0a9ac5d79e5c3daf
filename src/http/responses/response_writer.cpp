#include "http/responses/response_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "http/openai_logprobs.h"

namespace baton::http {

bool includes(const Field& body, std::string_view entry) {
  return std::ranges::count(body["include"].any_elements(), entry, &Field::text) > 0;
}

ResponseWriter::ResponseWriter(const Field& body, const std::string& model,
                               const ResponseRequest& request, const SamplingOptions& sampling,
                               std::function<void(const Json&)> on_done)
    : ReplyWriter(body["stream"].flag(false)),
      response_{{"id", random_id("resp_")},
                {"object", "response"},
                {"created_at", std::time(nullptr)},
                {"status", "in_progress"},
                {"model", model},
                {"output", Json::array()},
                {"error", nullptr},
                {"incomplete_details", nullptr},
                {"usage", nullptr},
                {"tools", request.declared_tools},
                {"temperature", sampling.temperature},
                {"top_p", sampling.top_p}},
      tools_(request.tools),
      on_done_(std::move(on_done)),
      wants_summary_(body["reasoning"]["summary"].text_or("none") != "none"),
      wants_opaque_reasoning_(includes(body, "reasoning.encrypted_content")) {
  static const Json kEchoed = Json::parse(R"({
    "instructions": null, "previous_response_id": null, "max_output_tokens": null, "metadata": {},
    "parallel_tool_calls": true, "tool_choice": "auto", "reasoning": null, "store": true,
    "text": {"format": {"type": "text"}}, "truncation": "disabled", "temperature": null, "top_p": null})");
  for (const auto& [name, fallback] : kEchoed.items()) {
    if (body[name].present()) response_[name] = body[name].json();
    response_.emplace(name, Json(fallback));
  }
}

void ResponseWriter::emit(std::string_view type, Json fields) {
  fields["sequence_number"] = sequence_++;
  send_typed(fmt::format("response.{}", type), fields);
}

void ResponseWriter::emit_in_item(std::string_view type, const Json& fields) {
  Json all = {{"item_id", item_["id"]}, {"output_index", response_["output"].size()}};
  all.update(fields);
  emit(type, std::move(all));
}

void ResponseWriter::emit_in_part(std::string_view type, const Json& fields) {
  Json all = {{type.starts_with("reasoning_summary") ? "summary_index" : "content_index", 0}};
  all.update(fields);
  emit_in_item(type, all);
}

void ResponseWriter::open() {
  emit("created", {{"response", response_}});
  keep_alive();
}

void ResponseWriter::keep_alive() { emit("in_progress", {{"response", response_}}); }

void ResponseWriter::add(int /*choice*/, std::span<const ReplyPiece> pieces, const Output& output) {
  logprobs_.insert(logprobs_.end(), output.logprobs.begin(), output.logprobs.end());
  for (const auto& [kind, text] : pieces) {
    if (kind == ReplyPiece::Kind::kCall) {
      open_call(text);
    } else if (kind == ReplyPiece::Kind::kArguments) {
      text_ += text;
      if (kind_ == Item::kFunction)
        emit_in_item("function_call_arguments.delta", {{"delta", text}});
    } else {
      add_text(kind == ReplyPiece::Kind::kContent ? Item::kMessage : Item::kReasoning, text);
    }
  }
  if (output.summary) summary_ = *output.summary;
}

Json ResponseWriter::part() const {
  if (kind_ == Item::kReasoning)
    return {{"type", wants_summary_ ? "summary_text" : "reasoning_text"}, {"text", text_}};
  return {{"type", "output_text"},
          {"text", text_},
          {"annotations", Json::array()},
          {"logprobs", logprob_entries(std::span(logprobs_).first(logprobs_sent_))}};
}

void ResponseWriter::open_item(Item kind, const Json& members) {
  close_item("completed");
  kind_ = kind;
  item_ = members;
  item_["status"] = "in_progress";
  emit("output_item.added", {{"output_index", response_["output"].size()}, {"item", item_}});
}

void ResponseWriter::open_call(const std::string& name) {
  const ClientTool& tool = tools_.at(name);
  Json call = {{"id", random_id(tool.is_custom ? "ctc_" : "fc_")},
               {"type", tool.is_custom ? "custom_tool_call" : "function_call"},
               {"call_id", random_id("call_")},
               {"name", tool.name},
               {tool.is_custom ? "input" : "arguments", ""}};
  if (!tool.space.empty()) call["namespace"] = tool.space;
  open_item(tool.is_custom ? Item::kCustom : Item::kFunction, call);
}

void ResponseWriter::add_text(Item kind, const std::string& text) {
  const bool is_summary = kind == Item::kReasoning && wants_summary_;
  if (kind_ != kind) {
    const Json none = Json::array();
    open_item(kind, kind == Item::kMessage ? Json{{"id", random_id("msg_")},
                                                  {"type", "message"},
                                                  {"role", "assistant"},
                                                  {"content", none}}
                                           : Json{{"id", random_id("rs_")},
                                                  {"type", "reasoning"},
                                                  {"summary", none},
                                                  {"content", none}});
    emit_in_part(is_summary ? "reasoning_summary_part.added" : "content_part.added",
                 {{"part", part()}});
  }
  text_ += text;
  const std::size_t first = std::exchange(logprobs_sent_, logprobs_.size());
  if (kind == Item::kMessage) {
    emit_in_part(
        "output_text.delta",
        {{"delta", text}, {"logprobs", logprob_entries(std::span(logprobs_).subspan(first))}});
  } else {
    emit_in_part(is_summary ? "reasoning_summary_text.delta" : "reasoning_text.delta",
                 {{"delta", text}});
  }
}

void ResponseWriter::close_item(const char* status) {
  switch (kind_) {
    case Item::kNone:
      return;
    case Item::kReasoning:
      emit_in_part(wants_summary_ ? "reasoning_summary_text.done" : "reasoning_text.done",
                   {{"text", text_}});
      emit_in_part(wants_summary_ ? "reasoning_summary_part.done" : "content_part.done",
                   {{"part", part()}});
      if (wants_summary_) item_["summary"].push_back(part());
      item_["content"].push_back({{"type", "reasoning_text"}, {"text", text_}});
      if (wants_opaque_reasoning_)
        item_["encrypted_content"] = std::string(kPlainReasoning) + text_;
      break;
    case Item::kMessage: {
      const Json whole = item_["content"].emplace_back(part());
      emit_in_part("output_text.done", {{"text", text_}, {"logprobs", whole["logprobs"]}});
      emit_in_part("content_part.done", {{"part", whole}});
      break;
    }
    case Item::kFunction:
      item_["arguments"] = text_;
      emit_in_item("function_call_arguments.done", {{"name", item_["name"]}, {"arguments", text_}});
      break;
    case Item::kCustom: {
      const Json input = parse_object(text_).value_or(Json::object()).value("input", Json());
      item_["input"] = input.is_string() ? input : Json(text_);
      emit_in_item("custom_tool_call_input.delta", {{"delta", item_["input"]}});
      emit_in_item("custom_tool_call_input.done", {{"input", item_["input"]}});
      break;
    }
  }
  item_["status"] = status;
  emit("output_item.done", {{"output_index", response_["output"].size()}, {"item", item_}});
  response_["output"].push_back(std::move(item_));
  kind_ = Item::kNone;
  text_.clear();
  logprobs_.erase(logprobs_.begin(), logprobs_.begin() + std::exchange(logprobs_sent_, 0));
}

Json ResponseWriter::close() {
  const bool is_cut = summary_.reason == FinishReason::kLength;
  const char* const status = is_cut ? "incomplete" : "completed";
  close_item(status);
  response_["status"] = status;
  if (is_cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
  if (!is_cut) response_["completed_at"] = std::time(nullptr);
  response_["usage"] = {
      {"input_tokens", summary_.prompt_tokens},
      {"input_tokens_details", {{"cached_tokens", summary_.cached_tokens}}},
      {"output_tokens", summary_.generated_tokens},
      {"output_tokens_details", {{"reasoning_tokens", summary_.reasoning_tokens}}},
      {"total_tokens", summary_.prompt_tokens + summary_.generated_tokens}};
  response_["timings"] = timings(summary_);
  on_done_(response_);
  emit(status, {{"response", response_}});
  return response_;
}

void ResponseWriter::fail(const Error& error) {
  response_["status"] = "failed";
  const bool is_request = error.kind() == ErrorKind::kInvalidArgument;
  response_["error"] = {{"code", is_request ? "invalid_prompt" : "server_error"},
                        {"message", error.what()}};
  emit("failed", {{"response", response_}});
}

}  // namespace baton::http
