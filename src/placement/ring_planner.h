#pragma once

#include <map>

#include "placement/planner.h"

namespace baton {

/// Finds the cuts and the context for machines that are already grouped into stages.
class RingPlanner {
 public:
  /// All but the grouping must outlive it.
  RingPlanner(const ModelCosts& costs, const CutSearch& search, const PlanRequest& request,
              Grouping grouping);

  /// The best plan that fits, if one does.
  std::optional<Plan> best(int context, Placement placement) const;
  /// The whole model on the head's stage, if it fits.
  std::optional<Plan> alone(int context) const { return if_it_fits(lay_out(whole(), context)); }
  /// `least` fits. Takes the longest context whose KV pool would fit twice over.
  Plan with_default_context(const Plan& least) const;
  [[noreturn]] void explain_shortfall(int context) const;

 private:
  int stages() const { return static_cast<int>(stages_.size()); }
  int layers() const { return static_cast<int>(costs_.layers.size()) - 1; }
  Ranges whole() const;
  std::optional<Ranges> search(Spares spares, const CutSearch::Cost& cost) const;
  Ranges ranges_of(const Plan& plan) const;
  double wire_seconds(const LinkSpeed& link, LayerRange into, double rows) const;
  double link_seconds(const LinkSpeed& link, LayerRange into, double rows) const;
  double objective(const Plan& plan) const;
  double tokens_per_second(const Ranges& ranges, int context, int clients) const;
  Plan lay_out(const Ranges& ranges, int context) const;
  std::optional<Plan> if_it_fits(Plan plan) const;
  std::map<std::string, double> shortfalls(const Plan& plan) const;
  int longest_fitting(int most) const;
  std::string remedies(int context) const;

  const ModelCosts& costs_;
  const CutSearch& search_;
  const PlanRequest& request_;
  const Grouping grouping_;
  std::vector<GroupCosts> stages_;
};

}  // namespace baton
