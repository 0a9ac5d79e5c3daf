#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "placement/planner.h"

namespace baton {

/// What each model holds of each machine's memory. Not thread-safe.
class Ledger {
 public:
  using Model = std::uint64_t;

  /// The model may be about to hold this, while it still holds what it had.
  void promise(Model model, const Plan& plan, const std::vector<Machine>& machines);
  /// It now holds what was promised, and nothing else; or it does not take the promise up.
  void settle(Model model);
  void withdraw(Model model) { promised_.erase(model); }
  void erase(Model model);

  /// The machines with what the models have left of them, if those that are `gone` held nothing.
  std::vector<Machine> rest_of(std::vector<Machine> machines, const std::set<Model>& gone) const;

 private:
  /// By a name for the memory, which processes on one machine may share.
  using Bytes = std::map<std::string, double>;

  std::map<Model, Bytes> held_;
  std::map<Model, Bytes> promised_;
};

}  // namespace baton
