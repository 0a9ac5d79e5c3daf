#include "engine/step_tracker.h"

#include <algorithm>

#include "base/log.h"
#include "base/machine.h"

namespace baton {

void StepTracker::prepare(ScheduledStep& scheduled, Clock::time_point began) {
  Step& step = scheduled.step;
  InFlight& sent = in_flight_.emplace_back(
      InFlight{Clock::now(), std::move(scheduled.sampled), std::move(scheduled.requests)});
  for (const auto& [id, cached] : scheduled.admitted) {
    jobs_.at(id).admit(cached, {began, sent.submitted});
    jobs_.at(id).introduce(step);
    if (cached > 0) sent.restored.push_back(id);
  }
  if (scheduled.restores && std::ranges::count(sent.restored, *scheduled.restores) == 0)
    sent.restored.push_back(*scheduled.restores);
  for (const ScheduledStep::Sample& sample : sent.sampled) {
    Job& job = jobs_.at(sample.id);
    if (raw(sample.position) >= jobs_.scheduler().state(sample.id).size()) job.count_draft_token();
    job.mark_second_text(step, sample.row);
  }
  if (const std::optional<MediaId> media = scheduled.media) {
    const PlacedTile& tile = jobs_.at(media->request).tiles()[media->index];
    step.values = tile.rows_from(step.rows.front().position, step.rows.size());
  }
  if (!step.is_blank) rows_submitted_ += step.rows.size();
}

void StepTracker::complete(const Step& step) {
  InFlight sent = std::move(in_flight_.front());
  in_flight_.pop_front();
  ++returned_;
  record(step, sent);
  // The last stage may have left rows out.
  std::erase_if(sent.sampled, [&](const auto& sample) { return !step.rows[sample.row].sampled; });
  for (std::size_t i = 0; i < sent.sampled.size(); ++i) {
    const ScheduledStep::Sample& sample = sent.sampled[i];
    if (!jobs_.scheduler().awaits(sample)) continue;
    const auto part_of = [&](std::span<const float> all) {
      const std::size_t width = all.size() / sent.sampled.size();
      return all.subspan(i * width, width);
    };
    const Seconds before = thread_time();
    if (raw(sample.position) + 1 < jobs_.scheduler().state(sample.id).size()) {
      jobs_.at(sample.id).score(sample.position, part_of(step.values));
    } else {
      const std::span<const float> hidden = part_of(step.states);
      jobs_.advance(sample.id, part_of(step.values),
                    {returned_, step.rows[sample.row], {hidden.begin(), hidden.end()}});
    }
    jobs_.scheduler().charge(sample.id, thread_time() - before);
  }
}

void StepTracker::restart() {
  in_flight_.clear();
  returned_ = 0;
}

void StepTracker::record(const Step& step, const InFlight& sent) {
  const Clock::time_point now = Clock::now();
  jobs_.scheduler().step_done(step, now - sent.submitted);
  for (const SequenceId sequence : step.not_dropped)
    log::warning("sequence {} is retired, because a stage could not free its cells", raw(sequence));
  for (const RequestId id : sent.requests) {
    if (Job* const job = jobs_.find(id)) job->recorder().step_returned(step, {sent.submitted, now});
  }
  for (const RequestId id : sent.restored) {
    Job* const job = jobs_.find(id);
    if (job == nullptr) continue;
    for (const StageTime& time : step.times) job->add_restore_time(time.ops);
  }
}

}  // namespace baton
