#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "baton/chat.h"
#include "baton/error.h"
#include "http/exchange.h"

namespace baton::http {

/// Writes one reply in the shapes of one API. A stream and a whole reply are told the same, so they
/// cannot differ.
class ReplyWriter {
 public:
  explicit ReplyWriter(bool streams, const char* stream_type = kEventStream)
      : streams_(streams), stream_type_(stream_type) {}
  virtual ~ReplyWriter() = default;

  bool streams() const { return streams_; }
  const char* stream_type() const { return stream_type_; }
  /// The events since the last call.
  std::string take_events() { return std::exchange(events_, {}); }

  virtual void open() {}
  /// News of a choice: `pieces` stand for the output's text. Its last has a summary.
  virtual void add(int choice, std::span<const ReplyPiece> pieces, const Output& output) = 0;
  /// Sends an event that says nothing. It is a real one: some clients do not count SSE comments.
  virtual void keep_alive() = 0;
  /// Once every choice has ended. Returns the whole reply, which a stream need not have.
  virtual Json close() = 0;
  /// Ends a stream instead of `close`.
  virtual void fail(const Error& error);

 protected:
  /// Does nothing unless it streams. `name` may be empty.
  void send(const Json& data, std::string_view name = "");
  /// Sends `fields` under the name `type`, which is also the data's first member.
  void send_typed(std::string_view type, const Json& fields);
  void send_done();

 private:
  bool streams_;
  const char* stream_type_;
  std::string events_;
};

/// `prefix` and 24 random digits.
std::string random_id(std::string_view prefix);

/// llama-server's `timings`.
Json timings(const Summary& summary);

}  // namespace baton::http
