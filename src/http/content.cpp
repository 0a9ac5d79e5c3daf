#include "http/content.h"

#include <fmt/format.h>

#include "base/base64.h"
#include "chat/images.h"

namespace baton::http {
namespace {

/// The place in a part that has its image, as a URL or in base64.
Field image_field(const Field& part) {
  if (const Field source = part["source"]; part["type"].json() == "image")
    return source[source["url"].present() ? "url" : "data"];
  const Field image = part["image_url"];
  return image.json().is_object() ? image["url"] : image;
}

std::string image_of(const Field& part) {
  constexpr std::string_view kEncoding = ";base64,";
  const Field field = image_field(part);
  std::string_view text = field.text();
  const std::string_view start = text.substr(0, 256);
  if (start.starts_with("data:")) {
    if (start.find(kEncoding) == std::string_view::npos) field.reject("must be encoded in base64");
    text.remove_prefix(start.find(kEncoding) + kEncoding.size());
  } else if (start.find(':') != std::string_view::npos) {
    field.reject("is a link, which this server does not fetch; send the image as a data URL");
  }
  std::optional<std::string> bytes = decode_base64(text);
  if (!bytes) field.reject("is not valid base64");
  return std::move(*bytes);
}

bool is_reasoning(std::string_view type) {
  return type.ends_with("thinking") || type == "reasoning" || type == "reasoning_content";
}

}  // namespace

void add_line(std::string& text, std::string_view more) {
  const bool is_beside_image =
      text.ends_with(kImageMarkerEnd) || more.starts_with(kImageMarkerStart);
  if (!text.empty() && !more.empty() && !is_beside_image) text += '\n';
  text += more;
}

std::string ContentReader::text_of(const Field& content, bool is_past) const {
  if (!content.json().is_array()) return content.text();
  std::string text;
  for (const Field& part : content.elements()) add_line(text, text_of_part(part, is_past));
  return text;
}

std::string ContentReader::text_of_part(const Field& part, bool is_past) const {
  if (part.json().is_string()) return part.text();
  const std::string type = part["type"].text();
  if (type.ends_with("text")) return part["text"].text();
  if (is_reasoning(type)) return "";
  if (type == "refusal") return part["refusal"].text();
  if (type == "tool_reference") return part["tool_name"].text();
  if (type == "search_result") return text_of(part["content"], is_past);
  if (type == "document") {
    const Field source = part["source"];
    if (source["type"].json() == "text") return source["data"].text();
    if (source["type"].json() == "content") return text_of(source["content"], is_past);
  }
  const bool is_image = type == "image_url" || type == "input_image" || type == "image";
  const char* const more = reads_images_ ? " and images" : "";
  if (!is_past) {
    if (is_image) return chat_.add_image(image_of(part));
    part["type"].reject(
        fmt::format("is \"{:.40}\", but this server reads only text{}", type, more));
  }
  try {
    if (is_image && reads_images_) return chat_.add_image(image_of(part));
  } catch (const Error&) {
    return fmt::format("[{:.40} left out: it could not be read]", type);
  }
  return fmt::format("[{:.40} left out: this model reads only text{}]", type, more);
}

std::string ContentReader::reasoning_in(const Field& content) const {
  std::string reasoning;
  for (const Field& part : content.one_or_many()) {
    if (!part.json().is_object() || !is_reasoning(part["type"].text_or(""))) continue;
    std::string text;
    for (const char* name :
         {"thinking", "reasoning", "reasoning_content", "text", "content", "summary"}) {
      const Field value = part[name];
      if (text.empty() && (value.json().is_string() || value.json().is_array()))
        text = text_of(value, true);
    }
    add_line(reasoning, text);
  }
  return reasoning;
}

}  // namespace baton::http
