#pragma once

#include <memory>
#include <span>
#include <thread>

#include "stage/cuts/cut_checker.h"
#include "stage/groups/member_stage.h"

namespace baton {

/// One stage in this process: a slice, or all the members of a group on a thread each.
class LocalStage {
 public:
  /// The slices are not needed afterwards.
  LocalStage(std::span<const CheckedSlice> slices, const StageLimits& limits,
             const ComputeOptions& compute);
  ~LocalStage();

  Stage* operator->() { return members_.back().get(); }

 private:
  std::vector<std::unique_ptr<Stage>> members_;
  std::vector<std::shared_ptr<Exchange>> links_;
  std::vector<std::jthread> followers_;
};

/// The slices of each stage. A group's follow one another.
std::vector<std::span<const CheckedSlice>> by_stage(std::span<const CheckedSlice> slices);

}  // namespace baton
