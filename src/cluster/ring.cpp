#include "cluster/ring.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "model/embeddings.h"

namespace baton {

Ring::Ring(const ModelFile& model, HeadStage& head, Assembly stages, Listener listener)
    : model_(model), head_(head), stages_(std::move(stages)), listener_(std::move(listener)) {
  const std::size_t last = stages_.workers.size();
  start(last, [this] { compute_steps(); });
  if (stages_.workers.empty()) return;
  start(last, [this] { send_steps(); });
  start(last - 1, [this] { receive_steps(); });
  for (std::size_t i = 0; i < last; ++i) {
    start(i, [this, i] {
      const RemoteStage::Loss loss = stages_.workers[i]->wait_for_loss();
      lose(loss.next_is_lost ? i + 1 : i, loss.reason);
    });
  }
}

Ring::~Ring() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  stop();
}

void Ring::start(std::size_t stage, std::function<void()> work) {
  threads_.emplace_back([this, stage, work = std::move(work)] {
    try {
      work();
    } catch (const std::exception& error) {
      lose(stage, error.what());
    }
  });
}

void Ring::submit(Step step, bool awaits_verdicts) {
  head_.expect(step, awaits_verdicts);
  if (stages_.workers.empty()) {
    head_.push(std::move(step));
  } else {
    to_workers_.push(std::move(step));
  }
}

// A link breaks only when its worker's session does. Whoever watches the session has the reason.

void Ring::send_steps() {
  while (std::optional<Step> step = to_workers_.pop()) {
    step->values = look_up_embeddings(model_, step->tokens);
    if (!stages_.workers.front()->send(*step)) return;
  }
}

void Ring::receive_steps() {
  while (std::optional<Step> step = stages_.workers.back()->receive()) head_.push(std::move(*step));
}

void Ring::compute_steps() {
  head_.run([this](Step step) {
    count_busy_time(step);
    listener_.on_step(std::move(step));
  });
}

void Ring::count_busy_time(const Step& step) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < std::min(step.times.size(), stages_.statuses.size()); ++i) {
    stages_.statuses[i].busy_time += step.times[i].ops + step.times[i].rows;
  }
}

void Ring::lose(std::size_t stage, std::string_view reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    for (StageStatus& status : stages_.statuses) status.state = "stopped";
    stages_.statuses[stage].state = "lost";
  }
  const std::string message =
      stage == stages_.workers.size()
          ? fmt::format("the head's own stage failed: {}; restart the server", reason)
          : fmt::format("lost the worker {}: {}; restart it, and then the server",
                        stages_.statuses[stage].address, reason);
  log::error("{}", message);
  stop();
  listener_.on_failure(Error(ErrorKind::kUnavailable, message));
}

void Ring::stop() {
  to_workers_.close();
  head_.close();
  for (const auto& worker : stages_.workers) worker->cancel();
}

std::vector<StageStatus> Ring::statuses() const {
  const std::scoped_lock lock(mutex_);
  return stages_.statuses;
}

}  // namespace baton
