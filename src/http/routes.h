#pragma once

#include <span>
#include <string>
#include <string_view>

#include "baton/server.h"
#include "http/exchange.h"
#include "http/response_store.h"

namespace baton::http {

/// What every route works with.
struct Site {
  ModelPool& models;
  const ServerOptions& options;
  /// Where `/v1/responses` keeps its conversations.
  ResponseStore& responses;

  /// `model` is a name as the pool lists it.
  const RouteOptions& options_for(const std::string& model) const {
    const auto own = options.model_routes.find(model);
    return own != options.model_routes.end() ? own->second : options.routes;
  }
  std::string shown_name(const std::string& model) const {
    const std::string& alias = options.routes.alias;
    return alias.empty() || !models.is_single() ? model : alias;
  }
};

/// What a route works with that needs a model loaded.
struct Service {
  Engine& engine;
  const RouteOptions& options;
  ResponseStore& responses;
  const Site& site;
  /// How long the request has waited for the model.
  std::chrono::nanoseconds load_time{};

  std::string model_name() const { return site.shown_name(engine.model().name); }
};

struct Route {
  std::string_view method;
  /// A regular expression.
  std::string_view path;
  /// May throw an `Error`.
  Reply (*handle)(const Site&, const Incoming&) = nullptr;
  /// In its place, for a route that works before there are models too.
  Reply (*handle_early)(const ServerOptions&, const Incoming&) = nullptr;
};

std::span<const Route> routes();

}  // namespace baton::http
