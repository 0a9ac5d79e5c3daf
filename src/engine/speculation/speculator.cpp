#include "engine/speculation/speculator.h"

#include <algorithm>
#include <utility>

namespace baton {
namespace {

using namespace std::chrono_literals;
using Verdict = ProposalReport::Outcome;

/// How far one draft token moves the share that is right.
constexpr double kLearning = 0.04;
/// Each time that a model is passed over, its record is forgiven by this much, until it is tried.
constexpr double kForgiveness = 0.002;
/// A model may spend this share of a request's time on tokens that it has not seen.
constexpr double kCatchUpShare = 0.3;
/// The source's share of a trip, for which a step may wait.
constexpr double kSourceShare = 0.125;

Clock::time_point after(Clock::time_point now, Seconds time) {
  return now + std::chrono::duration_cast<Clock::duration>(time);
}

}  // namespace

Speculator::Speculator(Scheduler& scheduler, Proposers proposers, const SpeculationOptions& options)
    : scheduler_(scheduler),
      proposers_(std::move(proposers)),
      source_timeout_(options.source_timeout),
      is_forced_(options.window > 0) {
  if (proposers_.source) records_.push_back({proposers_.source.get(), proposers_.source->traits()});
  for (const auto& model : proposers_.models) records_.push_back({model.get(), model->traits()});
  if (proposers_.lookup) records_.push_back({nullptr, {Lookup::kChances}});
}

Speculator::~Speculator() {
  for (auto& [id, client] : clients_) end(client);
}

void Speculator::add(RequestInfo request, int longest) {
  if (records_.empty()) return;
  Client& client = clients_[request.id];
  client.request = std::make_shared<RequestInfo>(std::move(request));
  client.longest = longest;
  client.turns.resize(records_.size());
}

void Speculator::conclude(const Run& run, std::optional<Verdict> outcome) {
  Proposer* const proposer = records_[run.proposer].proposer;
  if (proposer != nullptr) proposer->conclude(run.ticket, outcome, run.committed);
}

void Speculator::verify(RequestId id, Token token, LastHiddenState last_hidden) {
  if (!clients_.contains(id)) return;
  Client& client = clients_.at(id);
  client.last_hidden = std::move(last_hidden);
  if (client.runs.empty()) return;
  Run& run = client.runs.front();
  const GradedToken graded = run.draft_tokens[run.committed.size()];
  const bool is_right = graded.token == token;
  run.committed.push_back(token);
  Record& record = records_[run.proposer];
  record.acceptance.record(graded.grade, is_right);
  record.right += kLearning * ((is_right ? 1 : 0) - record.right);
  client.turns[run.proposer].acceptance.record(graded.grade, is_right);
  if (is_right && run.committed.size() < run.draft_tokens.size()) return;

  conclude(run, is_right ? Verdict::kAccepted : Verdict::kMismatch);
  client.runs.pop_front();
  if (is_right) return;
  ++client.mismatches;
  for (const Run& stale : std::exchange(client.runs, {})) conclude(stale, std::nullopt);
}

void Speculator::end(Client& client) {
  for (const Run& run : client.runs) conclude(run, Verdict::kStopped);
  for (const Record& record : records_) {
    if (record.proposer != nullptr) record.proposer->forget(client.request);
  }
}

void Speculator::remove(RequestId id, std::span<const Token> tokens) {
  auto client = clients_.extract(id);
  if (!client) return;
  end(client.mapped());
  if (proposers_.lookup) proposers_.lookup->remember(client.mapped().request->cache, tokens);
}

Speculator::Place Speculator::place_of(const Client& client) const {
  const SequenceState& state = scheduler_.state(client.request->id);
  return {state.size() + static_cast<int>(state.draft_tokens().size()), client.mismatches};
}

std::vector<Token> Speculator::tokens_of(const Client& client) const {
  const SequenceState& state = scheduler_.state(client.request->id);
  std::vector<Token> tokens;
  tokens.reserve(state.size() + state.draft_tokens().size());
  tokens.assign(state.tokens().begin(), state.tokens().end());
  for (const DraftToken& draft_token : state.draft_tokens()) tokens.push_back(draft_token.token);
  return tokens;
}

Chances Speculator::chances(const Client& client, std::size_t proposer) const {
  const Record& record = records_[proposer];
  return client.turns[proposer].acceptance.chances(
      record.acceptance.chances(record.traits.chances));
}

void Speculator::add_run(Client& client, Run run) {
  const Chances worth = chances(client, run.proposer);
  for (const GradedToken& graded : run.draft_tokens) {
    scheduler_.add_draft_token(client.request->id, {graded.token, worth[graded.grade]});
  }
  client.runs.push_back(std::move(run));
}

std::optional<Clock::time_point> Speculator::top_up() {
  const Clock::time_point now = Clock::now();
  std::optional<Clock::time_point> hold;
  for (auto& [id, client] : clients_) {
    top_up(client, now);
    // A model that is always one token late would otherwise never fill a fixed window.
    const bool awaits_models = is_forced_ && scheduler_.draft_budget(id).can_ride;
    for (std::size_t i = 0; i < records_.size(); ++i) {
      const Turn& turn = client.turns[i];
      const bool holds =
          turn.holds_steps || (awaits_models && records_[i].proposer != proposers_.source.get());
      if (turn.is_open && holds && now < turn.deadline) {
        hold = std::min(hold.value_or(turn.deadline), turn.deadline);
      }
    }
  }
  return hold;
}

void Speculator::top_up(Client& client, Clock::time_point now) {
  const auto is_awaited = [&](const Turn& turn) { return turn.is_open && now < turn.deadline; };
  if (std::ranges::any_of(client.turns, is_awaited)) return;
  DraftBudget budget = scheduler_.draft_budget(client.request->id);
  const Place place = place_of(client);
  budget.width = std::min(budget.width, client.longest - place.length);
  if (budget.width <= 0 || budget.survival < budget.least_chance) return;
  if (ask_source(client, budget, now)) return;

  Run found{records_.size() - 1};
  const bool looks_up = proposers_.lookup && client.turns.back().place != place;
  if (looks_up) {
    found.draft_tokens =
        proposers_.lookup->propose(client.request->cache, tokens_of(client), budget.width);
  }
  const double chance = found.draft_tokens.empty()
                            ? -1
                            : chances(client, found.proposer)[found.draft_tokens.front().grade];
  if (ask_model(client, budget, chance, now) || !looks_up) return;
  client.turns.back().place = place;
  if (!found.draft_tokens.empty()) add_run(client, std::move(found));
}

void Speculator::ask(Client& client, std::size_t proposer, DraftRequest ask, bool holds_steps) {
  Turn& turn = client.turns[proposer];
  turn.is_open = true;
  turn.holds_steps = holds_steps;
  turn.deadline = ask.deadline;
  ask.request = client.request;
  ask.tokens = tokens_of(client);
  ask.committed = scheduler_.state(client.request->id).size();
  ask.chances = chances(client, proposer);
  ask.last_hidden = client.last_hidden;
  records_[proposer].proposer->ask(std::move(ask));
}

bool Speculator::ask_source(Client& client, const DraftBudget& budget, Clock::time_point now) {
  if (!proposers_.source) return false;
  // A step waits for one answer at most.
  if (budget.can_ride && !client.runs.empty()) return false;
  Turn& turn = client.turns.front();
  if (turn.is_open || std::exchange(turn.place, place_of(client)) == place_of(client)) return false;
  const Seconds time = source_timeout_ ? Seconds(*source_timeout_)
                                       : std::max<Seconds>(2ms, kSourceShare * budget.trip);
  // A source that is stuck in a call is left alone, and one that was late last time is not waited
  // for.
  if (!source_deadlines_.empty() && source_deadlines_.front() < now) return false;
  source_deadlines_.push_back(after(now, time));
  // One that mostly abstains is still worth waiting for, if it is quick about it.
  const Record& record = records_.front();
  const bool pays = is_forced_ || (record.right + 0.02) * budget.trip >= record.cost;
  const bool holds = budget.can_ride && pays && !source_was_late_;
  ask(client, 0, {.budget = budget, .deadline = source_deadlines_.back()}, holds);
  return holds || !budget.can_ride;
}

/// Asks the model that is doing best, if it is likelier than `to_beat` and pays for its time.
bool Speculator::ask_model(Client& client, const DraftBudget& budget, double to_beat,
                           Clock::time_point now) {
  const Place place = place_of(client);
  std::optional<std::size_t> best;
  double best_margin = 0;
  const std::size_t first = proposers_.source ? 1 : 0;
  for (std::size_t i = first; i < first + proposers_.models.size(); ++i) {
    Record& record = records_[i];
    Turn& turn = client.turns[i];
    if (turn.is_open || turn.place == place) continue;
    // Beside the ring, a model works mostly while the head would wait for the links anyway.
    const double share =
        record.traits.is_quick ? 1 : std::max(0.0, 0.5 - (budget.latency / budget.trip));
    const Seconds delay = share * budget.group * record.cost;
    const double price = is_forced_ ? 0 : budget.least_chance + (delay / budget.trip);
    const double margin = (budget.survival * record.right) - price;
    if (margin >= best_margin && record.right > to_beat) {
      best = i;
      best_margin = margin;
    } else if (margin < 0 && client.runs.empty()) {
      turn.place = place;
      record.right += kForgiveness * (1 - record.right);
      record.cost *= 1 - kForgiveness;
    }
  }
  if (!best) return false;

  client.turns[*best].place = place;
  const Seconds ahead = (client.longest - place.length) * budget.trip;
  // It holds up every request, so they share the allowance.
  const Seconds allowance =
      kCatchUpShare * std::min<Seconds>(now - client.arrival, ahead) / clients_.size();
  DraftRequest question{
      .budget = budget,
      .deadline = after(now, std::max<Seconds>(is_forced_ ? 10s : 10ms, 2 * budget.trip)),
      .allowance = is_forced_ ? Seconds::max() : allowance};
  // What the draft tokens so far must be worth for one more to pay.
  const Record& record = records_[*best];
  question.budget.least_chance = is_forced_ ? 0 : budget.survival - (best_margin / record.right);
  // A step costs nearly as much for one draft token as for two, so the first waits if there is
  // time.
  const SequenceState& state = scheduler_.state(client.request->id);
  const bool pairs_up = clients_.size() == 1 && state.draft_tokens().size() == 1 &&
                        state.draft_tokens_sent() == 0 && 2 * record.cost < budget.trip;
  const bool rides = budget.can_ride && (record.traits.is_quick || is_forced_);
  ask(client, *best, std::move(question), rides || (pairs_up && !budget.can_ride));
  return true;
}

void Speculator::take(const DraftReply& answer) {
  const auto record = std::ranges::find(records_, answer.from, &Record::proposer);
  const auto proposer = static_cast<std::size_t>(record - records_.begin());
  if (answer.from == proposers_.source.get()) {
    source_deadlines_.pop_front();
    source_was_late_ = answer.was_late;
    if (answer.draft_tokens.empty()) record->right -= kLearning * record->right;
  }
  if (answer.cost > Seconds::zero()) {
    record->cost += (record->cost == Seconds::zero() ? 1 : 0.2) * (answer.cost - record->cost);
  }
  Run run{proposer, answer.ticket, answer.draft_tokens};
  const auto client = clients_.find(answer.id);
  if (client == clients_.end()) return;
  Turn& turn = client->second.turns[proposer];
  turn.is_open = false;
  if (run.draft_tokens.empty()) return;
  if (turn.place == place_of(client->second)) return add_run(client->second, std::move(run));
  conclude(run, std::nullopt);
  // A draft token that comes after its token is as useless as a wrong one.
  if (turn.place.mismatches == client->second.mismatches)
    record->right -= kLearning * record->right;
}

}  // namespace baton
