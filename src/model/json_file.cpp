#include "model/json_file.h"

#include "base/fail.h"
#include "base/file.h"
#include "base/json_scanner.h"
#include "model/file_sniffing.h"

namespace baton {

SortedJson parse_model_json(std::string_view text, std::string_view origin) {
  JsonScanner scanner;
  scanner.scan(text.substr(std::min(text.find_first_of("[{"), text.size())));
  if (scanner.deepest() > kMaxJsonDepth)
    fail(ErrorKind::kBadModel, "{} is nested too deeply", origin);
  try {
    return SortedJson::parse(text);
  } catch (const SortedJson::exception& error) {
    if (const auto what = sniff_wrong_file(text))
      fail(ErrorKind::kBadModel, "cannot use {}: {}", origin, *what);
    fail(ErrorKind::kBadModel, "{} is not valid UTF-8 JSON: {}", origin, error.what());
  }
}

SortedJson read_json_object(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path))
    fail(ErrorKind::kBadModel, "{} is missing; download it to that place", path.string());
  SortedJson parsed = parse_model_json(read_bytes(path), path.string());
  if (!parsed.is_object()) fail(ErrorKind::kBadModel, "{} is not a JSON object", path.string());
  return parsed;
}

const SortedJson& member(const SortedJson& object, std::string_view key) {
  static const SortedJson null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

}  // namespace baton
