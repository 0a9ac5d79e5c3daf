#include "model/json_file.h"

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "model/impostors.h"

namespace baton {

Json parse_model_json(std::string_view text, std::string_view origin) {
  if (json_nests_too_deep(text)) fail(ErrorKind::kBadModel, "{} is nested too deeply", origin);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    if (const auto what = identify_impostor(text))
      fail(ErrorKind::kBadModel, "cannot use {}: {}", origin, *what);
    fail(ErrorKind::kBadModel, "{} is not valid UTF-8 JSON: {}", origin, error.what());
  }
}

Json read_json_object(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path))
    fail(ErrorKind::kBadModel, "{} is missing; download it to that place", path.string());
  Json parsed = parse_model_json(read_text(path), path.string());
  if (!parsed.is_object()) fail(ErrorKind::kBadModel, "{} is not a JSON object", path.string());
  return parsed;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

}  // namespace baton
