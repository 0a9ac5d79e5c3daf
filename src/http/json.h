#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "baton/generation.h"

namespace baton::http {

/// A request's body, which must be one JSON object.
Json parse_body(std::string_view body);

/// A place in a request's JSON. Reading it as the wrong type throws a `kInvalidArgument` that
/// names the place. Null counts as absent. The JSON must outlive the field.
class Field {
 public:
  explicit Field(const Json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  const Json& json() const { return *value_; }
  bool present() const { return !value_->is_null(); }

  /// Absent, or an empty text, which is how Go's clients leave one out.
  bool is_blank() const { return !present() || (value_->is_string() && text().empty()); }
  /// A member of this object. It is absent if this is.
  Field operator[](std::string_view key) const;
  std::vector<Field> elements() const;
  /// The elements of an array, or else the value itself, if it is present.
  std::vector<Field> one_or_many() const;
  /// The elements of an array that may be absent.
  std::vector<Field> any_elements() const { return present() ? elements() : std::vector<Field>(); }

  const std::string& text() const;
  std::string text_or(std::string_view fallback) const {
    return present() ? text() : std::string(fallback);
  }
  bool flag(bool fallback) const;
  float real(float fallback) const;
  /// Values beyond an int's range become its largest or smallest.
  int integer(int fallback) const;
  std::vector<Token> tokens() const;

  /// Throws "'path' problem".
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  void expect(bool holds, std::string_view type) const;

  const Json* value_;
  std::string path_;
};

}  // namespace baton::http
