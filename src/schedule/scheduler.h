#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "schedule/kv_pool.h"
#include "schedule/media_list.h"
#include "schedule/pacer.h"
#include "schedule/sequence_state.h"
#include "schedule/time_shares.h"

namespace baton {

/// How many rows of a step are sampled, at most, beyond one for each request: draft tokens, and the
/// rows of prompts that are scored. Each costs the head a row of logits, which may be a megabyte.
inline constexpr int kMostExtraSamples = 64;

struct SchedulerLimits {
  /// Requests that run at once.
  int running = 0;
  KvPoolLimits pool;
  PaceLimits pace;
  /// A prompt is never divided between steps, so none may be longer than one.
  bool keeps_prompts_whole = false;
};

/// What may differ from one epoch to the next.
struct EpochTraits {
  /// How many steps can be computed at once.
  int stages = 1;
  /// The layers of the stages whose KV caches are as the last epoch left them. The others' are
  /// empty.
  std::vector<LayerRange> kept_layers;
  /// Some stage's attention is on a GPU, where it costs time for idle cells too.
  bool has_gpu = false;
  /// As planned: what a row of a prompt takes at the slowest stage, and what the links add to each
  /// byte that is restored.
  Seconds row_time{};
  double link_seconds_per_byte = 0;
};

struct Prompt {
  /// Between 1 and as many as the pool has cells.
  std::vector<Token> tokens;
  Tenant tenant;
  /// Lengths of the prompt at which a later request is likely to part from it.
  std::vector<int> boundaries;
  /// Every row is sampled, so none comes from the cache, until the request has had a token.
  bool is_scored = false;
  /// In order. One that is not causal must fit in a step.
  std::vector<MediaSpan> media;
  /// Places are shared between clients and then between their calls, and time between calls. With
  /// no `call`, the request is one of its own.
  std::string client;
  std::string call;
  /// See `Step`. Requests share a step only if these are equal.
  std::vector<float> adapter_scales;
};

/// One of a request's `Prompt::media`.
struct MediaId {
  RequestId request{};
  std::size_t index = 0;
};

struct ScheduledStep {
  struct Admitted {
    RequestId id;
    /// How many of its tokens it found in the pool or the store.
    int cached = 0;
  };

  struct Sample {
    RequestId id;
    /// The row's index in the step.
    int row = 0;
    Position position{};
    /// How often the request's rows in flight had been given up by then.
    int attempt = 0;
  };

  Step step;
  /// One for each sampled row, in order.
  std::vector<Sample> sampled;
  /// The step has draft tokens that the steps before it may show to be needless.
  bool follows_draft_tokens = false;
  /// The requests that start with this step, for the first time or again.
  std::vector<Admitted> admitted;
  /// The requests that have rows in it.
  std::vector<RequestId> requests;
  /// Some of its rows continue requests that have had a token.
  bool decodes = false;
  /// Whose rows it has, if they are of media.
  std::optional<MediaId> media;
  /// Whose blank rows or loads it has. It then has no other rows.
  std::optional<RequestId> restores;
};

/// What more draft tokens for a request would have to be like, to be sent soon.
struct DraftBudget {
  /// How many it could take.
  int width = 0;
  /// The chance that all its draft tokens so far are right.
  double survival = 1;
  /// A draft token is sent only if it and those before it are all right with this chance.
  double least_chance = 1;
  /// What a right draft token saves, and the requests that a step's delay falls on.
  Seconds trip{};
  int group = 1;
  /// The part of the trip that is spent on links.
  Seconds latency{};
  /// The request's last token has not left yet, so draft tokens could go in the same step.
  bool can_ride = false;
};

/// Decides what goes into each step. It has no I/O, clock or tensors.
///
/// A request reserves a cell for each token that it has so far, not for all that it may generate.
/// When the requests outgrow the pool, the youngest of the client and call with the most is
/// pre-empted, and later computes what is no longer cached again. So no stage ever runs out, and
/// the oldest request always makes progress.
class Scheduler {
 public:
  /// `store` may be null, and must outlive the scheduler. Call `next` again when it has news.
  explicit Scheduler(const SchedulerLimits& limits, KvStore* store = nullptr);

  void add(RequestId id, Prompt prompt);
  /// Whether a row of a step that has come back gives its request's next token, or a score.
  bool awaits(const ScheduledStep::Sample& sample) const;
  /// Continues a request with the token from such a row, which confirms or refutes its first draft
  /// token. Unless the request is then removed, it must still fit the pool.
  void append(RequestId id, Token token);
  /// The request has cost the loop's thread this much.
  void charge(RequestId id, Seconds cost);
  /// Ends a request at any point. What it has sent into the ring stays in the cache.
  void remove(RequestId id);

  const SequenceState& state(RequestId id) const;
  /// The width is 0 unless the request is decoding.
  DraftBudget draft_budget(RequestId id) const;
  /// The request's tokens and draft tokens must not outgrow the model's length. It may have been
  /// pre-empted since it had a budget.
  void add_draft_token(RequestId id, DraftToken draft_token);
  std::vector<NeedlessRow> take_needless_rows() { return std::exchange(needless_, {}); }

  /// The media that will be sent soonest, of those that have no embeddings yet. Any that are found
  /// in the cache never need them.
  std::optional<MediaId> wanted_media() const;
  void media_is_ready(MediaId id);

  /// The next step, unless there is nothing to do or the ring is full.
  std::optional<ScheduledStep> next();
  /// The oldest step in flight has come back, `trip` after it was submitted.
  void step_done(const Step& step, std::chrono::nanoseconds trip);

  /// The epoch has ended, with its steps in flight. Every request waits again, as if it had been
  /// pre-empted, and steps are numbered from 0.
  void restart();
  /// No step may be in flight.
  void begin_epoch(EpochTraits epoch);
  /// Roughly how long it would take to get the running requests' tokens back.
  Seconds recompute_time() const;
  /// The store may still get more of what has been computed.
  bool is_saving() const;

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  /// The cells that running requests hold or have reserved.
  int cells_held() const { return pool_.cells_in_use() + unsent(); }
  const KvPool& pool() const { return pool_; }
  std::uint64_t preemptions() const { return preemptions_; }
  std::uint64_t tokens_restored() const { return tokens_restored_; }

 private:
  struct Restore {
    std::unique_ptr<KvReader> reader;
    /// How far the blank rows have got.
    int blank = 0;
    /// The stages that have kept their caches need nothing before this.
    int kept = 0;
  };

  struct Entry {
    SequenceState state;
    Tenant tenant;
    std::vector<int> boundaries;
    /// The number of the step at which it arrived.
    std::int64_t arrival = 0;
    bool is_scored = false;
    MediaList media;
    std::string client;
    /// Unique among all clients' calls.
    std::string call;
    std::vector<float> adapter_scales;
    int attempt = 0;
    /// The number of the last step with rows of it, and what its last token cost the loop.
    std::int64_t last_step = -1;
    Seconds last_cost{};
    /// It has no rows in the step that is being made.
    bool sits_out = false;

    /// The length up to which it has chosen to wait for another request to compute its tokens.
    int awaited_prefix = 0;

    // While it runs:
    /// The request has had a token since it was admitted.
    bool has_sampled = false;
    int to_prefill = 0;
    int chunks_sent = 0;
    /// The lengths still ahead at which to keep a checkpoint.
    std::set<int> checkpoints;
    std::optional<Restore> restore;
    /// Its size when it was admitted, and the number of that step.
    int prompt_size = 0;
    std::int64_t first_step = 0;
    /// How many tokens of its sequence every stage is known to have. This outlasts a `restart`.
    int confirmed = 0;

    int size() const { return state.size(); }
    int unsent() const { return state.unsent(); }
    /// The tokens that may come from the cache. The last is always computed, for its logits.
    std::span<const Token> reusable() const {
      return std::span(state.tokens()).first(is_scored ? 0 : size() - 1);
    }
    bool prefills() const { return restore || (!has_sampled && unsent() > 1); }
  };
  /// Oldest first.
  using Entries = std::map<RequestId, Entry>;

  struct InFlight {
    int rows = 0;
    bool decodes = false;
    std::vector<ScheduledStep::Sample> sampled;
    /// For each call with rows in it, those that count against its share of the time.
    std::map<std::string, int> charged_rows;
    std::size_t load_bytes = 0;
    /// How many tokens each running request has, once the step is done.
    std::vector<std::pair<RequestId, int>> settled;
  };

  /// How many places a request's client has, and how many its call has.
  using Places = std::pair<int, int>;

  int unsent() const;
  Places places_of(const Entry& entry) const;
  Entries::iterator best_placed(std::string_view own = "");
  void requeue(Entries::iterator running);
  void preempt(Entries::iterator running);
  bool is_owed_a_place(const Entry& entry, const Entry& holder) const;
  bool anyone_is_owed_a_place();
  bool make_way_for(const Entry& entry);
  void choose_participants(Step& step);
  void add_any_rows(int room, ScheduledStep& scheduled);
  std::map<std::string, int> charged_rows(const ScheduledStep& scheduled);
  int decoding_group() const;
  void give_up_rows(RequestId id, Entry& entry);
  void preempt_until_all_fit();
  PrefixTree::Match find_prefix(const Entry& entry) const;
  int window_cells(bool with_idle) const;
  bool has_room_for(const Entry& entry, const PrefixTree::Match& match) const;
  bool admit_one(ScheduledStep& scheduled);
  void start(Entries::iterator waiting, const PrefixTree::Match& match, const StoredPrefix& stored,
             int kept);
  static int shared_tokens(const Entry& entry, const Entry& other);
  bool waits_for_shared_prefix(Entry& entry, int cached);
  void plan_checkpoints(Entry& entry, const PrefixTree::Match& match) const;
  static int send_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled);
  static int add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled);
  void add_text(int room, ScheduledStep& scheduled);
  void add_media(int room, ScheduledStep& scheduled);
  void add_whole_prompts(int room, ScheduledStep& scheduled);
  void add_decoding(int room, ScheduledStep& scheduled);
  int room_for_draft_tokens() const;
  int windows_in_flight(RequestId id, const Entry& entry) const;
  int draft_tokens_to_send(const Entry& entry, double least_chance, int room) const;
  void add_later_windows(int room, ScheduledStep& scheduled);
  void add_chunks(int room, ScheduledStep& scheduled);
  void take_checkpoint(Entry& entry);
  void note_sent(const ScheduledStep& scheduled);
  Seconds transfer_time(double bytes) const;
  Seconds gain_of_restoring(int begin, int end) const;
  StoredPrefix find_in_store(const Entry& entry, int held, bool may_wait) const;
  StoredPrefix find_restorable(const Entry& entry, int held) const;
  void begin_restore(Entry& entry, const StoredPrefix& stored, int kept);
  void resume_on_kept_stages();
  void settle_restores();
  void add_blank_rows(Entry& entry, int room, Step& step) const;
  void add_restoring(int room, ScheduledStep& scheduled);
  void save_to_store();

  int running_limit_;
  bool keeps_prompts_whole_;
  /// Media and text cannot share a step, so they take turns.
  bool last_had_media_ = false;
  /// So do restoring and computing.
  bool last_restored_ = false;
  KvStore* store_;
  EpochTraits epoch_;
  int steps_since_shedding_ = 0;
  KvPool pool_;
  Pacer pacer_;
  TimeShares shares_;
  Entries waiting_;
  Entries running_;
  std::deque<InFlight> in_flight_;
  std::vector<NeedlessRow> needless_;
  std::int64_t steps_ = 0;
  std::uint64_t preemptions_ = 0;
  std::uint64_t tokens_restored_ = 0;
};

}  // namespace baton
