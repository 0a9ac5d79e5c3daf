#include "http/generate.h"

#include <fmt/ranges.h>

#include <list>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/types.h"
#include "http/errors.h"

namespace baton::http {
namespace {

using namespace std::chrono_literals;

/// How often a silent request looks whether its client is still there.
constexpr auto kPollInterval = 20ms;
/// The most choices of one request in the engine at once.
constexpr std::size_t kMostAtOnce = 16;

/// A request's choices on their way through the engine. Destroying it cancels them.
class Choices {
 public:
  /// Throws if none can start.
  Choices(std::vector<ChatTurn> turns, int samples, std::shared_ptr<ReplyWriter> writer,
          Engine& engine)
      : turns_(std::move(turns)), samples_(samples), writer_(std::move(writer)), engine_(engine) {
    start_more();
  }

  ReplyWriter& writer() { return *writer_; }
  bool are_done() const { return running_.empty(); }
  bool wait_until_started() {
    return running_.front().generation.wait_until_started(kPollInterval);
  }

  /// Waits a moment for news, and hands it to the writer.
  void advance() {
    std::chrono::milliseconds patience = kPollInterval;
    running_.remove_if([&](Running& choice) { return read(choice, std::exchange(patience, 0ms)); });
    start_more();
  }

 private:
  struct Running {
    int index;
    Generation generation;
    ReplyParser parser;
  };

  void start_more() {
    for (; next_ < std::ssize(turns_) * samples_ && running_.size() < kMostAtOnce; ++next_) {
      const ChatTurn& turn = turns_[next_ / samples_];
      Request request = turn.request;
      if (request.sampling.seed) *request.sampling.seed += next_ % samples_;
      if (next_ > 0) request.call_part = running_.empty() ? CallPart::kNext : CallPart::kAlongside;
      try {
        running_.push_back({next_, engine_.generate(std::move(request)), turn.parser});
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kOverloaded || running_.empty()) throw;
        return;
      }
    }
  }

  /// True at its end.
  bool read(Running& choice, std::chrono::milliseconds patience) {
    // A whole reply has no use for each token, and waking for it would cost the ring time.
    if (!writer_->streams() && !choice.generation.wait_until_ended(patience)) return false;
    const Output output = choice.generation.next(patience);
    if (output.tokens.empty() && output.prompt_logprobs.empty() && !output.summary) return false;
    std::vector<ReplyPiece> pieces = choice.parser.push(output.text);
    if (output.summary) std::ranges::move(choice.parser.finish(), std::back_inserter(pieces));
    writer_->add(choice.index, pieces, output);
    return output.summary.has_value();
  }

  std::vector<ChatTurn> turns_;
  int samples_;
  std::shared_ptr<ReplyWriter> writer_;
  Engine& engine_;
  int next_ = 0;
  std::list<Running> running_;
};

Reply wait_for_reply(Choices& choices, const Incoming& incoming) {
  choices.writer().open();
  for (choices.advance(); !choices.are_done(); choices.advance()) {
    if (incoming.client_gone())
      return error_reply(incoming.path, 499, "the client closed the connection");
  }
  return {200, serialize(choices.writer().close())};
}

void stream_reply(Choices choices, std::chrono::milliseconds keep_alive,
                  const std::function<bool()>& client_gone, const Write& write) {
  ReplyWriter& writer = choices.writer();
  Clock::time_point last_event = Clock::now();
  try {
    for (writer.open(); !choices.are_done(); choices.advance()) {
      if (keep_alive > 0ms && Clock::now() - last_event >= keep_alive) writer.keep_alive();
      const std::string events = writer.take_events();
      if (client_gone() || (!events.empty() && !write(events))) return;
      if (!events.empty()) last_event = Clock::now();
    }
    writer.close();
  } catch (const std::exception& error) {
    writer.fail(to_error(error));
  }
  write(writer.take_events());
}

Reply start_stream(const std::shared_ptr<Choices>& choices, std::chrono::milliseconds keep_alive,
                   const Incoming& incoming) {
  // While it can, a request that fails in the queue gets a status, which clients act on.
  const Clock::time_point until =
      keep_alive > 0ms ? Clock::now() + keep_alive : Clock::time_point::max();
  while (!choices->wait_until_started() && Clock::now() < until && !incoming.client_gone()) {
  }
  return {.content_type = choices->writer().stream_type(),
          .stream = [choices, keep_alive, client_gone = incoming.client_gone](const Write& write) {
            stream_reply(std::move(*choices), keep_alive, client_gone, write);
          }};
}

}  // namespace

Reply generate(std::vector<ChatTurn> turns, int samples, std::shared_ptr<ReplyWriter> writer,
               const Service& service, const Incoming& incoming) {
  const std::vector<std::string> unenforced = turns.front().unenforced;
  const auto choices =
      std::make_shared<Choices>(std::move(turns), samples, std::move(writer), service.engine);
  Reply reply = choices->writer().streams()
                    ? start_stream(choices, service.options.keep_alive, incoming)
                    : wait_for_reply(*choices, incoming);
  if (!unenforced.empty()) {
    reply.warning = fmt::format("not enforced: {}", fmt::join(unenforced, "; "));
    log::write(log::Level::kDebug, reply.warning);
  }
  return reply;
}

}  // namespace baton::http
