#include "engine/loop.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "engine/speculation/proposers.h"

namespace baton {
namespace {

/// A request that is lost with this many rings in a row may well be what breaks them.
constexpr int kMostSetbacks = 8;
/// Without an admission timeout, queued requests give up only if no step returns for this long.
constexpr std::chrono::minutes kStalledRing{10};

SchedulerLimits scheduler_limits(const ModelFile& model, const Pipeline& cluster,
                                 const EngineOptions& options) {
  const int step_rows = cluster.limits().step_rows;
  const int credit_rows =
      Step::kCreditBytes / static_cast<int>(sizeof(float)) / cluster.widest_row();
  return {options.parallel,
          cluster.pool(),
          {1, step_rows, std::max(step_rows, credit_rows), options.chunk_tokens,
           options.speculation.window, options.speculation.depth},
          model.pools()};
}

JobRules job_rules(const ServedModel& model, const StageLimits& limits, Projector* projector) {
  JobRules rules{.vocabulary = model.vocabulary,
                 .hooks = model.options.observers.hooks,
                 .context_tokens = std::min(limits.context_tokens, model.file.trained_context()),
                 .step_rows = limits.step_rows,
                 .pools = model.file.pools(),
                 .projector = projector};
  if (model.file.kind() == ModelKind::kDecoder) return rules;
  rules.context_tokens = std::min(rules.context_tokens, limits.step_rows);
  if (rules.pools) return rules;
  const std::int64_t start = model.file.parameter("decoder_start_token_id")
                                 .value_or(llama_vocab_bos(model.vocabulary.get()));
  if (start < 0 || start >= model.vocabulary.size())
    model.file.reject("it has no token for its decoder to start with");
  rules.decoder_start = static_cast<Token>(start);
  return rules;
}

}  // namespace

Loop::Loop(const ServedModel& model, Observers& observers, Projector* projector)
    : observers_(observers),
      cluster_(model.file, model.draft.get(), model.options,
               {.on_step = [this](Step step) { events_->push(std::move(step)); },
                .on_outage = [this](Outage outage) { events_->push(std::move(outage)); },
                .on_ring = [this](std::shared_ptr<Ring> ring) { events_->push(std::move(ring)); }}),
      rules_(job_rules(model, cluster_.limits(), projector)),
      queue_limit_(model.options.queue.value_or(0)),
      running_limit_(model.options.parallel),
      caches_(model.options.prefix_cache),
      admission_timeout_(model.options.admission_timeout),
      recovery_wait_(model.options.recovery_wait),
      scheduler_(scheduler_limits(model.file, cluster_, model.options)),
      keeps_checkpoints_(scheduler_.pool().needs_checkpoints()),
      speculator_(scheduler_,
                  make_proposers(model.options, model.vocabulary, model.draft.get(),
                                 cluster_.limits(), cluster_.head(),
                                 [this](DraftReply answer) { events_->push(std::move(answer)); }),
                  model.options.speculation),
      status_{.kv_tokens = cluster_.limits().context_tokens} {
  handle(cluster_.start());
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Loop::~Loop() {
  thread_.request_stop();
  // Jobs fail as they are destroyed, and so call a hook, which the thread must no longer be in.
  std::deque<Event> unseen = events_->close();
  thread_ = {};
  unseen.clear();
  jobs_.clear();
  // The proposers' chores run there.
  cluster_.close();
}

bool Loop::drain(std::chrono::milliseconds patience) {
  std::unique_lock lock(status_mutex_);
  is_draining_ = true;
  is_overdue_ = false;
  is_overdue_ = !job_ended_.wait_for(lock, patience, [this] { return accepted_ == 0; });
  return !is_overdue_;
}

void Loop::check_room(CallPart part) const {
  if (part == CallPart::kNext) return;
  // As many as may run are enough for the next step to be full when one ends.
  const int most_waiting =
      part == CallPart::kFirst ? queue_limit_ : std::min(running_limit_, queue_limit_ / 2);
  if (places_taken_ - running_limit_ < most_waiting) return;
  fail(ErrorKind::kOverloaded,
       "the server is busy: {} requests may run and {} may wait; try again shortly", running_limit_,
       queue_limit_);
}

Generation Loop::submit(Request request, int second_text) {
  const RequestId id{next_id_++};
  const CallPart part = request.call_part;
  // Its caller tries often, and a job with a grammar is costly to make.
  if (part == CallPart::kAlongside) check_room(part);
  request.cache_prompt = request.cache_prompt && caches_;
  auto reader = std::make_shared<Generation::State>(
      [events = events_, id] { events->push(Cancellation{id}); });
  auto job = std::make_unique<Job>(std::move(request), second_text, rules_, reader);
  {
    const std::scoped_lock lock(status_mutex_);
    if (is_draining_ && (part == CallPart::kFirst || is_overdue_)) throw shutting_down();
    check_room(part);
    ++accepted_;
    ++places_taken_;
  }
  job->accept(id, observers_, [this] { --places_taken_; });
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
    if (ring_) {
      next_deadline = std::min(next_deadline, issue_steps());
      ring_->conclude(scheduler_.take_needless_rows(), steps_returned_);
      encode_next_tile();
    }
    cluster_.note_load(jobs_.empty(), scheduler_.recompute_time());
    publish_status();
  }
}

void Loop::handle(Arrival& arrival) {
  Job& job = *jobs_.emplace(arrival.id, std::move(arrival.job)).first->second;
  const bool must_queue = !ring_ || scheduler_.running() + scheduler_.waiting() >= running_limit_;
  response_cache_.serve(job, must_queue);
  tokens_generated_ += job.output().size();
  scheduler_.add(arrival.id, job.to_compute());
  if (job.has_ended()) return remove(arrival.id);
  // Proposers know only tokens.
  if (job.tiles().empty()) speculator_.add(job.info(), job.longest());
}

void Loop::handle(const Cancellation& cancellation) {
  if (Job* const job = find_job(cancellation.id)) {
    is_overdue_ ? job->fail(shutting_down()) : job->finish(FinishReason::kCancelled);
    remove(cancellation.id);
  }
}

void Loop::encode_next_tile() {
  const std::optional<MediaId> wanted = is_encoding_ ? std::nullopt : scheduler_.wanted_media();
  if (!wanted) return;
  is_encoding_ = true;
  const auto encode = [this, id = *wanted,
                       tile = jobs_.at(wanted->request)->tiles()[wanted->index].tile] {
    try {
      events_->push(EncodedTile{id, rules_.projector->encode(*tile)});
    } catch (const std::exception& error) {
      events_->push(EncodedTile{id, {}, Error(ErrorKind::kInternal, error.what())});
    }
  };
  cluster_.head().post(encode, true);
}

void Loop::handle(EncodedTile& encoded) {
  is_encoding_ = false;
  Job* const job = find_job(encoded.id.request);
  if (job == nullptr) return;
  if (encoded.error) {
    job->fail(*encoded.error);
    return remove(encoded.id.request);
  }
  job->tiles()[encoded.id.index].embeddings = std::move(encoded.embeddings);
  scheduler_.media_is_ready(encoded.id);
}

void Loop::handle(const Step& step) {
  // It was on its way when its ring ended.
  if (!ring_) return;
  const InFlight sent = std::move(in_flight_.front());
  in_flight_.pop_front();
  record(step, sent);
  const auto is_computed = [&](const ScheduledStep::Sample& sample) {
    return step.rows[sample.row].sampled;
  };
  const auto count = static_cast<std::size_t>(std::ranges::count_if(sent.sampled, is_computed));
  std::size_t index = 0;
  const auto part_of = [&](std::span<const float> all) {
    return all.subspan(index * (all.size() / count), all.size() / count);
  };
  for (const ScheduledStep::Sample& sample : sent.sampled) {
    if (!is_computed(sample)) continue;
    if (scheduler_.awaits(sample) &&
        raw(sample.position) + 1 < scheduler_.state(sample.id).size()) {
      jobs_.at(sample.id)->score(sample.position, part_of(step.values));
    } else if (scheduler_.awaits(sample)) {
      const std::span<const float> state = part_of(step.states);
      advance(sample.id, part_of(step.values),
              {steps_returned_, step.rows[sample.row], {state.begin(), state.end()}});
    }
    ++index;
  }
}

/// The one verifier: a token is always sampled from the model's own logits. If it is the draft
/// token that went round the ring behind it, the next logits are already on their way.
void Loop::advance(RequestId id, std::span<const float> logits, LastHiddenState last_hidden) {
  Job& job = *jobs_.at(id);
  const SequenceState& state = scheduler_.state(id);
  const std::size_t before = job.output().size();
  setbacks_.erase(id);
  if (before == 0) response_cache_.remember_logits(job, logits);
  job.advance(logits, state.draft_tokens_sent() > 0
                          ? std::optional(state.draft_tokens().front().token)
                          : std::nullopt);
  if (job.output().size() > before) {
    ++tokens_generated_;
    speculator_.verify(id, job.output().back(), std::move(last_hidden));
    scheduler_.append(id, job.output().back());
  }
  if (job.has_ended()) remove(id);
}

/// Jobs keep their tokens, sampler and grammar, so all that is lost is what the stages held.
void Loop::handle(const Outage& outage) {
  outage_ = outage;
  if (outage.is_stuck && !stuck_since_) stuck_since_ = Clock::now();
  if (!std::exchange(ring_, nullptr)) return;
  count_setbacks(outage);
  scheduler_.restart();
  in_flight_.clear();
  steps_returned_ = 0;
}

void Loop::count_setbacks(const Outage& outage) {
  std::vector<RequestId> hopeless;
  for (const auto& [id, job] : jobs_) {
    if (job->was_admitted() && ++setbacks_[id] == kMostSetbacks) hopeless.push_back(id);
  }
  for (const RequestId id : hopeless) {
    jobs_.at(id)->fail(Error(ErrorKind::kUnavailable,
                             fmt::format("the ring broke {} times without giving this request a "
                                         "token; the last time, {}",
                                         kMostSetbacks, outage.reason)));
    remove(id);
  }
}

void Loop::handle(const std::shared_ptr<Ring>& ring) {
  ring_ = ring;
  scheduler_.set_stages(ring->stages());
  outage_ = {};
  stuck_since_.reset();
  last_progress_ = Clock::now();
}

void Loop::record(const Step& step, const InFlight& sent) {
  last_progress_ = Clock::now();
  ++steps_returned_;
  scheduler_.step_done(step, last_progress_ - sent.submitted);
  for (const SequenceId sequence : step.not_dropped) {
    log::warning("sequence {} is retired, because a stage could not free its cells", raw(sequence));
  }
  for (const RequestId id : sent.requests) {
    if (Job* const job = find_job(id))
      job->recorder().step_returned(step, {sent.submitted, last_progress_});
  }
  for (const RequestId id : sent.restored) {
    Job* const job = find_job(id);
    if (job == nullptr) continue;
    for (const StageTime& time : step.times) job->add_restore_time(time.ops);
  }
}

Clock::time_point Loop::expire_jobs() {
  const Clock::time_point now = Clock::now();
  Clock::time_point next = now + std::chrono::hours(1);
  for (auto place = jobs_.begin(); place != jobs_.end();) {
    const auto& [id, job] = *place++;
    Clock::time_point give_up = Clock::time_point::max();
    if (!job->was_admitted()) {
      give_up = admission_timeout_ ? job->arrival() + *admission_timeout_
                                   : std::max(job->arrival(), last_progress_) + kStalledRing;
    }
    const Clock::time_point waited_out =
        outage_.is_stuck ? std::max(job->arrival(), stuck_since_.value_or(now)) + recovery_wait_
                         : Clock::time_point::max();
    if (const auto end = std::min({job->deadline(), give_up, waited_out}); now < end) {
      next = std::min(next, end);
      continue;
    }
    if (now >= job->deadline()) {
      job->fail(Error(ErrorKind::kTimeout, "the request was not finished by its deadline"));
    } else if (!ring_) {
      job->fail(Error(ErrorKind::kUnavailable, outage_.reason));
    } else {
      job->fail(Error(ErrorKind::kOverloaded,
                      "the server is busy: the request waited too long for its turn"));
    }
    remove(id);
  }
  return next;
}

Clock::time_point Loop::issue_steps() {
  while (true) {
    if (const std::optional<Clock::time_point> until = speculator_.top_up()) return *until;
    const Clock::time_point began = Clock::now();
    std::optional<ScheduledStep> scheduled = scheduler_.next();
    if (!scheduled) return Clock::time_point::max();
    issue(std::move(*scheduled), began);
  }
}

void Loop::issue(ScheduledStep scheduled, Clock::time_point began) {
  InFlight& sent = in_flight_.emplace_back(
      InFlight{Clock::now(), std::move(scheduled.sampled), {}, std::move(scheduled.requests)});
  for (const auto& [id, cached] : scheduled.admitted) {
    jobs_.at(id)->admit(cached, {began, sent.submitted});
    jobs_.at(id)->introduce(scheduled.step);
    if (cached > 0) sent.restored.push_back(id);
  }
  for (const ScheduledStep::Sample& sample : sent.sampled) {
    Job& job = *jobs_.at(sample.id);
    if (raw(sample.position) >= scheduler_.state(sample.id).size()) job.count_draft_token();
    job.mark_second_text(scheduled.step, sample.row);
  }
  const std::size_t rows = scheduled.step.rows.size();
  if (const std::optional<MediaId> media = scheduled.media) {
    const PlacedTile& tile = jobs_.at(media->request)->tiles()[media->index];
    scheduled.step.values = tile.rows_from(scheduled.step.rows.front().position, rows);
  }
  ring_->submit(std::move(scheduled.step), scheduled.follows_draft_tokens);
  const std::scoped_lock lock(status_mutex_);
  status_.tokens_computed += rows;
}

Job* Loop::find_job(RequestId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : found->second.get();
}

void Loop::remove(RequestId id) {
  const std::unique_ptr<Job> job = std::move(jobs_.extract(id).mapped());
  speculator_.remove(id, scheduler_.state(id).tokens());
  scheduler_.remove(id);
  response_cache_.remember_output(*job);
  setbacks_.erase(id);
  const std::scoped_lock lock(status_mutex_);
  if (--accepted_ == 0) job_ended_.notify_all();
  ++status_.requests_ended;
  status_.tokens_cached += job->summary().cached_tokens;
  status_.tokens_drafted += job->summary().drafted_tokens;
  status_.tokens_accepted += job->summary().accepted_tokens;
}

void Loop::publish_status() {
  const PrefixTree& tree = scheduler_.pool().tree();
  const std::scoped_lock lock(status_mutex_);
  status_.problem = outage_.reason;
  status_.running_requests = scheduler_.running();
  status_.queued_requests = scheduler_.waiting();
  status_.kv_tokens_used = scheduler_.cells_held();
  status_.kv_tokens_idle = tree.cells() - tree.cells_in_use();
  status_.busy_sequences = scheduler_.pool().busy_sequences();
  status_.tokens_generated = tokens_generated_;
  status_.preemptions = scheduler_.preemptions();
}

EngineStatus Loop::status() const {
  std::unique_lock lock(status_mutex_);
  EngineStatus status = status_;
  if (is_draining_) status.problem = shutting_down().what();
  lock.unlock();
  cluster_.describe(status);
  observers_.describe(status);
  return status;
}

}  // namespace baton
