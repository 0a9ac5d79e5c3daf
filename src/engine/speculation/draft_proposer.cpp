#include "engine/speculation/draft_proposer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>
#include <variant>

#include "base/channel.h"
#include "base/fail.h"
#include "base/log.h"
#include "engine/speculation/draft_sampling.h"
#include "model/slice.h"
#include "placement/model_limits.h"
#include "schedule/sequences.h"
#include "stage/llama_stage.h"

namespace baton {
namespace {

/// More rows than this for one draft token are a backlog, which says nothing of what a draft token
/// costs.
constexpr int kUsualRows = 4;
constexpr int kSmallestChunk = 16;

/// Each ask gets one draft token, so that it can leave while the next is made. One step of the
/// draft model serves all the requests that are asking. The model has a KV pool and prefix cache as
/// the ring does, and learns of a request's tokens only when it is asked.
class DraftProposer final : public Proposer {
 public:
  DraftProposer(const ModelFile& draft, int vocabulary_size, const StageLimits& limits,
                const KvPoolLimits& pool, const EngineOptions& options, ComputeThread& thread,
                Reply reply)
      : draft_(draft),
        vocabulary_size_(vocabulary_size),
        step_rows_(limits.step_rows),
        is_alone_(!options.may_have_workers()),
        thread_(thread),
        reply_(std::move(reply)),
        stage_(draft, limits, options.compute),
        pool_(pool) {}

  /// With workers, it drafts while the last token is on its way.
  Traits traits() const override { return {kModelChances, is_alone_}; }

  void ask(DraftRequest ask) override { send(std::move(ask)); }
  void forget(const std::shared_ptr<const RequestInfo>& request) override { send(request->id); }

 private:
  using Message = std::variant<DraftRequest, RequestId>;

  void send(Message message) {
    inbox_.push(std::move(message));
    thread_.post([this] { work(); }, false);
  }

  // The rest runs on the head's thread.

  void work() {
    try {
      for (Message& message : inbox_.pop_all({})) {
        std::visit([this](auto& which) { take(std::move(which)); }, message);
      }
      if (!asks_.empty() && !has_failed_) run_step();
    } catch (const std::exception& error) {
      log::error("the draft model failed, and is no longer used: {}", error.what());
      has_failed_ = true;
    }
    while (has_failed_ && !asks_.empty()) answer({this, asks_.begin()->first});
    if (!asks_.empty()) thread_.post([this] { work(); }, false);
  }

  void answer(DraftReply answer) {
    asks_.erase(answer.id);
    reply_(std::move(answer));
  }

  void take(RequestId ended) {
    asks_.erase(ended);
    if (auto state = states_.extract(ended)) state.mapped().close();
  }

  void take(DraftRequest new_ask) {
    const RequestId id = new_ask.request->id;
    DraftRequest& ask = asks_[id] = std::move(new_ask);
    // Only padding lies beyond the draft's vocabulary.
    for (Token& token : ask.tokens) token = std::min(token, draft_.vocabulary_size() - 1);
    if (has_failed_ || std::ssize(ask.tokens) > draft_.trained_context() || !follow(ask)) {
      answer({this, id});
    }
  }

  /// Brings the request's sequence up to the tokens of `ask`. False if computing them would take
  /// too long.
  bool follow(const DraftRequest& ask) {
    const auto is_affordable = [&](int cached) {
      const int rows = static_cast<int>(ask.tokens.size()) - cached;
      return rows > 0 && (rows <= kUsualRows || rows * row_time_ <= ask.allowance);
    };
    const auto committed = std::span(ask.tokens).first(ask.committed);
    if (!states_.contains(ask.request->id)) {
      if (!pool_.can_open()) {
        Step clean_up;
        run(clean_up);
        return false;
      }
      const auto match = pool_.tree().find(ask.request->cache, committed.first(ask.committed - 1));
      if (!is_affordable(match.length) || pool_.tree().idle_cells_in(match) > pool_.room())
        return false;
      states_.emplace(ask.request->id, SequenceState({committed.begin(), committed.end()}))
          .first->second.open(pool_, ask.request->cache, match);
    }
    SequenceState& state = states_.at(ask.request->id);
    for (const Token token : committed.subspan(state.size())) state.commit(token);
    const auto draft_tokens = std::span(ask.tokens).subspan(ask.committed);
    if (std::ranges::mismatch(state.draft_tokens(), draft_tokens, {}, &DraftToken::token).in1 !=
        state.draft_tokens().end()) {
      state.drop_draft_tokens();
    }
    for (const Token token : draft_tokens.subspan(state.draft_tokens().size()))
      state.add_draft_token({token});
    return is_affordable(state.sent());
  }

  void run(Step& step) {
    step.ops = pool_.take_ops();
    stage_.run(step);
    pool_.step_done(step.not_dropped);
  }

  /// A step must not wait long for a backlog.
  int chunk_rows() const {
    const Seconds trip = asks_.begin()->second.budget.trip;
    const double rows = row_time_ > Seconds::zero() ? trip / 2 / row_time_ : 0;
    return static_cast<int>(std::clamp<double>(rows, kSmallestChunk, StageLimits::kMaxStepRows));
  }

  void run_step() {
    const Clock::time_point start = Clock::now();
    Step step;
    std::vector<RequestId> sampled;
    std::vector<RequestId> stuck;
    int backlog = chunk_rows();
    for (const auto& [id, ask] : asks_) {
      SequenceState& state = states_.at(id);
      const int wanted = static_cast<int>(ask.tokens.size()) - state.sent();
      int count = std::min(wanted, step_rows_ - static_cast<int>(step.rows.size()));
      // A backlog of committed tokens goes without the draft tokens, so that it is never undone.
      if (state.unsent() > kUsualRows) count = std::min(count, state.unsent());
      if (count > kUsualRows) backlog -= count = std::min(count, backlog);
      if (count > pool_.room() || (count > state.unsent() && !state.can_send_draft_tokens())) {
        stuck.push_back(id);
      } else if (count > 0) {
        state.send(count, step);
        for (Row& row : std::span(step.rows).last(count)) row.sampled = false;
        step.rows.back().sampled = count == wanted;
        if (count == wanted) sampled.push_back(id);
      }
    }
    for (const RequestId id : stuck) answer({this, id});
    run(step);

    const Seconds time = Clock::now() - start;
    if (step.rows.size() >= kSmallestChunk) row_time_ = time / step.rows.size();
    const bool is_usual = step.rows.size() <= kUsualRows * sampled.size();
    const auto width = static_cast<std::size_t>(draft_.vocabulary_size());
    for (std::size_t i = 0; i < sampled.size(); ++i) {
      answer({this, sampled[i],
              draft_token(asks_.at(sampled[i]), std::span(step.values).subspan(i * width, width)),
              0, is_usual ? time / sampled.size() : Seconds()});
    }
  }

  std::vector<GradedToken> draft_token(const DraftRequest& ask, std::span<const float> own) const {
    std::vector<float> logits(own.begin(), own.end());
    logits.resize(vocabulary_size_, -std::numeric_limits<float>::infinity());
    try {
      return {sample_draft_token(*ask.request, ask.tokens, logits)};
    } catch (const Error&) {
      // The request's settings leave this model no token.
      return {};
    }
  }

  const ModelFile& draft_;
  const int vocabulary_size_;
  const int step_rows_;
  const bool is_alone_;
  ComputeThread& thread_;
  const Reply reply_;
  Channel<Message> inbox_;

  LlamaStage stage_;
  KvPool pool_;
  std::map<RequestId, SequenceState> states_;
  std::map<RequestId, DraftRequest> asks_;
  /// What a row of a backlog takes; 0 until measured.
  Seconds row_time_{};
  bool has_failed_ = false;
};

}  // namespace

std::unique_ptr<Proposer> make_draft_proposer(const ModelFile& draft, int vocabulary_size,
                                              StageLimits limits, const EngineOptions& options,
                                              ComputeThread& thread, Proposer::Reply reply) {
  return draft.naming([&] {
    const Survey survey = survey_slice(Slice(draft, limits.step_rows));
    KvPoolLimits pool =
        plan_kv_pool(draft, survey, limits.step_rows,
                     {options.parallel, options.prefix_cache, !survey.can_truncate,
                      survey.sequence_bytes(limits.context_tokens), options.checkpoint_bytes / 4});
    pool.cells = limits.context_tokens;
    limits.sequences = pool.sequences;
    limits.windows = 0;
    limits.stores = false;
    return std::make_unique<DraftProposer>(draft, vocabulary_size, limits, pool, options, thread,
                                           std::move(reply));
  });
}

}  // namespace baton
