#include "rpc/wire.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "llama/versions.h"
#include "model/share.h"

namespace baton {
namespace {

/// Raise it with any change to worker.proto, or to what a stage does with a step.
constexpr std::uint32_t kProtocol = 13;

static_assert(std::endian::native == std::endian::little, "hidden states are sent as they are");

/// Far more than a step has, even if it touches every sequence.
constexpr int kMaxCacheOps = 1 << 16;

std::chrono::nanoseconds decode_time(std::int64_t count) {
  return std::clamp<std::chrono::nanoseconds>(std::chrono::nanoseconds(count), {},
                                              std::chrono::hours(24));
}

void encode_cut(const Cut& cut, wire::Cut& message) {
  message.set_layer(cut.layer);
  message.set_in_lockstep(cut.in_lockstep);
  for (const Cut::Part& part : cut.parts) {
    wire::Cut::Part& out = *message.add_parts();
    out.set_inner(part.inner);
    out.set_outer(part.outer);
    out.set_table(part.table);
  }
}

Cut decode_cut(const wire::Cut& message) {
  constexpr int kMostWords = 1 << 22;
  check_range("a cut's layer", message.layer(), 0, kMaxLayers);
  check_range("a cut's number of tensors", message.parts_size(), 1, 256);
  Cut cut{message.layer(), {}, message.in_lockstep() && message.layer() > 0};
  for (const wire::Cut::Part& part : message.parts()) {
    check_range("a tensor's width at a cut", part.inner(), 1, kMostWords);
    check_range("a tensor's depth at a cut", part.outer(), 1, kMostWords / part.inner());
    cut.parts.push_back({part.inner(), part.outer(), std::string(part.table())});
  }
  check_range("a cut's width", cut.width(), 1, kMostWords);
  return cut;
}

void encode_division(const Division& division, wire::Division& message) {
  message.mutable_logits()->Add(division.logits.begin(), division.logits.end());
  for (const std::string& name : division.partial_weights) message.add_partial_weights(name);
  for (const auto& [name, shares] : division.caches) {
    wire::Division::Cache& out = *message.add_caches();
    out.set_name(name);
    out.set_width(shares.width);
    for (const std::vector<Extent>& runs : shares.runs) {
      wire::Division::Runs& member = *out.add_members();
      for (const auto& [begin, count] : runs) {
        member.add_numbers(begin);
        member.add_numbers(count);
      }
    }
  }
  message.set_rank(division.rank);
  message.set_predicts(division.predicts);
}

CacheShares decode_shares(const wire::Division::Cache& message) {
  check_range("a cache's width", message.width(), 1, 1 << 26);
  CacheShares shares{message.width()};
  for (const wire::Division::Runs& member : message.members()) {
    check_range("the length of a share's list", member.numbers_size(), 2, 1 << 16);
    std::vector<Extent>& runs = shares.runs.emplace_back();
    for (int i = 0; i + 1 < member.numbers_size(); i += 2) {
      const Extent run{member.numbers(i), member.numbers(i + 1)};
      check_range("the start of a share of a cache", run.begin,
                  runs.empty() ? 0 : runs.back().begin + runs.back().count, shares.width);
      check_range("the width of a share of a cache", run.count, 1, shares.width - run.begin);
      runs.push_back(run);
    }
  }
  return shares;
}

/// A worker never leads the last group.
Division decode_division(const wire::Division& message, bool is_last) {
  Division division{{message.logits().begin(), message.logits().end()},
                    {message.partial_weights().begin(), message.partial_weights().end()},
                    {},
                    message.rank(),
                    message.predicts() && is_last};
  check_range("a group's number of members", division.members(), 2, kMostMembers);
  check_range("a member's rank", division.rank, 0, division.leader() - (is_last ? 1 : 0));
  for (const wire::Division::Cache& cache : message.caches()) {
    check_range("a cache's number of shares", cache.members_size(), division.members(),
                division.members());
    division.caches[std::string(cache.name())] = decode_shares(cache);
  }
  return division;
}

using PieceMessages = google::protobuf::RepeatedPtrField<wire::KvPiece>;

void encode_pieces(std::span<const KvPiece> pieces, PieceMessages& messages) {
  for (const KvPiece& piece : pieces) {
    wire::KvPiece& out = *messages.Add();
    out.set_layer(piece.layer);
    out.set_cache(piece.cache);
    out.set_bytes(*piece.bytes);
  }
}

std::vector<KvPiece> decode_pieces(PieceMessages& messages) {
  check_range("the number of KV pieces", messages.size(), 0, kMaxCacheOps);
  std::vector<KvPiece> pieces;
  for (wire::KvPiece& piece : messages) {
    check_range("a KV piece's layer", piece.layer(), 0, 2 * kMaxLayers);
    pieces.push_back({piece.layer(), piece.cache(),
                      std::make_shared<std::string>(std::move(*piece.mutable_bytes()))});
  }
  return pieces;
}

void encode_storing(const Step& step, wire::Step& message) {
  message.set_is_blank(step.is_blank);
  for (const LayerRange& layers : step.bystanders) {
    wire::LayerRange& out = *message.add_bystanders();
    out.set_begin(layers.begin);
    out.set_end(layers.end);
  }
  for (const KvLoad& load : step.loads) {
    wire::KvLoad& out = *message.add_loads();
    out.set_sequence(raw(load.sequence));
    out.set_begin(load.begin);
    out.set_end(load.end);
    out.set_from(load.from);
    out.set_to(load.to);
    encode_pieces(load.pieces, *out.mutable_pieces());
  }
  for (const KvSaved& part : step.saved) {
    wire::KvSaved& out = *message.add_saved();
    out.set_save(part.save);
    out.set_is_last(part.is_last);
    out.set_has_failed(part.has_failed);
    encode_pieces(part.pieces, *out.mutable_pieces());
  }
}

void decode_storing(wire::Step& message, Step& step) {
  check_range("a step's number of bystanders", message.bystanders_size(), 0, kMaxLayers);
  check_range("a step's number of blocks", message.loads_size() + message.saved_size(), 0,
              kMaxCacheOps);
  step.is_blank = message.is_blank();
  for (const wire::LayerRange& layers : message.bystanders())
    step.bystanders.push_back({layers.begin(), layers.end()});
  for (wire::KvLoad& load : *message.mutable_loads()) {
    step.loads.push_back({SequenceId{load.sequence()}, load.begin(), load.end(), load.from(),
                          load.to(), decode_pieces(*load.mutable_pieces())});
  }
  for (wire::KvSaved& part : *message.mutable_saved()) {
    step.saved.push_back(
        {part.save(), decode_pieces(*part.mutable_pieces()), part.is_last(), part.has_failed()});
  }
}

}  // namespace

wire::Version this_version() {
  wire::Version version;
  version.set_protocol(kProtocol);
  version.set_llama_build(llama_build());
  return version;
}

std::string describe(const wire::Version& version) {
  return fmt::format("protocol {}, llama.cpp {}", version.protocol(), version.llama_build());
}

void encode(const Step& step, wire::Step& message) {
  message.set_number(step.number);
  message.set_returned(step.returned);
  message.mutable_adapter_scales()->Add(step.adapter_scales.begin(), step.adapter_scales.end());
  if (step.media) {
    wire::MediaSpan& out = *message.mutable_media();
    out.set_start(step.media->start);
    out.set_rows(step.media->rows);
    out.set_columns(step.media->columns);
    out.set_is_causal(step.media->is_causal);
  }
  for (const CacheOp& op : step.ops) {
    wire::CacheOp& out = *message.add_ops();
    out.set_kind(static_cast<wire::CacheOp::Kind>(op.kind));
    out.set_sequence(raw(op.sequence));
    out.set_source(raw(op.source));
    out.set_length(op.length);
    out.set_begin(op.begin);
    out.set_with_state(op.with_state);
    out.set_save(op.save);
  }
  encode_storing(step, message);
  for (const StageTime& time : step.times) {
    wire::StageTime& out = *message.add_times();
    out.set_waiting_ns(time.waiting.count());
    out.set_ops_ns(time.ops.count());
    out.set_rows_ns(time.rows.count());
  }
  for (const SequenceId sequence : step.not_dropped) message.add_not_dropped(raw(sequence));
  for (const Row& row : step.rows) {
    message.add_sequences(raw(row.sequence));
    message.add_positions(raw(row.position));
    message.add_sampled(row.sampled);
  }
  message.set_values(std::string_view(reinterpret_cast<const char*>(step.values.data()),
                                      step.values.size() * sizeof(float)));
}

Step decode(wire::Step message) {
  const int rows = message.sequences_size();
  if (message.positions_size() != rows || message.sampled_size() != rows ||
      message.values().size() % sizeof(float) != 0) {
    fail(ErrorKind::kInvalidArgument, "a step's rows are incomplete");
  }
  check_range("a step's number of rows", rows, 0, StageLimits::kMaxStepRows);
  check_range("a step's number of cache operations", message.ops_size(), 0, kMaxCacheOps);
  check_range("a step's number of stages", message.times_size(), 0, kMaxLayers);
  check_range("a step's number of failed drops", message.not_dropped_size(), 0, kMaxCacheOps);
  check_range("the number of returned steps", message.returned(), 0, message.number());
  Step step{.number = message.number(), .returned = message.returned()};
  step.adapter_scales.assign(message.adapter_scales().begin(), message.adapter_scales().end());
  if (const wire::MediaSpan& media = message.media(); message.has_media())
    step.media = {media.start(), media.rows(), media.columns(), media.is_causal()};
  for (const wire::CacheOp& op : message.ops()) {
    if (!wire::CacheOp::Kind_IsValid(op.kind())) {
      fail(ErrorKind::kInvalidArgument, "a step has an unknown cache operation");
    }
    step.ops.push_back({static_cast<CacheOp::Kind>(op.kind()), SequenceId{op.sequence()},
                        SequenceId{op.source()}, op.length(), op.begin(), op.with_state(),
                        op.save()});
  }
  decode_storing(message, step);
  for (const wire::StageTime& time : message.times()) {
    step.times.push_back(
        {decode_time(time.waiting_ns()), decode_time(time.ops_ns()), decode_time(time.rows_ns())});
  }
  for (const int sequence : message.not_dropped()) step.not_dropped.push_back(SequenceId{sequence});
  for (int i = 0; i < rows; ++i) {
    step.rows.push_back(
        {SequenceId{message.sequences(i)}, Position{message.positions(i)}, message.sampled(i)});
  }
  step.values.resize(message.values().size() / sizeof(float));
  message.values().copy(reinterpret_cast<char*>(step.values.data()), message.values().size());
  return step;
}

void encode(const Capacity& capacity, wire::Offer& message) {
  message.set_device(capacity.description);
  message.set_ram_bytes(capacity.ram_bytes);
  for (const Gpu& gpu : capacity.gpus) {
    wire::Offer::Gpu& out = *message.add_gpus();
    out.set_name(gpu.name);
    out.set_bytes(gpu.bytes);
    out.set_id(gpu.id);
    out.set_share(gpu.share);
  }
  message.set_gpu_shares_ram(capacity.gpu_shares_ram);
  message.set_ram_id(capacity.ram_id);
  message.set_gpu_layers(capacity.gpu_layers);
  message.set_cpu_expert_layers(capacity.cpu_expert_layers);
  for (const TensorOverride& one : capacity.overrides) {
    wire::Offer::Override& out = *message.add_overrides();
    out.set_pattern(one.pattern);
    out.set_gpu(one.gpu);
  }
  message.set_offloads_experts(capacity.offloads_experts);
}

Capacity decode(const wire::Offer& message) {
  check_range("a worker's number of GPUs", message.gpus_size(), 0, static_cast<int>(kMostGpus));
  Capacity capacity{.description = printable(std::string_view(message.device()).substr(0, 500)),
                    .ram_bytes = message.ram_bytes(),
                    .gpu_shares_ram = message.gpu_shares_ram(),
                    .ram_id = std::string(message.ram_id()),
                    .gpu_layers = message.gpu_layers(),
                    .cpu_expert_layers = message.cpu_expert_layers(),
                    .offloads_experts = message.offloads_experts()};
  ComputeOptions wishes;
  for (const wire::Offer::Gpu& gpu : message.gpus()) {
    capacity.gpus.push_back({printable(std::string_view(gpu.name()).substr(0, 100)), gpu.bytes(),
                             std::string(gpu.id()), gpu.share()});
    wishes.tensor_split.push_back(gpu.share());
  }
  for (const wire::Offer::Override& one : message.overrides()) {
    check_range("an override's GPU", one.gpu(), TensorOverride::kCpu, message.gpus_size() - 1);
    capacity.overrides.push_back({std::string(one.pattern()), one.gpu()});
    wishes.tensor_overrides.push_back(fmt::format("{}=", one.pattern()));
  }
  check_compute(wishes);
  return capacity;
}

void encode(const LoadOrder& order, wire::Load& message) {
  message.set_header(order.manifest.header);
  message.set_slice_bytes(order.manifest.size);
  for (const Piece& piece : order.manifest.pieces) {
    wire::Piece& out = *message.add_pieces();
    out.set_offset(piece.offset);
    out.set_bytes(piece.bytes);
    out.set_sha256(piece.digest);
  }
  if (order.cuts.entry) encode_cut(*order.cuts.entry, *message.mutable_entry());
  if (order.cuts.exit) encode_cut(*order.cuts.exit, *message.mutable_exit());
  if (order.division) encode_division(*order.division, *message.mutable_division());
  message.set_main_layers(order.main_layers);
  message.set_fingerprint(order.fingerprint);
  message.set_llama_build(order.llama_build);
  message.set_context_tokens(order.limits.context_tokens);
  message.set_sequences(order.limits.sequences);
  message.set_step_rows(order.limits.step_rows);
  message.set_cache_type_k(order.limits.cache_type_k);
  message.set_cache_type_v(order.limits.cache_type_v);
  message.set_windows(order.limits.windows);
  message.set_stores(order.limits.stores);
  message.mutable_earlier_tickets()->Add(order.earlier_tickets.begin(),
                                         order.earlier_tickets.end());
  message.mutable_layers_by_gpu()->Add(order.offload.layers_by_gpu.begin(),
                                       order.offload.layers_by_gpu.end());
  message.set_cpu_expert_layers(order.offload.cpu_expert_layers);
  message.set_link_delay_ns(order.link.delay.count());
  message.set_link_bytes_per_second(order.link.bytes_per_second);
}

LoadOrder decode(const wire::Load& message) {
  const bool is_last = message.has_division() && !message.has_exit();
  const LayerRange layers{message.entry().layer(),
                          is_last ? message.main_layers() : message.exit().layer()};
  check_range("the model's number of layers", message.main_layers(), is_last ? 1 : 2, kMaxLayers);
  const int most = message.main_layers() - (is_last ? 0 : 1);
  check_range("a slice's first layer", layers.begin, 0, most - 1);
  check_range("a slice's last layer", layers.end, layers.begin + 1, most);
  check_range("the size of a slice's header", message.header().size(), 1, 16 << 20);
  check_range("a slice's number of pieces", message.pieces_size(), 0, 1 << 20);
  check_range("the number of GPUs", message.layers_by_gpu_size(), 0, static_cast<int>(kMostGpus));
  for (const int count : message.layers_by_gpu())
    check_range("the number of layers on a GPU", count, 0, kMaxLayers + 1);
  check_range("the link delay in nanoseconds", message.link_delay_ns(), 0, 10'000'000'000);
  if (const double speed = message.link_bytes_per_second(); speed != 0)
    check_range("the link's speed", speed, 1e3, std::numeric_limits<double>::infinity());
  LoadOrder order{
      layers,
      {std::string(message.header()), message.slice_bytes()},
      {decode_cut(message.entry()),
       is_last ? std::nullopt : std::optional(decode_cut(message.exit()))},
      {message.context_tokens(), message.sequences(), message.step_rows(), message.cache_type_k(),
       message.cache_type_v(), true, message.windows(), message.stores()},
      {{message.layers_by_gpu().begin(), message.layers_by_gpu().end()},
       message.cpu_expert_layers()},
      {std::chrono::nanoseconds(message.link_delay_ns()), message.link_bytes_per_second()},
      message.main_layers(),
      std::string(message.fingerprint()),
      printable(std::string_view(message.llama_build()).substr(0, 100)),
      {message.earlier_tickets().begin(), message.earlier_tickets().end()}};
  for (const wire::Piece& piece : message.pieces())
    order.manifest.pieces.push_back({piece.offset(), piece.bytes(), std::string(piece.sha256())});
  order.manifest.check();
  if (message.has_division()) order.division = decode_division(message.division(), is_last);
  return order;
}

void encode(const Meeting& meeting, wire::Meet& message) {
  message.set_ticket(meeting.ticket);
  message.set_members(meeting.members);
  for (const Address& address : meeting.earlier) message.add_earlier(address.to_string());
  message.set_is_trial(meeting.is_trial);
}

Meeting decode(const wire::Meet& message) {
  check_range("a group's number of members", message.members(), 2,
              message.is_trial() ? 2 : kMostMembers);
  check_range("a member's rank", message.earlier_size(), 0,
              message.is_trial() ? 0 : message.members() - 1);
  Meeting meeting{
      .ticket = message.ticket(), .members = message.members(), .is_trial = message.is_trial()};
  for (const std::string& address : message.earlier()) {
    if (!meeting.earlier.emplace_back(Address::parse(address)).is_numeric())
      fail(ErrorKind::kInvalidArgument, "a member's address is not numeric");
  }
  return meeting;
}

}  // namespace baton
