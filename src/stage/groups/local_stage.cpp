#include "stage/groups/local_stage.h"

#include "base/log.h"
#include "stage/groups/memory_exchange.h"

namespace baton {

LocalStage::LocalStage(std::span<const CheckedSlice> slices, const StageLimits& limits,
                       const ComputeOptions& compute)
    : links_(MemoryExchange::connect(static_cast<int>(slices.size()))) {
  for (const CheckedSlice& slice : slices)
    members_.push_back(load_stage(slice.bytes, slice.cuts, slice.division, limits, compute));
  for (std::size_t rank = 0; rank < members_.size(); ++rank) {
    members_[rank]->join(links_[rank]);
    followers_.emplace_back([&member = *members_[rank]] {
      try {
        member.follow();
      } catch (const GroupBroken&) {
        return;
      } catch (const std::exception& error) {
        log::error("{}", error.what());
      }
    });
  }
}

LocalStage::~LocalStage() { links_.front()->cancel(); }

std::vector<std::span<const CheckedSlice>> by_stage(std::span<const CheckedSlice> slices) {
  std::vector<std::span<const CheckedSlice>> stages;
  for (; !slices.empty(); slices = slices.subspan(stages.back().size())) {
    const std::optional<Division>& division = slices.front().division;
    stages.push_back(slices.first(division ? division->members() : 1));
  }
  return stages;
}

}  // namespace baton
