#pragma once

#include "base/channel.h"
#include "rpc/link.h"

namespace baton {

/// A link within one process. A copy is another end of the same link.
class MemoryLink final : public Link {
 public:
  ~MemoryLink() override { cancel(); }

  bool send(const Step& step) override { return steps_->push(step); }
  bool wait_until_broken() override { return is_broken_->pop().has_value(); }
  std::optional<Step> receive() override { return steps_->pop(); }
  void cancel() override {
    steps_->close();
    is_broken_->close();
  }

 private:
  std::shared_ptr<Channel<Step>> steps_ = std::make_shared<Channel<Step>>();
  /// Only ever closed.
  std::shared_ptr<Channel<bool>> is_broken_ = std::make_shared<Channel<bool>>();
};

}  // namespace baton
