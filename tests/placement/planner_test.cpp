#include "placement/planner.h"

#include <numeric>

#include "support/testing.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr double kGiB = 1 << 30;

/// Layers of `layer_gib` at 8.5 bits a weight, whose KV takes 64 KiB a token. So does the output.
ModelCosts dense_model(int layers, double layer_gib) {
  const Load layer{
      .dense_bytes = layer_gib * kGiB, .dense_weights = layer_gib * kGiB, .cell_bytes = 65536};
  ModelCosts costs{.layers = std::vector(layers + 1, layer),
                   .bits_per_weight = 8.5,
                   .row_bytes = std::vector<double>(layers, 16384),
                   .process_bytes = kGiB / 8,
                   .compute_bytes = kGiB / 8};
  costs.layers.back().cell_bytes = 0;
  return costs;
}

/// Cuts lie at multiples of `period`, and leave at least that many layers.
CutRules periodic_rules(int layers, int period = 1) {
  return {layers, [=](int layer) -> std::optional<std::string> {
            if (layer % period == 0 && layer + period <= layers) return std::nullopt;
            return "it is out of step";
          }};
}

PlanRequest request_for(const std::vector<double>& gibs, int context = 2048) {
  PlanRequest request{.context = context, .longest_context = 131072, .clients = 16};
  for (const double gib : gibs) {
    request.machines.push_back({"m" + std::to_string(request.machines.size()),
                                {.ram_bytes = static_cast<std::uint64_t>(gib * kGiB)}});
  }
  return request;
}

std::vector<int> shares_of(const Plan& plan) {
  std::vector<int> shares;
  shares.reserve(plan.stages.size());
  for (const PlannedStage& stage : plan.stages) shares.push_back(stage.layers.size());
  return shares;
}

TEST(Planner, EqualMachinesGetEqualWorkCountingTheOutputLayer) {
  ModelCosts costs = dense_model(30, 1);
  costs.layers.back() = Load().add(costs.layers.back(), 6);
  EXPECT_THAT(shares_of(make_plan(costs, periodic_rules(30), request_for({64, 64, 64}))),
              ElementsAre(11, 11, 8));
}

/// 32 layers of 0.1 GiB, each with two sums, on machines whose links take that long.
class PlannerOfGroups : public testing::Test {
 protected:
  PlannerOfGroups() {
    costs_.sum_bytes = 8192;
    for (int layer = 0; layer <= 32; ++layer) {
      const Load half{.dense_bytes = 0.05 * kGiB, .dense_weights = 0.05 * kGiB};
      for (const Axis axis : {Axis::kHeads, Axis::kWidth})
        costs_.weights.push_back({"", layer, half, layer < 32 ? axis : Axis::kVocabulary});
    }
  }

  PlanRequest linked(const std::vector<double>& gibs, double milliseconds) {
    PlanRequest request = request_for(gibs);
    request.placement = Placement::kLatency;
    for (Machine& machine : request.machines)
      machine.in_group = machine.from_previous = machine.from_head = {milliseconds / 1000, 1e9};
    request.group_rules.objection = [this] { return ++examined_, objection_; };
    request.group_rules.shares = [](std::span<const double> proportions) {
      const double total = std::reduce(proportions.begin(), proportions.end());
      std::vector<Share> shares(proportions.size());
      for (std::size_t i = 0; i < shares.size(); ++i)
        shares[i].portions.fill({0, std::lround(100 * proportions[i] / total), 100});
      return shares;
    };
    return request;
  }

  Plan plan(const PlanRequest& request) { return make_plan(costs_, periodic_rules(32), request); }

  static std::vector<std::vector<std::size_t>> machines_of(const Plan& plan) {
    std::vector<std::vector<std::size_t>> all(plan.groups.size());
    std::ranges::transform(plan.groups, all.begin(), &Group::machines);
    return all;
  }

  ModelCosts costs_ = dense_model(32, 0.1);
  std::optional<std::string> objection_;
  int examined_ = 0;
};

TEST_F(PlannerOfGroups, TakesAGroupOnACableAndElseOneMachineOrAPipeline) {
  const Plan cable = plan(linked({16, 16}, 0.15));
  EXPECT_THAT(machines_of(cable), ElementsAre(ElementsAre(0, 1)));
  ASSERT_EQ(cable.choices.size(), 3);
  // Half of 354 ms, 12% more for the lockstep, and 66 messages.
  EXPECT_NEAR(1000 / cable.choices[2].one_client, (177 * 1.12) + (66 * 0.158), 1);
  EXPECT_NEAR(1000 / cable.choices[0].one_client, 354, 1);
  examined_ = 0;
  EXPECT_THAT(machines_of(plan(linked({16, 16}, 5))), ElementsAre(ElementsAre(1)));
  EXPECT_THAT(machines_of(plan(linked({4.5, 4.5}, 5))),
              ElementsAre(ElementsAre(0), ElementsAre(1)));
  EXPECT_EQ(examined_, 0);
}

TEST_F(PlannerOfGroups, LetsSharesFollowSpeedAndThenMemory) {
  PlanRequest request = linked({16, 16}, 0.05);
  request.machines[0].capacity.cpu = {3e10, 3e11};
  const auto first_share = [&] {
    return plan(request).groups.at(0).shares.at(0)[Axis::kWidth].fraction();
  };
  EXPECT_EQ(first_share(), 0.75);
  request.machines[0].capacity.ram_bytes = std::uint64_t{4} << 30;
  EXPECT_THAT(first_share(), testing::AllOf(testing::Gt(0.3), testing::Lt(0.52)));
}

TEST_F(PlannerOfGroups, LeavesAFarMachineOutOfTheGroupAndMakesItAStageIfItMust) {
  PlanRequest request = linked({16, 16, 16}, 0.1);
  request.machines[1].in_group = {0.02, 1e7};
  EXPECT_THAT(machines_of(plan(request)), ElementsAre(ElementsAre(0, 2)));
  for (Machine& machine : request.machines) machine.capacity.ram_bytes = std::uint64_t{3} << 30;
  EXPECT_THAT(machines_of(plan(request)), ElementsAre(ElementsAre(1), ElementsAre(0, 2)));
}

TEST_F(PlannerOfGroups, PointsGroupsOutUnderTheDefaultAndSaysWhatKeepsThemOut) {
  PlanRequest request = linked({16, 16}, 0.15);
  request.placement = Placement::kBalanced;
  EXPECT_THAT(plan(request).notes, ElementsAre(HasSubstr("could divide each layer")));
  EXPECT_EQ(plan(request).groups.size(), 2);
  request.placement = Placement::kLatency;
  objection_ = "it is odd";
  EXPECT_THAT(plan(request).notes, testing::Contains("no group can divide the layers: it is odd"));
  request.machines[0].in_group.reset();
  EXPECT_THAT(plan(request).notes, testing::Contains(HasSubstr("--group-port")));
}

TEST(Planner, TheFasterMachineGetsMoreLayers) {
  PlanRequest request = request_for({64, 64});
  request.machines[0].capacity.cpu = {3e10, 3e11};
  request.machines[1].capacity.cpu = {2e10, 2e11};
  EXPECT_THAT(shares_of(make_plan(dense_model(40, 1), periodic_rules(40), request)),
              ElementsAre(24, 16));
}

TEST(Planner, AModelThatNearlyFillsUnevenMachinesFitsEverywhereOrTheShortfallIsStated) {
  const std::vector<double> budgets = {128, 128, 256, 24};
  const Plan plan = make_plan(dense_model(60, 8.3), periodic_rules(60), request_for(budgets));
  ASSERT_EQ(plan.stages.size(), 4);
  for (const PlannedStage& stage : plan.stages) {
    const double gib = (stage.layers.size() * 8.425) + 0.25 + (stage.machine == 3 ? 8.3 : 0);
    EXPECT_NEAR(stage.fit.ram_bytes / kGiB, gib, 1e-6);
    EXPECT_LE(gib, budgets[stage.machine]);
  }
  const auto longer = [&] {
    make_plan(dense_model(60, 8.3), periodic_rules(60), request_for(budgets, 4096));
  };
  EXPECT_THAT(longer, fails_with(ErrorKind::kUnavailable, "more memory is needed"));
  EXPECT_THAT(longer, fails_with(ErrorKind::kUnavailable, "with -c 3328, or with a Q6_K file"));
}

TEST(Planner, AShortfallMayTakeBothASmallerFileAndAShorterContext) {
  const auto in = [](double gib) {
    return [=] { make_plan(dense_model(16, 1), periodic_rules(16), request_for({gib}, 65536)); };
  };
  EXPECT_THAT(in(15), fails_with(ErrorKind::kUnavailable, "a Q6_K file of the model and -c 1536"));
  EXPECT_THAT(in(5), fails_with(ErrorKind::kUnavailable, "no context or quantization would do"));
}

TEST(Planner, ProcessesOnOneMachineShareItsMemory) {
  PlanRequest request = request_for({16, 16});
  EXPECT_NO_THROW(make_plan(dense_model(20, 1), periodic_rules(20), request));
  for (Machine& machine : request.machines) machine.capacity.ram_id = "desk";
  EXPECT_THAT([&] { make_plan(dense_model(20, 1), periodic_rules(20), request); },
              fails_with(ErrorKind::kUnavailable, "8.0 GiB on m0 with m1"));
}

TEST(Planner, TheDefaultContextFitsTwiceOver) {
  const auto context = [](double gib) {
    return make_plan(dense_model(16, 1), periodic_rules(16), request_for({gib}, 0)).context;
  };
  EXPECT_EQ(context(17.25 + 20), 10240);
  EXPECT_EQ(context(17.25 + 2), 2048);
  EXPECT_EQ(context(1000), 131072);
}

TEST(Planner, AWorkerThatOnlySlowsOneClientIsPointedOutOrLeftOut) {
  PlanRequest request = request_for({64, 64, 16});
  request.machines[1].from_previous.seconds = request.machines[1].from_head.seconds = 0.5;
  const Plan balanced = make_plan(dense_model(32, 1), periodic_rules(32), request);
  EXPECT_EQ(balanced.stages.size(), 3);
  EXPECT_THAT(balanced.notes, ElementsAre(HasSubstr("m1 only slows a single client")));
  request.placement = Placement::kLatency;
  const Plan quick = make_plan(dense_model(32, 1), periodic_rules(32), request);
  EXPECT_THAT(quick.notes, ElementsAre(HasSubstr("m1 is left out")));
  EXPECT_NEAR(quick.one_client, 1e10 / (33 * kGiB), 1e-3);
  EXPECT_GT(balanced.many_clients, quick.many_clients);
}

TEST(Planner, OverASlowLinkTheNarrowestCutIsTaken) {
  ModelCosts costs = dense_model(12, 1);
  costs.row_bytes[7] /= 8;
  PlanRequest request = request_for({11, 11});
  request.placement = Placement::kLatency;
  request.machines[1].from_previous.bytes_per_second = 1e6;
  EXPECT_THAT(shares_of(make_plan(costs, periodic_rules(12), request)), ElementsAre(7, 5));
}

TEST(Planner, AModelWithNoLegalCutRunsWhole) {
  const Plan plan = make_plan(dense_model(12, 1), periodic_rules(12, 12), request_for({64, 64}));
  EXPECT_THAT(shares_of(plan), ElementsAre(12));
  EXPECT_THAT(plan.notes, ElementsAre(HasSubstr("m0 is left out")));
}

TEST(Planner, AGpuTakesAttentionFirstAndExpertsSpillToRam) {
  ModelCosts costs = dense_model(10, 0.5);
  costs.experts_used = 0.1;
  for (int layer = 0; layer < 10; ++layer) costs.layers[layer].expert_bytes = 2 * kGiB;
  const auto offload = [&](double gpu_gib, int gpu_layers, int cpu_expert_layers) {
    PlanRequest request = request_for({64});
    request.machines[0].capacity.gpus = {{"GPU", static_cast<std::uint64_t>(gpu_gib * kGiB)}};
    request.machines[0].capacity.gpu_layers = gpu_layers;
    request.machines[0].capacity.cpu_expert_layers = cpu_expert_layers;
    const Fit fit = make_plan(costs, periodic_rules(10), request).stages[0].fit;
    EXPECT_LE(fit.gpu_bytes(), gpu_gib * kGiB);
    return std::pair(fit.offload.gpu_layers(), fit.offload.cpu_expert_layers);
  };
  EXPECT_EQ(offload(32, -1, -1), std::pair(11, 0));
  EXPECT_EQ(offload(12, -1, -1), std::pair(11, 8));
  EXPECT_EQ(offload(4, -1, -1), std::pair(6, 10));
  EXPECT_EQ(offload(32, 3, -1), std::pair(3, 0));
  EXPECT_EQ(offload(32, -1, 512), std::pair(11, 10));
  EXPECT_EQ(offload(12, -1, 0), std::pair(5, 0));
  EXPECT_THAT([&] { offload(4, 99, 0); }, fails_with(ErrorKind::kUnavailable, "more memory"));
}

TEST(CutSearch, ASplitByHandIsCheckedAndTheNearestLegalOnesAreNamed) {
  CutSearch search(periodic_rules(26, 6));
  EXPECT_THAT(search.follow(std::vector{12}), ElementsAre(LayerRange{0, 12}, LayerRange{12, 26}));
  const auto refused = [](const char* words) {
    return fails_with(ErrorKind::kInvalidArgument, words);
  };
  EXPECT_THAT([&] { search.follow(std::vector{7}); },
              refused("step; the nearest legal cuts are --split 6 or --split 12"));
  EXPECT_THAT([&] { search.follow(std::vector{1, 2, 3, 4}); }, refused("no legal split in 5"));
  for (const std::vector<int>& cuts : {std::vector{0, 4}, {4, 4}, {8, 4}, {4, 26}, {4, 2147483647}})
    EXPECT_THAT([&] { search.follow(cuts); }, refused("at most 25"));
  EXPECT_THAT([] { CutSearch::check_counts(12, 2, std::vector{4}); }, refused("one cut for each"));
  EXPECT_THAT([] { CutSearch::check_counts(3, 3, {}); }, refused("at most 2 workers"));
}

TEST(CutSearch, FindsWhatTryingEverySplitFinds) {
  Dice dice(1);
  for (int round = 0; round < 100; ++round) {
    const int period = dice.between(1, 6);
    const int layers = dice.between(3 * period, 60);
    const std::array weights = {dice.between(1, 9), dice.between(1, 9), dice.between(1, 9)};
    const auto cost = [&](int stage, LayerRange range) {
      return 1.0 * weights[stage] * range.size() * range.size();
    };
    double least = CutSearch::kNever;
    for (int a = period; a < layers; a += period) {
      for (int b = a + period; b + period <= layers; b += period)
        least = std::min(least, cost(0, {0, a}) + cost(1, {a, b}) + cost(2, {b, layers}));
    }
    const Ranges found =
        CutSearch(periodic_rules(layers, period)).best(3, Spares::kNone, cost).value_or(Ranges(3));
    EXPECT_EQ(cost(0, found[0]) + cost(1, found[1]) + cost(2, found[2]), least);
  }
}

}  // namespace
}  // namespace baton
