#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/speculation.h"
#include "engine/speculation/acceptance_stats.h"
#include "schedule/scheduler.h"

namespace baton {

/// What proposers may know of a request. It never changes, so any thread may read it.
struct RequestInfo {
  RequestId id{};
  RequestIds ids;
  std::string tenant;
  /// Whose cached work it may use and add to.
  Tenant cache;
  /// With the seed that the request really has.
  SamplingOptions sampling;
};

/// The row that gave a request's last token, for a prediction layer to start from.
struct LastHiddenState {
  /// How many steps had been computed, with that row's.
  std::int64_t steps = 0;
  Row row;
  std::vector<float> state;
};

struct DraftRequest {
  std::shared_ptr<const RequestInfo> request;
  /// The committed tokens, and then the draft tokens to continue from.
  std::vector<Token> tokens;
  int committed = 0;
  DraftBudget budget;
  /// What the proposer's grades are worth for this request.
  Chances chances{};
  Clock::time_point deadline;
  /// How long the proposer may spend on tokens that it has not seen yet.
  Seconds allowance{};
  LastHiddenState last_hidden;
};

class Proposer;

struct DraftReply {
  const Proposer* from = nullptr;
  RequestId id{};
  /// None to abstain.
  std::vector<GradedToken> draft_tokens;
  /// Comes back in `Proposer::conclude`.
  std::uint64_t ticket = 0;
  /// How long a model took for each draft token, or a source for its answer; 0 if that is not
  /// known.
  Seconds cost{};
  bool was_late = false;
};

/// Makes draft tokens for the one verifier. Its methods are called on the generation loop's thread,
/// so what takes time is done elsewhere, and answered through a `Reply`.
class Proposer {
 public:
  /// For any thread.
  using Reply = std::function<void(DraftReply)>;

  struct Traits {
    /// What its grades are worth until that has been measured.
    Chances chances{};
    /// It answers so soon that a request's last token should wait and take the draft tokens along.
    bool is_quick = false;
  };

  virtual ~Proposer() = default;

  virtual Traits traits() const = 0;
  /// Leads to exactly one answer. A request has at most one ask open with a proposer.
  virtual void ask(DraftRequest ask) = 0;
  /// What became of an answer that had draft tokens. With no outcome, it was stale.
  virtual void conclude(std::uint64_t /*ticket*/,
                        std::optional<ProposalReport::Outcome> /*outcome*/,
                        const std::vector<Token>& /*committed*/) {}
  virtual void forget(const std::shared_ptr<const RequestInfo>& /*request*/) {}
};

}  // namespace baton
