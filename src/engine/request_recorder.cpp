#include "engine/request_recorder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/sha256.h"

namespace baton {

void RequestRecorder::start(Observers& observers, RequestId id, const Request& request,
                            Clock::time_point now) {
  if (!observers.wants_records()) return;
  observers_ = &observers;
  record_ =
      std::make_shared<Record>(Record{.receipt = {.number = raw(id), .ids = request.ids},
                                      .prompt_length = static_cast<int>(request.prompt.size()),
                                      .max_tokens = request.max_tokens,
                                      .temperature = request.sampling.temperature,
                                      .top_p = request.sampling.top_p,
                                      .preparation = request.preparation,
                                      .start = now});
  Receipt& receipt = record_->receipt;
  receipt.started_at = std::chrono::time_point_cast<std::chrono::system_clock::duration>(
      std::chrono::system_clock::now() - (Clock::now() - now));
  if (observers.wants_prompts()) {
    static_assert(std::endian::native == std::endian::little);
    receipt.prompt_tokens = request.prompt;
    receipt.prompt_digest = sha256({reinterpret_cast<const char*>(request.prompt.data()),
                                    std::span(request.prompt).size_bytes()});
  }
  delivery_ = observers.start(receipt);
}

void RequestRecorder::looked_up(Clock::time_point begin) {
  if (record_ && !record_->lookup) record_->lookup = {begin, Clock::now()};
}

void RequestRecorder::admitted(Interval time) {
  if (record_) record_->admission = time;
}

void RequestRecorder::step_returned(const Step& step, Interval trip) {
  constexpr std::size_t kMostSteps = 256;
  if (!record_) return;
  for (const StageTime& time : step.times) record_->receipt.model_time += time.ops + time.rows;
  if (!observers_->wants_steps() || record_->steps.size() == kMostSteps) return;
  StepRecord& kept = record_->steps.emplace_back(StepRecord{trip});
  for (const StageTime& time : step.times)
    kept.stages.push_back({time.waiting, time.ops + time.rows});
}

void RequestRecorder::committed(Token token, Clock::time_point picked) {
  if (!record_) return;
  record_->receipt.generated_tokens.push_back(token);
  record_->receipt.token_times.push_back(picked - record_->start);
  spelled_ = Clock::now();
  record_->detokenize_time += spelled_ - picked;
  observers_->commit(delivery_, token);
}

void RequestRecorder::emitted() {
  if (record_) record_->emit_time += Clock::now() - spelled_;
}

void RequestRecorder::end(const Summary& summary, int final_position, const Error* error) {
  constexpr std::array kOutcomes = {Outcome::kStop, Outcome::kLength, Outcome::kCancelled};
  if (!record_) return;
  Receipt& receipt = record_->receipt;
  receipt.outcome = error != nullptr ? Outcome::kAborted : kOutcomes.at(raw(summary.reason));
  if (error != nullptr) record_->error = *error;
  receipt.final_position = final_position;
  receipt.cache_hit = summary.cache_hit;
  receipt.cached_tokens = summary.cached_tokens;
  receipt.drafted_tokens = summary.drafted_tokens;
  receipt.accepted_tokens = summary.accepted_tokens;
  receipt.elapsed = Clock::now() - record_->start;
  receipt.queue_time = receipt.token_times.empty() ? receipt.elapsed : receipt.token_times.front();
  if (const std::optional<Interval>& admission = record_->admission) {
    receipt.queue_time =
        std::min<Clock::duration>(receipt.queue_time, admission->begin - record_->start);
  }
  observers_->end(delivery_, std::exchange(record_, nullptr));
}

}  // namespace baton
