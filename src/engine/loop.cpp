#include "engine/loop.h"

namespace baton {

Loop::Loop(const ServedModel& model, Executor& executor, Observers& observers, Projector* projector)
    : executor_(executor),
      observers_(observers),
      rules_(job_rules(model, executor.limits().stage, projector)),
      gate_(model.options),
      deadlines_(model.options),
      jobs_(model, executor, post_) {
  for (const ScaledFile& adapter : model.options.changes.adapters)
    adapter_scales_.push_back(adapter.scale);
  handle(executor_.start({post_, post_, post_, [this] { post_(StoreNews{}); }}));
  thread_ = std::jthread([this] { run(); });
}

Loop::~Loop() {
  post_(Closing{});
  // Jobs fail as they are destroyed, which calls a hook, so the thread must end first.
  thread_ = {};
  events_->close();
  jobs_.abandon();
  // Close the executor before the members go: its thread runs tasks that use the proposers.
  executor_.close();
}

Generation Loop::submit(Request request, int second_text) {
  const RequestId id{next_id_++};
  const CallPart part = request.call_part;
  // Such a caller tries often, and a job with a grammar is costly to make.
  if (part == CallPart::kAlongside) gate_.check_room(part);
  if (!request.adapter_scales) request.adapter_scales = adapter_scales();
  auto reader = std::make_shared<Generation::State>(
      [events = events_, id] { events->push(Cancellation{id}); });
  auto job = std::make_unique<Job>(std::move(request), second_text, rules_, reader);
  gate_.enter(part);
  job->accept(id, observers_, [this] { gate_.free_place(); });
  post_(Arrival{id, std::move(job)});
  return Generation(std::move(reader));
}

/// The conversations that have just ended still get to the KV store, unless requests are cut off.
bool Loop::is_closed() {
  return closing_ &&
         (Clock::now() >= *closing_ || !epoch_ || !jobs_.empty() || !jobs_.scheduler().is_saving());
}

void Loop::handle(Closing /*closing*/) {
  constexpr std::chrono::seconds kPatienceWithSaves{5};
  closing_ = Clock::now() + kPatienceWithSaves;
}

void Loop::run() {
  for (Clock::time_point wake = Clock::now(); !is_closed();) {
    for (Event& event : events_->pop_all(std::min(wake, closing_.value_or(wake))))
      std::visit([this](auto& which) { handle(which); }, event);
    wake = jobs_.expire(deadlines_);
    if (epoch_) {
      wake = std::min(wake, submit_steps());
      epoch_->conclude(jobs_.scheduler().take_needless_rows(), steps_.returned());
      tiles_.start_next();
    }
    executor_.note_load(jobs_.empty(), jobs_.scheduler().recompute_time());
    publish_status();
  }
}

Clock::time_point Loop::submit_steps() {
  while (true) {
    if (const std::optional<Clock::time_point> until = jobs_.speculator().top_up()) return *until;
    const Clock::time_point began = Clock::now();
    std::optional<ScheduledStep> scheduled = jobs_.scheduler().next();
    if (!scheduled) return Clock::time_point::max();
    steps_.prepare(*scheduled, began);
    epoch_->submit(std::move(scheduled->step), scheduled->follows_draft_tokens);
  }
}

void Loop::handle(const Cancellation& cancellation) {
  jobs_.end(cancellation.id, gate_.is_overdue() ? std::optional(shutting_down()) : std::nullopt);
}

void Loop::handle(const Step& step) {
  // The step may have been on its way when its epoch ended.
  if (!epoch_) return;
  deadlines_.note_progress();
  steps_.complete(step);
}

void Loop::handle(const Outage& outage) {
  deadlines_.note_outage(outage);
  if (!std::exchange(epoch_, nullptr)) return;
  jobs_.restart(outage);
  steps_.restart();
}

void Loop::handle(const std::shared_ptr<Epoch>& epoch) {
  epoch_ = epoch;
  jobs_.scheduler().begin_epoch(epoch->traits());
  deadlines_.note_progress();
}

void Loop::publish_status() {
  const std::scoped_lock lock(mutex_);
  status_ = jobs_.status();
  status_.problem = deadlines_.outage_reason();
  status_.tokens_computed = steps_.rows_submitted();
  gate_.note_ended(status_.requests_ended);
}

EngineStatus Loop::status() const {
  std::unique_lock lock(mutex_);
  EngineStatus status = status_;
  lock.unlock();
  if (gate_.is_draining()) status.problem = shutting_down().what();
  executor_.describe(status);
  observers_.describe(status);
  return status;
}

std::vector<float> Loop::adapter_scales() const {
  const std::scoped_lock lock(mutex_);
  return adapter_scales_;
}

void Loop::set_adapter_scales(std::vector<float> scales) {
  check_adapter_scales(scales, rules_.adapters);
  const std::scoped_lock lock(mutex_);
  adapter_scales_ = std::move(scales);
}

}  // namespace baton
