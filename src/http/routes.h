#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "baton/engine.h"
#include "http/exchange.h"

namespace baton::http {

struct RouteOptions {
  /// The model's name in replies. Empty: its own.
  std::string alias;
  /// Each request's deadline.
  std::optional<std::chrono::milliseconds> request_timeout;
  /// A stream that has been silent for this long gets an empty chunk. 0: never.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(10);
};

/// What a route works with.
struct Service {
  Engine& engine;
  const RouteOptions& options;

  const std::string& model_name() const {
    return options.alias.empty() ? engine.model().name : options.alias;
  }
};

struct Route {
  std::string_view method;
  /// A regular expression.
  std::string_view path;
  /// May throw an `Error`.
  Reply (*handle)(const Service&, const Incoming&);
};

std::span<const Route> routes();

}  // namespace baton::http
