#include "engine/speculation/mtp_proposer.h"

#include <utility>

#include "base/log.h"
#include "engine/speculation/draft_sampling.h"
#include "stage/predictor.h"

namespace baton {
namespace {

class MtpProposer final : public Proposer {
 public:
  MtpProposer(ComputeThread& thread, Reply reply) : thread_(thread), reply_(std::move(reply)) {}

  Traits traits() const override { return {kModelChances, true}; }

  void ask(DraftRequest ask) override {
    thread_.post([this, ask = std::move(ask)]() mutable { reply_(answer(ask)); }, true);
  }

 private:
  DraftReply answer(DraftRequest& ask) const {
    DraftReply answer{this, ask.request->id};
    if (ask.last_hidden.steps != thread_.steps_done() || thread_.predictor() == nullptr)
      return answer;
    try {
      predict(ask, answer);
    } catch (const std::exception& error) {
      log::write(log::Level::kDebug, error.what());
    }
    thread_.predictor()->end();
    return answer;
  }

  /// The chain starts from the newest real state, and goes through the draft tokens in flight
  /// again.
  void predict(DraftRequest& ask, DraftReply& answer) const {
    const Clock::time_point start = Clock::now();
    Predictor& predictor = *thread_.predictor();
    predictor.begin(ask.last_hidden.row, ask.last_hidden.state);
    double survival = ask.budget.survival;
    const int end = ask.committed + Predictor::kLongestChain;
    if (std::ssize(ask.tokens) >= end) return;
    for (int length = ask.committed; length < end; ++length) {
      const std::span<const float> logits = predictor.advance(ask.tokens[length - 1]);
      if (length < std::ssize(ask.tokens)) continue;
      const GradedToken graded = sample_draft_token(*ask.request, ask.tokens, logits);
      ask.tokens.push_back(graded.token);
      answer.draft_tokens.push_back(graded);
      survival *= ask.chances[graded.grade];
      if (std::ssize(answer.draft_tokens) == ask.budget.width || survival < ask.budget.least_chance)
        break;
    }
    answer.cost = Seconds(Clock::now() - start) / answer.draft_tokens.size();
  }

  ComputeThread& thread_;
  Reply reply_;
};

}  // namespace

std::unique_ptr<Proposer> make_mtp_proposer(ComputeThread& thread, Proposer::Reply reply) {
  return std::make_unique<MtpProposer>(thread, std::move(reply));
}

}  // namespace baton
