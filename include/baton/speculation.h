#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "baton/generation.h"

namespace baton {

struct ProposalQuery {
  RequestIds ids;
  std::string tenant;
  /// The tokens committed since this request's last query. The first has the prompt too.
  std::span<const Token> committed;
  /// Draft tokens that follow those and are still being verified. A proposal continues after them.
  std::span<const Token> pending;
  /// The most tokens that the proposal may have.
  int width = 0;
  std::chrono::steady_clock::time_point deadline;
};

struct Proposal {
  /// Comes back in the proposal's report or discard. Baton does not read it.
  std::uint64_t id = 0;
  std::vector<Token> tokens;
};

struct ProposalReport {
  enum class Outcome {
    kAccepted,  ///< Every token was right.
    kMismatch,  ///< The last of `committed` stands where the first wrong token did.
    kStopped,   ///< The request ended first.
  };

  RequestIds ids;
  std::uint64_t proposal = 0;
  Outcome outcome = Outcome::kAccepted;
  /// What the model chose at the proposal's places, as far as they were verified.
  std::vector<Token> committed;
};

struct ProposalDiscard {
  enum class Reason {
    kLate,      ///< It came after the deadline.
    kTooLong,   ///< It had more tokens than the width.
    kBadToken,  ///< One of its tokens is not in the vocabulary.
    kStale,     ///< What it continues turned out wrong, or the request had moved on or ended.
    kFailed,    ///< `propose` threw.
  };

  RequestIds ids;
  /// Absent for `kFailed`.
  std::optional<std::uint64_t> proposal;
  Reason reason = Reason::kFailed;
};

/// An application's own draft tokens for what the model will write. They make it faster when they
/// are right, and never change it.
///
/// Every call comes from one thread, which does nothing else, so a slow call delays only the
/// calls after it. What a call throws is caught. Each proposal gets exactly one `report` or one
/// `discard`, at the latest while the engine is destroyed, which waits for them.
class ProposalSource {
 public:
  virtual ~ProposalSource() = default;

  /// Nothing, or no tokens, abstains. The query's spans are valid only during the call.
  virtual std::optional<Proposal> propose(const ProposalQuery& query) = 0;
  virtual void report(const ProposalReport& /*report*/) {}
  virtual void discard(const ProposalDiscard& /*discard*/) {}
  /// The request will not be asked about again.
  virtual void forget(const RequestIds& /*ids*/) {}
};

enum class SpeculationMode {
  kOff,
  /// Asks the source first, if there is one, and then whichever other proposer is doing best.
  kAuto,
  /// Continues the longest match in the request's own tokens or its tenant's earlier ones.
  kLookup,
  kDraft,
  /// The model's own multi-token-prediction layer.
  kMtp,
  kSource,
};

struct SpeculationOptions {
  SpeculationMode mode = SpeculationMode::kAuto;
  /// A smaller model with the same vocabulary, given as `ModelOptions::source` is. It runs on the
  /// head. Empty: none.
  std::string draft_model;
  std::shared_ptr<ProposalSource> source;
  /// How long the source has for a proposal. Absent: an eighth of a trip round the ring, or 2 ms.
  std::optional<std::chrono::milliseconds> source_timeout;
  /// The most draft tokens of one request in a step, which are then sent whether or not they look
  /// worth it. 0: the number follows the measured acceptance, ring time and load.
  int window = 0;
  /// The most windows of one request in flight. 0: as many as fill the ring.
  int depth = 0;
};

}  // namespace baton
