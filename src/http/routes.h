#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "baton/engine.h"
#include "http/exchange.h"
#include "http/response_store.h"

namespace baton::http {

/// What a request gets where it says nothing itself.
struct RequestDefaults {
  SamplingOptions sampling;
  std::optional<int> max_tokens;
  /// A JSON object of variables for the chat template, or empty. A request's own win, one by one.
  std::string template_arguments;
  /// Whether the model reasons before it answers. Absent: as its template has it.
  std::optional<bool> thinking;
  /// The most tokens of reasoning. Absent: no limit.
  std::optional<int> reasoning_budget;
  /// False leaves reasoning in the content, with its markers.
  bool separate_reasoning = true;
  /// False makes a last message of the assistant's a whole turn, rather than the start of the
  /// reply.
  bool prefill_assistant = true;
};

struct RouteOptions {
  RequestDefaults defaults;
  /// Where `/v1/responses` keeps its conversations.
  std::shared_ptr<ResponseStore> responses = std::make_shared<ResponseStore>();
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
