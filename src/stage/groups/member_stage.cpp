#include "stage/groups/member_stage.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/fail.h"

namespace baton {

MemberStage::MemberStage(Division division, const ByteSource& slice, const CutPoints& cuts,
                         const StageLimits& limits, const ComputeOptions& compute,
                         const ModelFile* file)
    : division_(std::move(division)),
      own_(slice, cuts, limits, compute, file, division_.predicts && division_.leads(), &sums_) {}

void MemberStage::join(const std::shared_ptr<Exchange>& exchange) {
  const std::scoped_lock lock(mutex_);
  exchange_ = exchange;
}

std::shared_ptr<Exchange> MemberStage::links() {
  const std::scoped_lock lock(mutex_);
  if (!exchange_) throw GroupBroken("the group has not met");
  sums_.use(exchange_.get());
  return exchange_;
}

void MemberStage::clear() {
  join(nullptr);
  own_.clear();
}

void MemberStage::check(const Step& step) const {
  if (!division_.leads()) fail(ErrorKind::kInvalidArgument, "only a group's leader takes steps");
  own_.check(step);
}

/// The pieces of this stage's layers, each as that member has it.
std::vector<KvLoad> MemberStage::loads_for(int rank, const Step& step) const {
  std::vector<KvLoad> loads = step.loads;
  for (KvLoad& load : loads) {
    if (rank != division_.rank)
      std::erase_if(load.pieces, [&](const KvPiece& piece) { return !own_.format_of(piece); });
    for (KvPiece& piece : load.pieces) {
      if (const auto format = own_.format_of(piece); format && format->shares != nullptr)
        piece.bytes = std::make_shared<std::string>(narrow_piece(*format, *piece.bytes, rank));
    }
  }
  return loads;
}

bool MemberStage::is_answered(const Step& step) const {
  return std::ranges::count(step.ops, CacheOp::Kind::kSave, &CacheOp::kind) > 0 ||
         (!cuts().exit && std::ranges::count(step.rows, true, &Row::sampled) > 0);
}

void MemberStage::run(Step& step) {
  check(step);
  const std::shared_ptr<Exchange> exchange = links();
  const Clock::time_point start = Clock::now();
  std::vector<Step> parts(division_.leader());
  try {
    Step order = step;
    order.tokens.clear();
    for (int rank = 0; rank < division_.leader(); ++rank) {
      order.loads = loads_for(rank, step);
      exchange->send_step(rank, order);
    }
    step.loads = loads_for(division_.rank, step);
    own_.run(step);
    if (is_answered(step)) {
      for (int rank = 0; Step& part : parts)
        part = exchange->receive_step(rank++, sums_.read_ahead());
      if (!cuts().exit) gather_logits(step, parts);
      gather_saved(step, parts);
    }
  } catch (...) {
    // Or the others would wait for this member's sums.
    exchange->cancel();
    throw;
  }
  StageTime& time = step.times.back();
  time = {start - step.arrived, time.ops, Clock::now() - start - time.ops};
}

void MemberStage::follow() {
  if (division_.leads()) return;
  const std::shared_ptr<Exchange> exchange = links();
  try {
    while (true) {
      Step step = exchange->receive_step(division_.leader(), sums_.read_ahead());
      step.saved.clear();
      own_.run(step);
      if (!is_answered(step)) continue;
      Step answer;
      if (!cuts().exit) answer.values = std::move(step.values);
      answer.saved = std::move(step.saved);
      for (KvSaved& part : answer.saved) {
        std::erase_if(part.pieces, [&](const KvPiece& piece) {
          return own_.format_of(piece).value_or(PieceFormat()).shares == nullptr;
        });
      }
      exchange->send_step(division_.leader(), answer);
    }
  } catch (...) {
    exchange->cancel();
    throw;
  }
}

/// A member's rows may end in logits that only fill them up.
void MemberStage::gather_logits(Step& step, std::span<const Step> parts) const {
  const std::size_t rows = std::ranges::count(step.rows, true, &Row::sampled);
  const std::vector<float> own = std::exchange(step.values, {});
  step.values.reserve(rows * std::reduce(division_.logits.begin(), division_.logits.end()));
  for (std::size_t row = 0; row < rows; ++row) {
    for (int rank = 0; const int count : division_.logits) {
      const std::vector<float>& values = rank == division_.rank ? own : parts[rank].values;
      if (values.size() < rows * count) throw GroupBroken("a member has sent too few logits");
      const auto given = std::span(values).subspan(values.size() / rows * row, count);
      step.values.insert(step.values.end(), given.begin(), given.end());
      ++rank;
    }
  }
}

void MemberStage::gather_saved(Step& step, std::span<const Step> parts) const {
  // By the save, the layer and the cache.
  std::map<std::tuple<std::int64_t, int, int>, std::vector<std::string_view>> others;
  for (const Step& part : parts) {
    for (const KvSaved& saved : part.saved) {
      for (const KvPiece& piece : saved.pieces)
        others[{saved.save, piece.layer, piece.cache}].push_back(*piece.bytes);
    }
  }
  for (KvSaved& saved : step.saved) {
    for (KvPiece& piece : saved.pieces) {
      const PieceFormat format = own_.format_of(piece).value_or(PieceFormat());
      if (format.shares == nullptr) continue;
      std::vector<std::string_view>& all = others[{saved.save, piece.layer, piece.cache}];
      all.emplace_back(*piece.bytes);
      saved.has_failed = saved.has_failed || std::ssize(all) != division_.members();
      if (!saved.has_failed) piece.bytes = std::make_shared<std::string>(widen_piece(format, all));
    }
  }
}

std::unique_ptr<Stage> load_stage(const ByteSource& slice, const CutPoints& cuts,
                                  const std::optional<Division>& division,
                                  const StageLimits& limits, const ComputeOptions& compute,
                                  const ModelFile* file, bool predicts) {
  if (!division) return std::make_unique<LlamaStage>(slice, cuts, limits, compute, file, predicts);
  return std::make_unique<MemberStage>(*division, slice, cuts, limits, compute, file);
}

}  // namespace baton
