#include "rpc/join_wire.h"

#include <cstring>

#include "base/fail.h"

namespace baton {

std::optional<Preamble> Preamble::parse(std::string_view bytes) {
  if (bytes.size() != kBytes || !bytes.starts_with(kTitle)) return std::nullopt;
  for (const Purpose purpose : {Purpose::kEnroll, Purpose::kCall, Purpose::kCallBack}) {
    if (bytes[kTitle.size()] != raw(purpose)) continue;
    Preamble preamble{purpose};
    std::memcpy(&preamble.number, &bytes[kTitle.size() + 1], sizeof preamble.number);
    return preamble;
  }
  return std::nullopt;
}

std::string Preamble::serialize() const {
  std::string bytes = std::string(kTitle) + raw(purpose);
  return bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

Socket dial_head(const Address& head, const Preamble& preamble, const std::stop_token& stop) try {
  Socket socket = Socket::connect(head, std::chrono::seconds(3), stop);
  if (!socket.send(preamble.serialize())) throw Error(ErrorKind::kUnavailable, "it hung up");
  return socket;
} catch (const Error& error) {
  fail(ErrorKind::kUnavailable, "cannot reach the head at {}: {}", head.to_string(), error.what());
}

}  // namespace baton
