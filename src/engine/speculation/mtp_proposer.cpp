#include "engine/speculation/mtp_proposer.h"

#include <utility>

#include "base/log.h"
#include "engine/speculation/model_guess.h"
#include "stage/predictor.h"

namespace baton {
namespace {

class MtpProposer final : public Proposer {
 public:
  MtpProposer(HeadStage& head, Reply reply) : head_(head), reply_(std::move(reply)) {}

  Traits traits() const override { return {kModelChances, true}; }

  void ask(Ask ask) override {
    head_.add_chore([this, ask = std::move(ask)]() mutable { reply_(answer(ask)); }, true);
  }

 private:
  Answer answer(Ask& ask) const {
    Answer answer{this, ask.subject->id};
    if (ask.foothold.steps != head_.steps_done() || head_.predictor() == nullptr) return answer;
    try {
      predict(ask, answer);
    } catch (const std::exception& error) {
      log::write(log::Level::kDebug, error.what());
    }
    head_.predictor()->end();
    return answer;
  }

  /// The chain starts from the newest real state, and goes through the guesses in flight again.
  void predict(Ask& ask, Answer& answer) const {
    const Clock::time_point start = Clock::now();
    Predictor& predictor = *head_.predictor();
    predictor.begin(ask.foothold.row, ask.foothold.state);
    double survival = ask.appetite.survival;
    const int end = ask.committed + Predictor::kLongestChain;
    if (std::ssize(ask.tokens) >= end) return;
    for (int length = ask.committed; length < end; ++length) {
      const std::span<const float> logits = predictor.advance(ask.tokens[length - 1]);
      if (length < std::ssize(ask.tokens)) continue;
      const Hint hint = guess_from_logits(*ask.subject, ask.tokens, logits);
      ask.tokens.push_back(hint.token);
      answer.hints.push_back(hint);
      survival *= ask.chances[hint.grade];
      if (std::ssize(answer.hints) == ask.appetite.width || survival < ask.appetite.least_chance)
        break;
    }
    answer.cost = Seconds(Clock::now() - start) / answer.hints.size();
  }

  HeadStage& head_;
  Reply reply_;
};

}  // namespace

std::unique_ptr<Proposer> make_mtp_proposer(HeadStage& head, Proposer::Reply reply) {
  return std::make_unique<MtpProposer>(head, std::move(reply));
}

}  // namespace baton
