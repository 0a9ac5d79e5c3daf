#include "http/ollama/ollama_request.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "http/request_fields.h"

namespace baton::http {
namespace {

double seconds_to_keep(const Field& given) {
  if (given.json().is_number()) return given.json().get<double>();
  static const std::map<std::string_view, double> kUnits = {
      {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
      {"s", 1},     {"", 1},      {"m", 60},    {"h", 3600}};
  const std::string& text = given.text();
  double seconds = 0;
  for (std::size_t at = text.starts_with('-') ? 1 : 0; at < text.size();) {
    char* end = nullptr;
    const double count = std::strtod(&text[at], &end);
    const auto unit_at = static_cast<std::size_t>(end - text.data());
    const std::size_t next = std::min(text.size(), text.find_first_of("0123456789.", unit_at));
    const auto unit = kUnits.find(std::string_view(text).substr(unit_at, next - unit_at));
    if (unit_at == at || unit == kUnits.end() || !std::isfinite(count))
      given.reject("must be a number of seconds, or a duration such as \"10m\"");
    seconds += count * unit->second;
    at = next;
  }
  return text.starts_with('-') ? -seconds : seconds;
}

/// Images come before the text.
Json content_with_images(const Field& text, const Field& images) {
  if (images.json().empty()) return text.text_or("");
  Json parts = Json::array();
  for (const Field& image : images.elements())
    parts.push_back({{"type", "image_url"}, {"image_url", image.text()}});
  parts.push_back({{"type", "text"}, {"text", text.text_or("")}});
  return parts;
}

Json messages_of(const Field& body) {
  Json messages = Json::array();
  if (body["messages"].json().empty()) {
    if (const std::string system = body["system"].text_or(""); !system.empty())
      messages.push_back({{"role", "system"}, {"content", system}});
    messages.push_back(
        {{"role", "user"}, {"content", content_with_images(body["prompt"], body["images"])}});
    return messages;
  }
  for (const Field& given : body["messages"].elements()) {
    Json content = content_with_images(given["content"], given["images"]);
    Json& message = messages.emplace_back(given.json());
    message.erase("images");
    message["content"] = std::move(content);
    if (given["tool_name"].present()) message["name"] = given["tool_name"].text();
  }
  return messages;
}

}  // namespace

Json as_chat_completion(const Field& body, const Service& service) {
  refuse_unless(body["template"], R"([""])");
  const Field options = body["options"];
  constexpr std::size_t kMostOptions = 256;
  if (options.json().size() > kMostOptions)
    options.reject(fmt::format("may have at most {} members", kMostOptions));
  // Its options have llama.cpp's names, but for this one.
  const int most_tokens = options["num_predict"].integer(0);
  Json fields = options.present() ? options.json() : Json::object();
  if (most_tokens > 0) fields["max_tokens"] = most_tokens;
  for (const char* name : {"tools", "think", "prompt", "suffix"}) {
    if (body[name].present()) fields[name] = body[name].json();
  }
  fields["messages"] = messages_of(body);
  if (const Field format = body["format"]; format.json().is_object()) {
    fields["response_format"] = {{"type", "json_schema"}, {"schema", format.json()}};
  } else if (format.json() == "json") {
    fields["response_format"] = {{"type", "json_object"}};
  } else if (!format.is_blank()) {
    format.reject("must be \"json\" or a JSON Schema");
  }
  return with_default_fields(std::move(fields), service);
}

void follow_keep_alive(const Field& body, const Service& service) {
  const Field given = body["keep_alive"];
  if (given.is_blank()) return;
  constexpr double kLongest = 1e9;
  const double seconds = std::min(seconds_to_keep(given), kLongest);
  std::optional<std::chrono::milliseconds> time;
  if (seconds >= 0) time = std::chrono::milliseconds(std::llround(seconds * 1000));
  service.site.models.keep_for(service.engine.model().name, time);
}

bool wants_unloading(const Field& body) {
  const Field given = body["keep_alive"];
  return !given.is_blank() && seconds_to_keep(given) == 0;
}

}  // namespace baton::http
