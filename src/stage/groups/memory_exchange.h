#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "base/channel.h"
#include "stage/groups/exchange.h"

namespace baton {

/// The links of a member whose group is all in one process.
class MemoryExchange final : public Exchange {
 public:
  /// One for each member.
  static std::vector<std::shared_ptr<Exchange>> connect(int members) {
    const auto links = std::make_shared<Links>(members * members);
    std::vector<std::shared_ptr<Exchange>> ends;
    ends.reserve(members);
    for (int rank = 0; rank < members; ++rank)
      ends.push_back(std::make_shared<MemoryExchange>(links, rank, members));
    return ends;
  }

  using Message = std::variant<std::string, Step>;
  using Links = std::vector<Channel<Message>>;
  MemoryExchange(std::shared_ptr<Links> links, int rank, int members)
      : links_(std::move(links)), rank_(rank), members_(members) {}

  void send(int to, std::string_view message) override { put(to, std::string(message)); }
  std::string receive(int from, const IdleWork& /*meanwhile*/) override {
    return std::get<std::string>(take(from));
  }
  void send_step(int to, const Step& step) override { put(to, step); }
  Step receive_step(int from, const IdleWork& /*meanwhile*/) override {
    return std::get<Step>(take(from));
  }
  void cancel() override {
    for (Channel<Message>& link : *links_) link.close();
  }

 private:
  void put(int to, Message message) {
    if (!links_->at((rank_ * members_) + to).push(std::move(message)))
      throw GroupBroken("the group has ended");
  }
  Message take(int from) {
    std::optional<Message> message = links_->at((from * members_) + rank_).pop();
    if (!message) throw GroupBroken("the group has ended");
    return std::move(*message);
  }

  const std::shared_ptr<Links> links_;
  const int rank_;
  const int members_;
};

}  // namespace baton
