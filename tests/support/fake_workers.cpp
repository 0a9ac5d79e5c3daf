#include "support/fake_workers.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstring>

#include "stage/groups/memory_exchange.h"

namespace baton {
namespace {

/// A hash stays exact in a float.
constexpr std::uint64_t kModulus = 16'777'213;
/// For each layer, a hash of all its inputs so far.
using HashCell = std::vector<std::uint64_t>;

std::uint64_t hash_of_embedding(float first) {
  return std::bit_cast<std::uint32_t>(first) % kModulus;
}

std::uint64_t hash_through(HashCell& cell, std::uint64_t input) {
  for (std::uint64_t& sum : cell) input = sum = (sum * 31 + input * 17 + 1) % kModulus;
  return input;
}

/// So few tokens let the lookup's draft tokens be right at times.
Token token_of_hash(std::uint64_t hash) { return 5 + 'a' + static_cast<Token>(hash % 3); }

class FakeStage final : public Stage {
 public:
  /// `model` is null on a worker.
  FakeStage(CutPoints cuts, int layers, std::optional<Division> division, StageFaults& faults,
            const ModelFile* model)
      : cuts_(std::move(cuts)),
        layers_(layers),
        division_(std::move(division)),
        faults_(faults),
        model_(model) {}

  void join(const std::shared_ptr<Exchange>& exchange) override { exchange_ = exchange; }

  /// In a group, every member computes the same hashes, and the leader compares them.
  void run(Step& step) override {
    const int followers = division_ ? division_->leader() : 0;
    for (int rank = 0; rank < followers; ++rank) exchange_->send_step(rank, step);
    run_here(step);
    for (int rank = 0; rank < followers; ++rank) {
      EXPECT_EQ(exchange_->receive_step(rank, {}).values,
                cuts_.exit ? step.values : std::vector<float>());
    }
  }

  void follow() override {
    while (division_ && !division_->leads()) {
      Step step = exchange_->receive_step(division_->leader(), {});
      run_here(step);
      exchange_->send_step(division_->leader(), step);
    }
  }

  void run_here(Step& step) {
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(std::chrono::microseconds(faults_.delay_microseconds.exchange(0)));
    if (faults_.throws.exchange(false)) throw Error(ErrorKind::kInternal, "a fake fault");
    for (const CacheOp& op : step.ops) {
      std::vector<HashCell>& cells = cache_[op.sequence];
      if (op.kind == CacheOp::Kind::kSave) {
        step.saved.push_back(save(op));
        continue;
      }
      if (op.kind == CacheOp::Kind::kKeep && cells.empty()) continue;
      if (op.copies()) cells = cache_[op.source];
      EXPECT_LE(op.length, std::ssize(cells));
      if (op.kind != CacheOp::Kind::kCopy)
        cells.resize(op.kind == CacheOp::Kind::kDrop ? 0 : op.length);
    }
    if (!cuts_.entry) InputRows(*model_).look_up(step);
    std::vector<float> values;
    if (step.is_blank) take_cells(step);
    for (KvLoad& one : step.loads) load(one);
    for (std::size_t i = 0; i < step.rows.size() && !step.is_blank; ++i)
      compute(step.rows[i], step.values.at(i * step.values.size() / step.rows.size()), values);
    step.values = std::move(values);
    step.times.push_back({start - step.arrived, {}, Clock::now() - start});
  }

  void check(const Step& /*step*/) const override {}
  void clear() override { cache_.clear(); }
  const CutPoints& cuts() const override { return cuts_; }
  Predictor* predictor() override { return nullptr; }

  std::optional<KvShape> kv_shape() const override {
    return {{.token_bytes = 64, .can_keep = true}};
  }

 private:
  int first_layer() const { return cuts_.entry ? cuts_.entry->layer : 0; }

  KvSaved save(const CacheOp& op) {
    KvSaved saved{op.save};
    for (int layer = 0; layer < layers_; ++layer) {
      std::string bytes;
      for (int place = op.begin; place < op.length; ++place) {
        bytes.append(reinterpret_cast<const char*>(&cache_[op.sequence].at(place)[layer]),
                     sizeof(std::uint64_t));
      }
      saved.pieces.push_back({first_layer() + layer, 0, std::make_shared<std::string>(bytes)});
    }
    return saved;
  }

  void take_cells(const Step& step) {
    if (std::ranges::count(step.bystanders, first_layer(), &LayerRange::begin) > 0) {
      faults_.rows_kept += std::ssize(step.rows);
      return;
    }
    for (const Row& row : step.rows) {
      EXPECT_EQ(raw(row.position), std::ssize(cache_[row.sequence]));
      cache_[row.sequence].emplace_back(layers_);
    }
  }

  void load(KvLoad& load) {
    std::erase_if(load.pieces, [&](const KvPiece& piece) {
      const int layer = piece.layer - first_layer();
      if (layer >= layers_) return false;
      for (int place = std::max(load.begin, load.from); place < load.end; ++place) {
        std::memcpy(&cache_[load.sequence].at(place).at(layer),
                    &piece.bytes->at((place - load.begin) * sizeof(std::uint64_t)),
                    sizeof(std::uint64_t));
      }
      return true;
    });
  }

  void compute(const Row& row, float input, std::vector<float>& out) {
    std::vector<HashCell>& cells = cache_[row.sequence];
    EXPECT_EQ(raw(row.position), std::ssize(cells));
    cells.push_back(cells.empty() ? HashCell(layers_) : cells.back());
    const bool is_first = !cuts_.entry || cuts_.entry->layer == 0;
    const std::uint64_t hash = hash_through(
        cells.back(), is_first ? hash_of_embedding(input) : static_cast<std::uint64_t>(input));
    if (cuts_.exit) {
      out.resize(out.size() + cuts_.exit->width(), static_cast<float>(hash));
    } else if (row.sampled && model_ != nullptr) {
      out.resize(out.size() + model_->vocabulary_size());
      out[out.size() - model_->vocabulary_size() + token_of_hash(hash)] = 1;
    }
  }

  const CutPoints cuts_;
  const int layers_;
  const std::optional<Division> division_;
  std::shared_ptr<Exchange> exchange_;
  StageFaults& faults_;
  const ModelFile* model_;
  std::map<SequenceId, std::vector<HashCell>> cache_;
};

/// The caller's end of a link, with the thread that serves the worker's end.
struct FakeCall final : Link {
  ~FakeCall() override { cancel(); }

  bool send(const Step& step) override { return end->send(step); }
  bool wait_until_broken() override { return end->wait_until_broken(); }
  std::optional<Step> receive() override { return end->receive(); }
  void cancel() override { end->cancel(); }

  const std::shared_ptr<MemoryLink> end = std::make_shared<MemoryLink>();
  std::jthread handler;
};

}  // namespace

class FakeSession final : public WorkerSession {
 public:
  FakeSession(FakeNetwork& network, const Address& address, EventCount& changes)
      : WorkerSession(address, changes),
        network_(network),
        worker_(network.workers.at(address.to_string())) {}
  ~FakeSession() override {
    const std::scoped_lock lock(worker_.session_mutex_);
    if (worker_.session_ == this) worker_.session_ = nullptr;
  }

  using WorkerSession::update;

  bool greet(std::uint64_t /*head*/, const std::string& /*route*/,
             const std::stop_token& /*stop*/) override {
    const std::scoped_lock lock(worker_.mutex_);
    if (!worker_.is_reachable_) {
      hang_up({.reason = "it cannot be reached"});
      return false;
    }
    if (worker_.runner_ && !worker_.runner_->failure().empty()) worker_.unload();
    greeting_ = {worker_.instance_,
                 "fake",
                 worker_.runner_ ? worker_.runner_->ticket() : 0,
                 {"fake", std::uint64_t{2} << 30}};
    const std::scoped_lock session_lock(worker_.session_mutex_);
    worker_.session_ = this;
    return true;
  }

  void unload() override {
    const std::scoped_lock lock(worker_.mutex_);
    if (!state().disconnect) worker_.unload();
  }

  void release() override {
    const std::scoped_lock lock(worker_.mutex_);
    update([](State& now) { now.is_leaving = true; });
    if (state().disconnect) return;
    worker_.kill();
    worker_.rejoin();
  }

  OpenedLink open_link(LinkRole role, std::uint64_t ticket, std::int64_t first_step,
                       const std::stop_token& /*stop*/) override {
    network_.before_order();
    return worker_.open_link(role, ticket, first_step);
  }

  std::optional<LinkSpeed> measure_link() override { return LinkSpeed(); }

  std::optional<LinkSpeed> measure(Capacity& capacity, bool /*afresh*/,
                                   const std::optional<Address>& /*next*/) override {
    const auto lock = take_order();
    capacity.cpu = {1e11, 1e12};
    return LinkSpeed();
  }

  bool load(const LoadOrder& order, std::uint64_t ticket, const ByteSource& /*slice*/,
            const std::function<void(std::uint64_t, std::uint64_t)>& /*on_transfer*/) override {
    const auto lock = take_order();
    if (ticket == 0) return false;
    const std::shared_ptr<StageRunner> earlier = worker_.runner_;
    if (earlier) earlier->close();
    const bool keeps_cache = earlier && earlier->failure().empty() &&
                             std::ranges::count(order.earlier_tickets, earlier->ticket()) > 0 &&
                             worker_.stage_->cuts().entry == order.cuts.entry &&
                             worker_.stage_->cuts().exit == order.cuts.exit &&
                             worker_.division_ == order.division;
    worker_.division_ = order.division;
    if (!keeps_cache) {
      worker_.stage_ = std::make_unique<FakeStage>(order.cuts, order.layers.size(), order.division,
                                                   worker_.faults, nullptr);
    }
    const auto on_failure = [&worker = worker_](const std::string& reason) {
      worker.tell([&](FakeSession& head) { head.hang_up({Disconnect::Kind::kFailed, reason}); });
    };
    const auto on_link_break = [&worker = worker_](bool was_silent) {
      worker.tell([&](FakeSession& head) {
        head.update([&](State& now) { now.link_break = was_silent; });
      });
    };
    worker_.runner_ = std::make_shared<StageRunner>(
        ticket, *worker_.stage_, order.link, StageRunner::Listener{on_failure, on_link_break});
    return keeps_cache;
  }

  bool forward(const std::optional<Address>& next, std::uint64_t next_ticket) override {
    OpenedLink opened;
    if (next && worker_.reaches_others)
      opened = network_.workers.at(next->to_string()).open_link(LinkRole::kFeed, next_ticket, 0);
    const auto lock = take_order();
    const bool forwards = opened.link != nullptr;
    if (forwards) worker_.links_.push_back(static_cast<FakeCall&>(*opened.link).end);
    worker_.runner_->forward({});
    update([](State& now) { now.link_break.reset(); });
    worker_.runner_->forward(std::move(opened));
    return forwards;
  }

  std::optional<Address> open_for_group() override {
    const auto lock = take_order();
    return address();
  }

  bool meet(const Meeting& meeting) override {
    const auto lock = take_order();
    update([](State& now) { now.link_break.reset(); });
    worker_.exchange_ = meet_here(meeting, {});
    worker_.runner_->join(worker_.exchange_);
    return true;
  }

  std::shared_ptr<Exchange> meet_here(const Meeting& meeting,
                                      const std::stop_token& /*stop*/) override {
    const std::scoped_lock lock(network_.meeting_mutex);
    if (std::exchange(network_.meeting, meeting.ticket) != meeting.ticket)
      network_.members = MemoryExchange::connect(meeting.members);
    return network_.members.at(meeting.rank());
  }

 private:
  void cancel() override {}

  std::unique_lock<std::recursive_mutex> take_order() {
    network_.before_order();
    std::unique_lock lock(worker_.mutex_);
    check_connected();
    return lock;
  }

  FakeNetwork& network_;
  FakeWorker& worker_;
};

std::vector<Token> fake_output(const ModelFile& model, std::vector<Token> prompt, int tokens) {
  HashCell cell(model.layers());
  std::vector<float> embedding(model.width());
  const std::size_t length = prompt.size() + tokens;
  for (std::size_t i = 0; prompt.size() < length; ++i) {
    read_rows(model, model.embedding(), std::span(&prompt[i], 1), embedding.data());
    const std::uint64_t hash = hash_through(cell, hash_of_embedding(embedding[0]));
    if (i + 1 == prompt.size()) prompt.push_back(token_of_hash(hash));
  }
  return {prompt.end() - tokens, prompt.end()};
}

StageFactory fake_stages(StageFaults& faults) {
  return
      [&faults](const ModelFile& model, const Layout& layout, const ComputeOptions& /*compute*/) {
        const CheckedSlice& slice = layout.slices.back();
        return std::make_unique<FakeStage>(slice.cuts, slice.layers.size(), slice.division, faults,
                                           &model);
      };
}

SessionFactory FakeNetwork::sessions() {
  return [this](const Address& address, EventCount& changes) {
    return std::make_shared<FakeSession>(*this, address, changes);
  };
}

void FakeWorker::tell(const std::function<void(FakeSession&)>& news) {
  const std::scoped_lock lock(session_mutex_);
  if (session_ != nullptr) news(*session_);
}

void FakeWorker::unload() {
  if (runner_) std::exchange(runner_, nullptr)->close();
  stage_.reset();
}

OpenedLink FakeWorker::open_link(LinkRole role, std::uint64_t ticket, std::int64_t first_step) {
  const std::scoped_lock lock(mutex_);
  if (!is_reachable_ || !runner_ || runner_->ticket() != ticket) return {};
  auto call = std::make_unique<FakeCall>();
  std::erase_if(links_, [](const std::weak_ptr<Link>& link) { return link.expired(); });
  links_.push_back(call->end);
  const auto saved = role == LinkRole::kCollect ? runner_->collect() : nullptr;
  call->handler = std::jthread([role, first_step, saved, runner = runner_, &shared = *call->end] {
    MemoryLink own_end = shared;
    if (saved) return saved->send_to(own_end);
    if (role == LinkRole::kFeed) return runner->receive_from(own_end);
    runner->send_to(own_end, first_step);
  });
  return {std::move(call), role == LinkRole::kFeed ? runner_->expected() : first_step};
}

void FakeWorker::kill() {
  const std::scoped_lock lock(mutex_);
  cut_off();
  unload();
  ++instance_;
}

void FakeWorker::cut_off() {
  const std::scoped_lock lock(mutex_);
  is_reachable_ = false;
  break_session();
  if (exchange_) exchange_->cancel();
  for (std::size_t i = 0; i < links_.size(); ++i) break_link(static_cast<int>(i));
}

void FakeWorker::rejoin() {
  const std::scoped_lock lock(mutex_);
  is_reachable_ = true;
}

void FakeWorker::break_session() {
  tell([](FakeSession& head) { head.hang_up({.reason = "its connection broke"}); });
}

void FakeWorker::break_link(int which) {
  const std::scoped_lock lock(mutex_);
  if (exchange_ && (which % 4 == 0 || links_.empty())) exchange_->cancel();
  if (links_.empty()) return;
  if (const std::shared_ptr<Link> link = links_[which % links_.size()].lock()) link->cancel();
}

void FakeWorker::leave() {
  tell([](FakeSession& head) {
    head.update([](WorkerSession::State& now) { now.is_leaving = true; });
  });
}

}  // namespace baton
