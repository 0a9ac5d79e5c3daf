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

}  // namespace

void add_line(std::string& text, std::string_view more) {
  const bool is_beside_image =
      text.ends_with(kImageMarkerEnd) || more.starts_with(kImageMarkerStart);
  if (!text.empty() && !more.empty() && !is_beside_image) text += '\n';
  text += more;
}

std::string ContentReader::text_of(const Field& content, bool is_tool_result) const {
  if (!content.json().is_array()) return content.text();
  std::string text;
  for (const Field& part : content.elements()) add_line(text, text_of_part(part, is_tool_result));
  return text;
}

std::string ContentReader::text_of_part(const Field& part, bool is_tool_result) const {
  if (part.json().is_string()) return part.text();
  const std::string type = part["type"].text();
  if (type.ends_with("text")) return part["text"].text();
  if (type == "refusal") return part["refusal"].text();
  if (type == "tool_reference") return part["tool_name"].text();
  if (type == "search_result") return text_of(part["content"], is_tool_result);
  if (type == "document") {
    const Field source = part["source"];
    if (source["type"].json() == "text") return source["data"].text();
    if (source["type"].json() == "content") return text_of(source["content"], is_tool_result);
  }
  const bool is_image = type == "image_url" || type == "input_image" || type == "image";
  if (is_image && (reads_images_ || !is_tool_result)) return chat_.add_image(image_of(part));
  const char* const more = reads_images_ ? " and images" : "";
  // An agent cannot take a result out of its history, so an error would end its conversation.
  if (is_tool_result)
    return fmt::format("[{:.40} left out: this model reads only text{}]", type, more);
  part["type"].reject(fmt::format("is \"{:.40}\", but this server reads only text{}", type, more));
}

}  // namespace baton::http
