#include "engine/loop.h"

#include <algorithm>

#include "base/fail.h"

namespace baton {

Loop::Loop(const ModelFile& model, const Vocabulary& vocabulary, Assembly stages,
           const EngineOptions& options)
    : vocabulary_(vocabulary),
      context_tokens_(std::min(stages.limits.context_tokens, model.trained_context())),
      queue_limit_(options.queue.value_or(std::clamp(8 * options.parallel, 16, 256))),
      running_limit_(options.parallel),
      scheduler_({.cells = stages.limits.context_tokens,
                  .running = options.parallel,
                  .step_rows = stages.limits.step_rows,
                  .stages = static_cast<int>(stages.statuses.size())}),
      status_{.kv_tokens = stages.limits.context_tokens},
      ring_(model, std::move(stages),
            {.on_step = [this](Step step) { events_->push(std::move(step)); },
             .on_failure = [this](const Error& error) { events_->push(error); }}),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

Loop::~Loop() {
  thread_.request_stop();
  events_->close();
}

Generation Loop::submit(Request request) {
  const RequestId id{next_id_++};
  auto reader = std::make_shared<Generation::State>(
      [events = events_, id] { events->push(Cancellation{id}); });
  auto job = std::make_unique<Job>(std::move(request), vocabulary_, context_tokens_, reader);
  {
    const std::scoped_lock lock(status_mutex_);
    if (!status_.problem.empty()) throw Error(ErrorKind::kUnavailable, status_.problem);
    if (accepted_ - running_limit_ >= queue_limit_) {
      fail(ErrorKind::kOverloaded,
           "the server is busy: {} requests may run and {} may wait; try again shortly",
           running_limit_, queue_limit_);
    }
    ++accepted_;
  }
  events_->push(Arrival{id, std::move(job)});
  return Generation(std::move(reader));
}

void Loop::run(const std::stop_token& stop) {
  Clock::time_point next_deadline = expire_jobs();
  while (!stop.stop_requested()) {
    for (Event& event : events_->pop_all(next_deadline)) {
      std::visit([this](auto& which) { handle(which); }, event);
    }
    next_deadline = expire_jobs();
    if (!failure_) issue_steps();
    publish_status();
  }
}

void Loop::handle(Arrival& arrival) {
  scheduler_.add(arrival.id, arrival.job->prompt());
  jobs_.emplace(arrival.id, std::move(arrival.job));
  if (failure_) handle(Error(*failure_));
}

void Loop::handle(const Cancellation& cancellation) {
  const auto found = jobs_.find(cancellation.id);
  if (found == jobs_.end()) return;
  found->second->finish(FinishReason::kCancelled);
  remove(cancellation.id);
}

void Loop::handle(const Step& step) {
  const auto width = static_cast<std::size_t>(vocabulary_.size());
  std::span<const float> logits = step.values;
  for (const RequestId id : in_flight_.front()) {
    const std::span<const float> row = logits.first(width);
    logits = logits.subspan(width);
    const auto found = jobs_.find(id);
    if (found == jobs_.end()) continue;
    std::optional<Token> token;
    try {
      token = found->second->advance(row);
    } catch (const std::exception& error) {
      found->second->fail(to_error(error));
    }
    token ? scheduler_.append(id, *token) : remove(id);
  }
  in_flight_.pop_front();
  scheduler_.step_done();
}

void Loop::handle(const Error& error) {
  failure_ = error;
  publish_status();
  while (!jobs_.empty()) {
    jobs_.begin()->second->fail(error);
    remove(jobs_.begin()->first);
  }
}

Clock::time_point Loop::expire_jobs() {
  const Clock::time_point now = Clock::now();
  Clock::time_point next = now + std::chrono::hours(1);
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    const auto& [id, current] = *job++;
    if (current->deadline() > now) {
      next = std::min(next, current->deadline());
      continue;
    }
    current->fail(Error(ErrorKind::kTimeout, "the request was not finished by its deadline"));
    remove(id);
  }
  return next;
}

void Loop::issue_steps() {
  while (std::optional<ScheduledStep> scheduled = scheduler_.next()) {
    for (const RequestId id : scheduled->admitted) jobs_.at(id)->start();
    tokens_computed_ += scheduled->step.rows.size();
    in_flight_.push_back(std::move(scheduled->sampled));
    ring_.submit(std::move(scheduled->step));
  }
}

void Loop::remove(RequestId id) {
  scheduler_.remove(id);
  jobs_.erase(id);
  const std::scoped_lock lock(status_mutex_);
  --accepted_;
}

void Loop::publish_status() {
  const std::scoped_lock lock(status_mutex_);
  if (failure_) status_.problem = failure_->what();
  status_.running_requests = scheduler_.running();
  status_.queued_requests = scheduler_.waiting();
  status_.kv_tokens_used = scheduler_.cells_held();
  status_.tokens_computed = tokens_computed_;
}

EngineStatus Loop::status() const {
  std::unique_lock lock(status_mutex_);
  EngineStatus status = status_;
  lock.unlock();
  status.stages = ring_.statuses();
  return status;
}

}  // namespace baton
