#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/speculation/lookup.h"
#include "engine/speculation/proposer.h"

namespace baton {

/// The proposers that are in use. With none, there is no speculation.
struct Proposers {
  std::unique_ptr<Proposer> source;
  /// A draft model and a prediction layer.
  std::vector<std::unique_ptr<Proposer>> models;
  std::optional<Lookup> lookup;
};

/// Keeps the scheduler supplied with draft tokens, and learns what each proposer's are worth. It
/// has no say in what is sampled. For the generation loop's thread.
///
/// Draft tokens that the scheduler does not send are compared with the output all the same, so a
/// proposer that costs nothing is still measured while it is of no use.
class Speculator {
 public:
  /// `scheduler` must outlive it.
  Speculator(Scheduler& scheduler, Proposers proposers, const SpeculationOptions& options);
  ~Speculator();

  /// The ring will compute at most `longest` of the request's tokens.
  void add(RequestInfo request, int longest);
  /// Call with each token of the request, before the scheduler gets it.
  void verify(RequestId id, Token token, LastHiddenState last_hidden);
  /// `tokens` are all that it had, prompt and output.
  void remove(RequestId id, std::span<const Token> tokens);

  /// Asks for draft tokens where they are wanted. If steps should wait for answers, returns until
  /// when.
  std::optional<Clock::time_point> top_up();
  void take(const DraftReply& answer);

 private:
  /// What is known of one proposer over all requests.
  struct Record {
    /// Null for the lookup.
    Proposer* proposer = nullptr;
    Proposer::Traits traits;
    AcceptanceStats acceptance{200};
    /// The share of its latest draft tokens that were right.
    double right = 0.8;
    Seconds cost{};
  };

  /// The end of a request's tokens and draft tokens.
  struct Place {
    int length = 0;
    int mismatches = 0;
    bool operator==(const Place&) const = default;
  };

  /// One proposer's dealings with one request.
  struct Turn {
    AcceptanceStats acceptance{20};
    /// Where it was last asked, or passed over.
    Place place;
    bool is_open = false;
    bool holds_steps = false;
    Clock::time_point deadline;
  };

  /// The draft tokens of one answer.
  struct Run {
    std::size_t proposer = 0;
    std::uint64_t ticket = 0;
    std::vector<GradedToken> draft_tokens;
    std::vector<Token> committed;
  };

  struct Client {
    std::shared_ptr<const RequestInfo> request;
    int longest = 0;
    Clock::time_point arrival = Clock::now();
    int mismatches = 0;
    LastHiddenState last_hidden;
    /// One for each record.
    std::vector<Turn> turns;
    /// They add up to the draft tokens that the scheduler has.
    std::deque<Run> runs;
  };

  Place place_of(const Client& client) const;
  std::vector<Token> tokens_of(const Client& client) const;
  Chances chances(const Client& client, std::size_t proposer) const;
  void top_up(Client& client, Clock::time_point now);
  bool ask_source(Client& client, const DraftBudget& budget, Clock::time_point now);
  bool ask_model(Client& client, const DraftBudget& budget, double to_beat, Clock::time_point now);
  void ask(Client& client, std::size_t proposer, DraftRequest ask, bool holds_steps);
  void add_run(Client& client, Run run);
  void conclude(const Run& run, std::optional<ProposalReport::Outcome> outcome);
  void end(Client& client);

  Scheduler& scheduler_;
  Proposers proposers_;
  const std::optional<std::chrono::milliseconds> source_timeout_;
  /// The window is fixed, so nothing is weighed against its cost.
  const bool is_forced_;
  /// The source, the models and the lookup, as far as they are there.
  std::vector<Record> records_;
  std::map<RequestId, Client> clients_;
  /// Of the source's asks that have had no answer, which come in order.
  std::deque<Clock::time_point> source_deadlines_;
  bool source_was_late_ = false;
};

}  // namespace baton
