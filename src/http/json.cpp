#include "http/json.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"

namespace baton::http {

Json parse_body(std::string_view body) {
  Json parsed = parse_json(body, "the body");
  if (!parsed.is_object()) fail(ErrorKind::kInvalidArgument, "the body must be a JSON object");
  return parsed;
}

void Field::reject(std::string_view problem) const {
  fail(ErrorKind::kInvalidArgument, "'{}' {}", path_, problem);
}

void Field::expect(bool holds, std::string_view type) const {
  if (holds) return;
  if (!present()) reject(fmt::format("is required, and must be {}", type));
  reject(fmt::format(
      "must be {}, not {}", type,
      value_->is_number() ? value_->dump() : fmt::format("a JSON {}", value_->type_name())));
}

Field Field::operator[](std::string_view key) const {
  static const Json absent;
  expect(value_->is_object() || !present(), "an object");
  const auto found = value_->find(key);
  return Field(found == value_->end() ? absent : *found,
               path_.empty() ? std::string(key) : fmt::format("{}.{:.40}", path_, key));
}

std::vector<Field> Field::elements() const {
  expect(value_->is_array(), "an array");
  std::vector<Field> fields;
  for (const Json& element : *value_)
    fields.emplace_back(element, fmt::format("{}[{}]", path_, fields.size()));
  return fields;
}

std::vector<Field> Field::one_or_many() const {
  return value_->is_array() || !present() ? any_elements() : std::vector{*this};
}

const std::string& Field::text() const {
  expect(value_->is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

bool Field::flag(bool fallback) const {
  if (!present()) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

float Field::real(float fallback) const {
  if (!present()) return fallback;
  expect(value_->is_number(), "a number");
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value_->get<double>(), -kLargest, kLargest));
}

int Field::integer(int fallback) const {
  if (!present()) return fallback;
  expect(value_->is_number() && std::trunc(value_->get<double>()) == value_->get<double>(),
         "an integer");
  return static_cast<int>(std::clamp<double>(value_->get<double>(), std::numeric_limits<int>::min(),
                                             std::numeric_limits<int>::max()));
}

std::vector<Token> Field::tokens() const {
  expect(value_->is_array(), "an array of token ids");
  std::vector<Token> ids;
  ids.reserve(value_->size());
  for (const Json& element : *value_) {
    const bool fits = element.is_number_integer() &&
                      std::abs(element.get<double>()) <= std::numeric_limits<Token>::max();
    if (!fits) {
      const Field culprit(element, fmt::format("{}[{}]", path_, ids.size()));
      culprit.expect(element.is_number_integer(), "a token id");
      culprit.reject(fmt::format("is the token id {}, which is out of range", element.dump()));
    }
    ids.push_back(element.get<Token>());
  }
  return ids;
}

}  // namespace baton::http
