#include "engine/speculation/source_proposer.h"

#include <algorithm>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "base/channel.h"
#include "base/log.h"

namespace baton {
namespace {

using Reason = ProposalDiscard::Reason;

/// False if the application's code threw.
template <typename Call>
bool survive(const Call& call) {
  try {
    call();
    return true;
  } catch (...) {
    log::write(log::Level::kDebug, "the proposal source threw an exception");
    return false;
  }
}

class SourceProposer final : public Proposer {
 public:
  SourceProposer(std::shared_ptr<ProposalSource> source, int vocabulary_size, Reply reply)
      : source_(std::move(source)),
        vocabulary_size_(vocabulary_size),
        reply_(std::move(reply)),
        thread_([this] { run(); }) {}

  ~SourceProposer() override { calls_.push({}); }

  /// The grade is a token's place in its proposal.
  Traits traits() const override {
    return {{0.7F, 0.8F, 0.85F, 0.9F, 0.9F, 0.9F, 0.9F, 0.9F, 0.9F}, true};
  }

  void ask(DraftRequest ask) override {
    asked_.insert(ask.request->id);
    calls_.push([this, ask = std::move(ask)] { reply_(answer(ask)); });
  }

  void conclude(std::uint64_t ticket, std::optional<ProposalReport::Outcome> outcome,
                const std::vector<Token>& committed) override {
    calls_.push([this, ticket, outcome, committed] {
      const auto open = open_.extract(ticket);
      if (!open) return;
      const auto& [request, proposal] = open.mapped();
      if (!outcome) return discard(*request, proposal, Reason::kStale);
      survive([&] { source_->report({request->ids, proposal, *outcome, committed}); });
    });
  }

  void forget(const std::shared_ptr<const RequestInfo>& request) override {
    if (asked_.erase(request->id) == 0) return;
    calls_.push([this, request] {
      // Its answer was still on its way to the loop.
      std::erase_if(open_, [&](const auto& item) {
        if (item.second.request != request) return false;
        discard(*request, item.second.proposal, Reason::kStale);
        return true;
      });
      if (told_.erase(request->id) > 0) survive([&] { source_->forget(request->ids); });
    });
  }

 private:
  struct Open {
    std::shared_ptr<const RequestInfo> request;
    std::uint64_t proposal = 0;
  };

  // These run on the source's thread.

  void run() {
    for (auto call = calls_.pop(); call && *call; call = calls_.pop()) (*call)();
  }

  void discard(const RequestInfo& request, std::optional<std::uint64_t> proposal, Reason reason) {
    survive([&] { source_->discard({request.ids, proposal, reason}); });
  }

  std::optional<Reason> fault_of(const Proposal& proposal, const DraftRequest& ask) const {
    const auto is_bad = [&](Token token) { return token < 0 || token >= vocabulary_size_; };
    if (std::ssize(proposal.tokens) > ask.budget.width) return Reason::kTooLong;
    if (std::ranges::any_of(proposal.tokens, is_bad)) return Reason::kBadToken;
    return std::nullopt;
  }

  DraftReply answer(const DraftRequest& ask) {
    const RequestInfo& request = *ask.request;
    DraftReply answer{.from = this, .id = request.id, .was_late = Clock::now() > ask.deadline};
    if (answer.was_late) return answer;
    const std::span tokens = ask.tokens;
    const int told = std::exchange(told_[request.id], ask.committed);
    std::optional<Proposal> proposal;
    const Clock::time_point start = Clock::now();
    const bool answered = survive([&] {
      proposal =
          source_->propose({request.ids, request.tenant, tokens.first(ask.committed).subspan(told),
                            tokens.subspan(ask.committed), ask.budget.width, ask.deadline});
    });
    answer.was_late = Clock::now() > ask.deadline;
    answer.cost = Clock::now() - start;
    if (!answered) discard(request, std::nullopt, Reason::kFailed);
    if (!proposal || proposal->tokens.empty()) return answer;
    if (const auto fault = answer.was_late ? Reason::kLate : fault_of(*proposal, ask)) {
      discard(request, proposal->id, *fault);
      return answer;
    }
    for (const Token token : proposal->tokens) {
      answer.draft_tokens.push_back(
          {token, std::min(static_cast<int>(answer.draft_tokens.size()), 3)});
    }
    answer.ticket = ++tickets_;
    open_[answer.ticket] = {ask.request, proposal->id};
    return answer;
  }

  const std::shared_ptr<ProposalSource> source_;
  const int vocabulary_size_;
  const Reply reply_;
  /// On the loop's thread: the requests that it has asked about, so that a stuck source's queue
  /// does not grow with every other one.
  std::set<RequestId> asked_;
  /// An empty one ends the thread.
  Channel<std::function<void()>> calls_;

  /// How many of each request's tokens the source has been told.
  std::map<RequestId, int> told_;
  std::map<std::uint64_t, Open> open_;
  std::uint64_t tickets_ = 0;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Proposer> make_source_proposer(std::shared_ptr<ProposalSource> source,
                                               int vocabulary_size, Proposer::Reply reply) {
  return std::make_unique<SourceProposer>(std::move(source), vocabulary_size, std::move(reply));
}

}  // namespace baton
