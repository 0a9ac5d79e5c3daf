#include "base/json.h"

#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/json_scanner.h"

namespace baton {
namespace {

/// The library's own builder searches an ordered object for each new key, and copies all its values
/// whenever it grows.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  explicit JsonBuilder(std::string_view what) : what_(what) {}

  Json take() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return add(close().values); }

  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::map<std::string_view, Json*> seen;
    for (std::size_t i = 0; i < members.keys.size(); ++i) {
      Json*& place = seen[members.keys[i]];
      if (place == nullptr) place = &object.emplace_back(members.keys[i], nullptr).second;
      *place = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view detail = error.what();
    fail(ErrorKind::kInvalidArgument, "{} is not valid JSON: {}", what_,
         detail.substr(detail.find(' ') + 1, 300));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxJsonDepth)
      fail(ErrorKind::kInvalidArgument, "{} is nested more than {} deep", what_, kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  std::string_view what_;
  /// The first holds the result.
  std::vector<Container> open_{1};
};

/// 0 unless the text starts with an escaped surrogate; else 1 for a high one and 2 for a low one.
int surrogate_at(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u") || (text[2] != 'd' && text[2] != 'D')) return 0;
  if (std::string_view("89abAB").find(text[3]) != std::string_view::npos) return 1;
  return std::string_view("cdefCDEF").find(text[3]) != std::string_view::npos ? 2 : 0;
}

/// JavaScript leaves half a character wherever it shortens a string, and the library refuses that.
std::string without_lone_surrogates(std::string text) {
  for (std::size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const std::string_view rest = std::string_view(text).substr(at);
    const int kind = surrogate_at(rest);
    if (kind == 1 && surrogate_at(rest.substr(6)) == 2) {
      at += 6;
    } else if (kind != 0) {
      text.replace(at, 6, "\\ufffd");
    }
  }
  return text;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  JsonBuilder builder(what);
  Json::sax_parse(without_lone_surrogates(std::string(text)), &builder);
  return builder.take();
}

std::optional<Json> parse_object(std::string_view text) {
  try {
    Json parsed = parse_json(text, "");
    return parsed.is_object() ? std::optional(std::move(parsed)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string serialize(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace baton
