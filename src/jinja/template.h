#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "baton/error.h"
#include "jinja/marked_text.h"
#include "jinja/raised.h"

namespace baton::jinja {

struct Program;

/// A chat template, which renders as Python's jinja2 does with the settings of transformers.
/// docs/jinja.md has the limits and the differences. Cheap to copy and move.
class Template {
 public:
  /// Throws `kInvalidArgument` with the line for a syntax error.
  explicit Template(std::string_view source);

  /// Any thread. `trusted` and `foreign` are JSON objects of variables; `foreign` wins on equal
  /// names. Whatever comes of a string or key of `foreign` is marked in the result, except for the
  /// `role` of each of `messages`, which the caller must have checked. Throws `Raised`, or
  /// `kInvalidArgument` with the line and the cause, or `kUnavailable` once it `is_cancelled`.
  MarkedText render(const Json& trusted, const Json& foreign,
                    const std::function<bool()>& is_cancelled = {}) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace baton::jinja
