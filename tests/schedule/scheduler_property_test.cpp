// Drives the scheduler with random traffic, and applies its steps to a plain model of a KV cache.

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "schedule/scheduler.h"
#include "support/memory_store.h"
#include "support/testing.h"

namespace baton {
namespace {

struct Cell {
  Token token = 0;
  /// The tenant of the first request that was seen to read it.
  std::optional<Tenant> reader;
  /// The last count of the cells that included it.
  int counted_in = 0;
  /// A recurrent state or a window can go on from it.
  bool has_state = true;
};
using Sequence = std::vector<std::shared_ptr<Cell>>;
using Cache = std::map<SequenceId, Sequence>;

std::vector<Token> tokens_of(const Sequence& sequence) {
  std::vector<Token> tokens;
  for (const auto& cell : sequence) tokens.push_back(cell->token);
  return tokens;
}

/// What a blank row's cell holds.
constexpr Token kNoToken = -1;

struct Client {
  std::vector<Token> tokens;
  Tenant tenant;
  int tokens_left = 0;
  /// The length that its tokens and draft tokens may reach.
  int longest = 0;
};

class Simulation {
 public:
  explicit Simulation(unsigned seed)
      : dice_(seed),
        limits_(random_limits()),
        scheduler_(limits_, seed % 3 > 0 ? &store_ : nullptr) {
    store_.sizes.window = limits_.pool.window;
    store_.most_saves = dice_.between(1, 8);
  }

  void run() {
    for (int tick = 0; tick < 600 && !testing::Test::HasFailure(); ++tick) {
      if (dice_.one_in(5) && clients_.size() < 20) arrive();
      if (dice_.one_in(20) && !clients_.empty()) leave(dice_.pick(clients_).first);
      if (dice_.one_in(150)) lose_ring();
      if (dice_.one_in(40)) harm_store();
      if (!clients_.empty()) draft_token(dice_.pick(clients_).first);
      if (dice_.one_in(2)) issue();
      if (dice_.one_in(2) && !ring_.empty()) come_back();
    }
    for (int tick = 0; !testing::Test::HasFailure() && (issue() || !ring_.empty()); ++tick) {
      ASSERT_LT(tick, 100'000) << "the requests never finish";
      come_back();
    }
    ASSERT_TRUE(clients_.empty()) << "a request starved";
    EXPECT_EQ(scheduler_.cells_held(), 0);
    EXPECT_EQ(scheduler_.pool().tree().cells(), cells());
    EXPECT_EQ(scheduler_.pool().tree().idle_sequences(), std::ssize(cache_));
    EXPECT_LE(std::ssize(cache_), limits_.pool.idle_sequences);
    EXPECT_EQ(scheduler_.pool().busy_sequences(), std::ssize(retired_));
  }

  int tokens_cached() const { return tokens_cached_; }
  int rows_skipped() const { return rows_skipped_; }
  int draft_tokens_accepted() const { return draft_tokens_accepted_; }
  int rows_kept() const { return rows_kept_; }
  std::uint64_t tokens_restored() const { return scheduler_.tokens_restored(); }
  std::uint64_t preemptions() const { return scheduler_.preemptions(); }

 private:
  SchedulerLimits random_limits() {
    const int running = dice_.between(1, 6);
    const int idle = dice_.pick(std::array{0, 1, 3, 20});
    const int step_rows = dice_.between(1, 64);
    SchedulerLimits limits{running,
                           {dice_.between(60, 500), running + idle + dice_.between(0, 3), idle,
                            dice_.one_in(2), dice_.between(0, 8)},
                           {dice_.between(1, 4),
                            step_rows,
                            step_rows * dice_.between(1, 5),
                            {},
                            dice_.between(0, 6),
                            dice_.between(0, 4)}};
    if (!limits.pool.can_truncate && dice_.one_in(2)) {
      limits.pool.window = dice_.between(20, 70);
      limits.pool.window_cells = limits.pool.window * dice_.between(1, 4);
    }
    return limits;
  }

  /// Half of the prompts start as an earlier one did. Two kinds of token make chance matches too.
  void arrive() {
    Client client{.tenant = dice_.pick(std::array<Tenant, 4>{"a", "a", "b", std::nullopt})};
    if (!history_.empty() && dice_.one_in(2)) client.tokens = dice_.pick(history_);
    if (dice_.one_in(2))
      client.tokens.resize(dice_.between(0, static_cast<int>(client.tokens.size())));
    for (int i = dice_.between(client.tokens.empty() ? 1 : 0, 80); i > 0; --i)
      client.tokens.push_back(dice_.between(0, 1));
    client.tokens.resize(std::min<std::size_t>(client.tokens.size(), limits_.pool.cells));
    const int size = static_cast<int>(client.tokens.size());
    client.tokens_left = std::min(dice_.between(0, 70), limits_.pool.cells - size);
    client.longest = size + client.tokens_left;
    history_.push_back(client.tokens);
    scheduler_.add(RequestId{next_id_},
                   {client.tokens, client.tenant, {dice_.between(-5, size + 5)}});
    clients_[RequestId{next_id_++}] = client;
  }

  void draft_token(RequestId id) {
    const SequenceState& state = scheduler_.state(id);
    // A late answer may be for a request that has since been pre-empted.
    for (int i = dice_.one_in(30) ? 1 : scheduler_.draft_budget(id).width; i > 0; --i) {
      if (state.size() + std::ssize(state.draft_tokens()) >= clients_.at(id).longest) return;
      scheduler_.add_draft_token(id, {next_token(), 1});
    }
  }

  void harm_store() {
    if (dice_.one_in(3)) return store_.abandon_saves();
    if (store_.blocks.empty()) return;
    if (auto& pieces = store_.blocks.at(dice_.pick(store_.blocks).first)) pieces->clear();
  }

  /// There may be another number of stages. The first, with layer 0, and the last, with layer 1,
  /// may each keep their cache.
  void lose_ring() {
    scheduler_.restart();
    EpochTraits epoch{.stages = dice_.between(1, 4), .has_gpu = dice_.one_in(2)};
    for (const auto& [layer, cache] : {std::pair(0, &cache_), std::pair(1, &head_cache_)}) {
      if (dice_.one_in(2)) {
        epoch.kept_layers.push_back({layer, layer + 1});
      } else {
        cache->clear();
      }
    }
    scheduler_.begin_epoch(epoch);
    needless_.clear();
    retired_.clear();
    ring_.clear();
    steps_returned_ = 0;
  }

  Token next_token() { return dice_.one_in(8) ? 1 : 0; }

  void leave(RequestId id) {
    history_.push_back(clients_.at(id).tokens);
    scheduler_.remove(id);
    clients_.erase(id);
  }

  int cells() {
    int distinct = 0;
    ++counts_;
    for (const auto& [id, sequence] : cache_) {
      for (const auto& cell : sequence)
        distinct += std::exchange(cell->counted_in, counts_) == counts_ ? 0 : 1;
    }
    return distinct;
  }

  /// Those that windowed layers have.
  int window_cells() const {
    std::set<const Cell*> held;
    for (const auto& [id, sequence] : cache_) {
      for (const auto& cell :
           std::span(sequence).last(std::min<std::size_t>(sequence.size(), limits_.pool.window))) {
        if (!kept_cells_.contains(cell)) held.insert(cell.get());
      }
    }
    return static_cast<int>(held.size());
  }

  KvPiece save(const CacheOp& op, const Cache& cache, int layer) const {
    const Sequence& sequence = cache.at(op.sequence);
    if (op.with_state && !limits_.pool.can_truncate) {
      EXPECT_TRUE(op.length == std::ssize(sequence) && sequence.back()->has_state);
    }
    std::string bytes;
    for (int place = op.begin; place < op.length; ++place)
      bytes += static_cast<char>(sequence.at(place)->token);
    return {layer, op.with_state ? 1 : 0, std::make_shared<std::string>(bytes)};
  }

  void add_row(const Step& step, int row, Cache& cache, int layer) {
    if (std::ranges::count(step.bystanders, layer, &LayerRange::begin) > 0) {
      ++rows_kept_;
      return;
    }
    Sequence& sequence = cache[step.rows[row].sequence];
    EXPECT_EQ(raw(step.rows[row].position), std::ssize(sequence));
    EXPECT_TRUE(limits_.pool.can_truncate || step.is_blank || sequence.empty() ||
                sequence.back()->has_state);
    sequence.push_back(std::make_shared<Cell>(
        step.is_blank ? Cell{.token = kNoToken, .has_state = false} : Cell{step.tokens[row]}));
  }

  static void apply_loads(const Step& step, Cache& cache, int layer) {
    for (const KvLoad& load : step.loads) {
      const auto piece = std::ranges::find(load.pieces, layer, &KvPiece::layer);
      if (piece == load.pieces.end()) continue;
      Sequence& sequence = cache.at(load.sequence);
      for (int place = std::max(load.begin, load.from); place < load.end; ++place) {
        sequence.at(place)->token =
            static_cast<unsigned char>(piece->bytes->at(place - load.begin));
      }
      if (piece->cache == 1) sequence.at(load.end - 1)->has_state = true;
    }
  }

  void check_usable(SequenceId id) const {
    EXPECT_LT(raw(id), limits_.pool.sequences);
    EXPECT_FALSE(retired_.contains(id));
  }

  void apply(const CacheOp& op, Cache& cache) {
    if (op.kind == CacheOp::Kind::kSave) return;
    if (op.kind == CacheOp::Kind::kKeep) {
      if (!cache.contains(op.sequence)) return;
      ASSERT_LE(op.length, std::ssize(cache[op.sequence]));
      cache[op.sequence].resize(op.length);
      if (&cache == &cache_)
        kept_cells_.insert(cache[op.sequence].begin(), cache[op.sequence].end());
      return;
    }
    const Sequence source = op.kind == CacheOp::Kind::kTruncate ? cache[op.sequence]
                            : op.kind == CacheOp::Kind::kDrop   ? Sequence()
                                                                : cache[op.source];
    const int length =
        op.kind == CacheOp::Kind::kCopy ? static_cast<int>(source.size()) : op.length;
    ASSERT_TRUE(limits_.pool.can_truncate || length == 0 ? length <= std::ssize(source)
                                                         : length == std::ssize(source));
    cache[op.sequence].assign(source.begin(), source.begin() + length);
    std::erase_if(cache, [](const auto& item) { return item.second.empty(); });
  }

  /// The first stage computes every row as it is sent.
  void apply(const CacheOp& op, Step& step) {
    check_usable(op.sequence);
    apply(op, cache_);
    if (op.kind == CacheOp::Kind::kSave) step.saved.push_back({op.save, {save(op, cache_, 0)}});
    if (op.kind != CacheOp::Kind::kDrop || !dice_.one_in(50) ||
        std::ssize(retired_) + 1 == limits_.pool.sequences) {
      return;
    }
    retired_.insert(op.sequence);
    step.not_dropped.push_back(op.sequence);
  }

  /// A sampled row must see only cells that no other tenant has read.
  static void check_sample(const Sequence& sequence, const Client& client) {
    for (const auto& cell : sequence) {
      ASSERT_EQ(cell->reader.value_or(client.tenant), client.tenant);
      ASSERT_NE(cell->token, kNoToken);
      cell->reader = client.tenant;
    }
  }

  /// The last stage leaves out the needless rows. Returns what each of the others saw.
  std::map<int, std::vector<Token>> compute_on_head(const Step& step) {
    for (const auto& [number, row] : scheduler_.take_needless_rows())
      needless_.emplace(number, row);
    for (const CacheOp& op : step.ops) {
      apply(op, head_cache_);
      if (op.kind != CacheOp::Kind::kSave) continue;
      const KvPiece first = std::ranges::find(step.saved, op.save, &KvSaved::save)->pieces[0];
      store_.finish_save(op.save, {first, save(op, head_cache_, 1)});
    }
    std::map<int, std::vector<Token>> seen;
    for (int i = 0; i < std::ssize(step.rows); ++i) {
      if (needless_.erase({steps_returned_, i}) > 0) {
        ++rows_skipped_;
        continue;
      }
      add_row(step, i, head_cache_, 1);
      if (step.rows[i].sampled) seen[i] = tokens_of(head_cache_[step.rows[i].sequence]);
    }
    apply_loads(step, head_cache_, 1);
    ++steps_returned_;
    return seen;
  }

  bool issue() {
    std::optional<ScheduledStep> scheduled = scheduler_.next();
    if (!scheduled) return false;
    Step& step = scheduled->step;
    for (const CacheOp& op : step.ops) apply(op, step);
    for (const auto& [id, cached] : scheduled->admitted) {
      tokens_cached_ += cached;
      EXPECT_TRUE(cached == 0 || clients_.at(id).tenant);
    }
    auto sampled = scheduled->sampled.begin();
    EXPECT_LE(window_cells(), limits_.pool.window_cells) << "the windows overflow";
    for (int i = 0; i < std::ssize(step.rows); ++i) {
      check_usable(step.rows[i].sequence);
      add_row(step, i, cache_, 0);
      if (step.rows[i].sampled)
        check_sample(cache_[step.rows[i].sequence], clients_.at((sampled++)->id));
    }
    apply_loads(step, cache_, 0);
    EXPECT_LE(cells(), limits_.pool.cells) << "a stage overflows";
    EXPECT_LE(std::ssize(step.rows), limits_.pace.step_rows);
    EXPECT_LE(scheduler_.running(), limits_.running);
    ring_.push_back(std::move(*scheduled));
    std::size_t in_flight = 0;
    for (const ScheduledStep& sent : ring_) in_flight += sent.step.rows.size();
    EXPECT_LE(in_flight, limits_.pace.rows_in_flight);
    return true;
  }

  void come_back() {
    const ScheduledStep done = std::move(ring_.front());
    ring_.pop_front();
    std::map<int, std::vector<Token>> seen = compute_on_head(done.step);
    scheduler_.step_done(done.step, {});
    for (const ScheduledStep::Sample& sample : done.sampled) {
      if (!scheduler_.awaits(sample)) continue;
      Client& client = clients_.at(sample.id);
      ASSERT_EQ(seen[sample.row], client.tokens) << "a token would come from the wrong logits";
      if (client.tokens_left-- == 0) {
        leave(sample.id);
        continue;
      }
      scheduler_.append(sample.id, client.tokens.emplace_back(next_token()));
      draft_tokens_accepted_ += scheduler_.state(sample.id).unsent() == 0 ? 1 : 0;
      draft_token(sample.id);
    }
  }

  Dice dice_;
  SchedulerLimits limits_;
  MemoryStore store_;
  Scheduler scheduler_;
  std::map<RequestId, Client> clients_;
  std::vector<std::vector<Token>> history_;
  Cache cache_;
  Cache head_cache_;
  /// The first stage has kept them through an epoch, in all but its windowed layers.
  std::set<std::shared_ptr<Cell>> kept_cells_;
  std::set<std::pair<std::int64_t, int>> needless_;
  std::int64_t steps_returned_ = 0;
  std::set<SequenceId> retired_;
  std::deque<ScheduledStep> ring_;
  std::uint64_t next_id_ = 0;
  int counts_ = 0;
  int tokens_cached_ = 0;
  int rows_skipped_ = 0;
  int rows_kept_ = 0;
  int draft_tokens_accepted_ = 0;
};

TEST(Scheduler, UnderRandomTrafficNoCellLeaksNothingStarvesAndNoStageOverflows) {
  std::int64_t tokens_cached = 0;
  std::uint64_t preemptions = 0;
  int rows_skipped = 0;
  int draft_tokens_accepted = 0;
  int rows_kept = 0;
  std::uint64_t tokens_restored = 0;
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Simulation simulation(seed);
    simulation.run();
    tokens_cached += simulation.tokens_cached();
    rows_kept += simulation.rows_kept();
    tokens_restored += simulation.tokens_restored();
    preemptions += simulation.preemptions();
    rows_skipped += simulation.rows_skipped();
    draft_tokens_accepted += simulation.draft_tokens_accepted();
  }
  EXPECT_GT(tokens_cached, 10'000);
  EXPECT_GT(tokens_restored, 10'000);
  EXPECT_GT(rows_kept, 1000);
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(rows_skipped, 1000);
  EXPECT_GT(draft_tokens_accepted, 1000);
}

}  // namespace
}  // namespace baton
