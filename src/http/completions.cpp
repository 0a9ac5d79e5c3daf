#include "http/completions.h"

#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "http/errors.h"
#include "http/openai_reply.h"

namespace baton::http {
namespace {

using namespace std::chrono_literals;

/// How often a silent request looks whether its client is still there.
constexpr auto kPollInterval = 20ms;

Reply wait_for_reply(Generation& generation, CompletionFormat format, const Incoming& incoming) {
  while (!generation.wait_until_ended(kPollInterval)) {
    if (incoming.client_gone())
      return error_reply(incoming.path, 499, "the client closed the connection");
  }
  return {200, format.whole(generation.wait())};
}

void stream_reply(Generation& generation, CompletionFormat format,
                  std::chrono::milliseconds keep_alive, const std::function<bool()>& client_gone,
                  const Write& write) {
  std::string events = format.opening();
  Clock::time_point last_event = Clock::now();
  try {
    while (!client_gone() && (events.empty() || write(std::exchange(events, {})))) {
      const Output output = generation.next(kPollInterval);
      if (!output.text.empty() || !output.logprobs.empty() ||
          (keep_alive > 0ms && Clock::now() - last_event >= keep_alive)) {
        events = format.piece(output);
        last_event = Clock::now();
      }
      if (!output.summary) continue;
      write(events + format.closing(*output.summary));
      return;
    }
  } catch (const std::exception& error) {
    write(event(error_reply("", to_error(error)).body));
  }
  generation.cancel();
}

}  // namespace

Reply complete(Api api, const Service& service, const Incoming& incoming) {
  CompletionRequest parsed = parse_completion(api, incoming, service.engine);
  parsed.request.timeout = service.options.request_timeout;
  const CompletionFormat format(api, service.model_name(), parsed);
  const auto generation =
      std::make_shared<Generation>(service.engine.generate(std::move(parsed.request)));
  if (!parsed.stream) return wait_for_reply(*generation, format, incoming);
  // While it can, a request that fails in the queue gets a status, which clients act on.
  const std::chrono::milliseconds keep_alive = service.options.keep_alive;
  const Clock::time_point until =
      keep_alive > 0ms ? Clock::now() + keep_alive : Clock::time_point::max();
  while (!generation->wait_until_started(kPollInterval) && Clock::now() < until &&
         !incoming.client_gone()) {
  }
  return {.stream = [generation, format, keep_alive,
                     client_gone = incoming.client_gone](const Write& write) {
    stream_reply(*generation, format, keep_alive, client_gone, write);
  }};
}

}  // namespace baton::http
