#include "http/model_choice.h"

#include <array>

#include "base/fail.h"
#include "base/text.h"
#include "base/types.h"
#include "http/errors.h"
#include "model/stored_models.h"

namespace baton::http {
namespace {

/// How an API's stream says nothing, and fails, before it has begun.
struct StreamFraming {
  const char* content_type;
  std::string_view nothing;
  std::string_view before_error;
  std::string_view after_error;
};

StreamFraming framing_at(std::string_view path) {
  // Ollama's clients parse every line, and so must not get an empty one.
  if (path.starts_with("/api/")) return {kJsonLines, " ", "", "\n"};
  if (path.starts_with("/v1/messages")) {
    return {kEventStream, "event: ping\ndata: {\"type\":\"ping\"}\n\n",
            "event: error\ndata: ", "\n\n"};
  }
  return {kEventStream, ": loading\n\n", "data: ", "\n\n"};
}

/// One request's wait for its model.
struct ModelWait {
  const Site& site;
  Incoming incoming;
  std::string model;
  ModelHandler handle;
  Clock::time_point began = Clock::now();

  /// Null if the client has gone, or `goes_on` says no.
  std::shared_ptr<Engine> acquire(const std::function<bool()>& goes_on) const {
    const std::optional<std::chrono::milliseconds> limit = site.options_for(model).request_timeout;
    return site.models.acquire(model, [&] {
      if (limit &&
          std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - began) > *limit)
        fail(ErrorKind::kTimeout, "the request timed out while {} was being loaded", model);
      return !incoming.client_gone() && goes_on();
    });
  }

  Reply answer(std::shared_ptr<Engine> engine) const {
    Reply reply = handle(
        {*engine, site.options_for(model), site.responses, site, Clock::now() - began}, incoming);
    if (!reply.stream) return reply;
    // In this order, the stream's generations end before their engine can.
    struct Held {
      std::shared_ptr<Engine> engine;
      std::function<void(const Write&)> stream;
    };
    reply.stream = [held = Held{std::move(engine), std::move(reply.stream)}](const Write& write) {
      held.stream(write);
    };
    return reply;
  }

  void stream_late(const Write& write) const {
    const StreamFraming framing = framing_at(incoming.path);
    Reply reply;
    try {
      Clock::time_point next;
      std::shared_ptr<Engine> engine = acquire([&] {
        if (Clock::now() < next) return true;
        next = Clock::now() + site.options_for(model).keep_alive;
        return write(framing.nothing);
      });
      if (!engine) return;
      reply = answer(std::move(engine));
    } catch (const std::exception& error) {
      reply = error_reply(incoming.path, to_error(error));
    }
    if (reply.stream) return reply.stream(write);
    // Ollama answers a request that only loads a model with one line, which may be ended already.
    write(fmt::format("{}{}{}", framing.before_error, trim(reply.body), framing.after_error));
  }
};

}  // namespace

std::string named_model(const Field& body, const Incoming& incoming) {
  // The second is Ollama's older spelling.
  for (const char* key : {"model", incoming.path.starts_with("/api/") ? "name" : "model"}) {
    if (const Field name = body[key]; name.json().is_string() && !name.text().empty())
      return name.text();
  }
  const auto asked = incoming.query.find("model");
  return asked != incoming.query.end() ? asked->second : "";
}

Reply answer_with_model(const Site& site, const Incoming& incoming, ModelHandler handle) {
  std::string name;
  bool streams = false;
  {
    // /lora-adapters takes a list.
    const bool has_fields = !incoming.body.empty() && incoming.path != "/lora-adapters";
    const Json json = has_fields ? parse_body(incoming.body) : Json::object();
    const Field body(json);
    name = named_model(body, incoming);
    streams = body["stream"].json().is_boolean()
                  ? body["stream"].flag(false)
                  : incoming.path == "/api/chat" || incoming.path == "/api/generate";
  }
  const auto wait =
      std::make_shared<ModelWait>(ModelWait{site, incoming, site.models.resolve(name), handle});
  // While it can, a load that fails gets a status, which clients act on.
  const std::chrono::milliseconds silence = site.options_for(wait->model).keep_alive;
  std::shared_ptr<Engine> engine = wait->acquire(
      [&] { return !streams || silence.count() == 0 || Clock::now() < wait->began + silence; });
  if (!engine && !streams)
    return error_reply(incoming.path, 499, "the client closed the connection");
  Reply reply = engine ? wait->answer(std::move(engine))
                       : Reply{.content_type = framing_at(incoming.path).content_type,
                               .stream = [wait](const Write& write) { wait->stream_late(write); }};
  const std::string shown = site.shown_name(wait->model);
  if (site.models.is_single() && !name.empty() &&
      !match_name(std::array{shown, wait->model}, name)) {
    reply.warning += fmt::format("{}answered by {}, the only model here, and not by {:.80}",
                                 reply.warning.empty() ? "" : "; ", shown, name);
  }
  return reply;
}

}  // namespace baton::http
