#pragma once

#include <span>
#include <string>
#include <string_view>

#include "baton/server.h"
#include "http/exchange.h"
#include "http/response_store.h"

namespace baton::http {

/// What a route works with.
struct Service {
  Engine& engine;
  const RouteOptions& options;
  /// Where `/v1/responses` keeps its conversations.
  ResponseStore& responses;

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
