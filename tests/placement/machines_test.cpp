// The planner on described machines, from what their drivers would report.

#include "placement/ledger.h"
#include "support/testing.h"

namespace baton {
namespace {

using testing::ElementsAre;

std::uint64_t gib(double count) { return static_cast<std::uint64_t>(count * (1 << 30)); }
double in_gib(double bytes) { return bytes / (1 << 30); }

Device card(const char* name, const char* bus, double size) {
  return {name, "NVIDIA GeForce", bus, false, gib(size), gib(size)};
}

Hardware desktop(std::vector<Device> devices) {
  return {{gib(120), "desk", gib(125.6)}, std::move(devices)};
}

/// Metal's limit is two thirds of a small Mac's memory, and three quarters of a large one's.
Hardware mac(double size, double held_by_others, double metal_limit) {
  const MacMemory memory{gib(size), gib(held_by_others - 3), gib(2), gib(1)};
  return {{memory.available(), "mac", memory.total},
          {{"MTL0", "Apple M4", "", false, gib(metal_limit), gib(metal_limit)}}};
}

/// 40 layers and an output layer of 0.1 GiB, and experts that make up the rest of `size`.
ModelCosts mixture(double size) {
  const Load dense{.dense_bytes = static_cast<double>(gib(0.1)), .dense_weights = 1e8};
  const Load experts{.expert_bytes = static_cast<double>(gib((size - 4.1) / 40)),
                     .expert_weights = 1e9};
  ModelCosts costs{.layers = std::vector(40, Load(dense).add(experts)),
                   .experts_used = 0.1,
                   .bits_per_weight = 3,
                   .row_bytes = std::vector<double>(40, 16384),
                   .compute_bytes = static_cast<double>(gib(0.25)),
                   .output_compute_bytes = static_cast<double>(gib(0.5)),
                   .expert_buffer_bytes = static_cast<double>(gib(0.125))};
  costs.layers.push_back(dense);
  for (int layer = 0; layer < 40; ++layer) {
    costs.weights.push_back(
        {"blk." + std::to_string(layer) + ".ffn_up_exps.weight", layer, experts});
  }
  return costs;
}

PlanRequest request_on(const std::vector<Capacity>& machines) {
  PlanRequest request{.context = 2048, .longest_context = 2048};
  for (const Capacity& capacity : machines)
    request.machines.push_back({"m" + std::to_string(request.machines.size()), capacity});
  return request;
}

std::optional<Plan> plan_on(const ModelCosts& costs, const std::vector<Capacity>& machines) {
  return try_plan(costs, {40, [](int /*layer*/) { return std::nullopt; }}, request_on(machines));
}

Fit fit_on(const ModelCosts& costs, const Hardware& hardware, const ComputeOptions& options = {}) {
  return plan_on(costs, {capacity_of(hardware, options)}).value_or(Plan()).stages.at(0).fit;
}

TEST(PlannerOnMachines, OneCardUnderTwoBackEndsCountsOnce) {
  const Hardware machine = desktop({card("CUDA0", "01", 24),
                                    card("Vulkan0", "01", 24),
                                    {"Vulkan1", "Intel UHD", "02", true, gib(60), gib(60)}});
  const Capacity capacity = capacity_of(machine, {});
  ASSERT_EQ(capacity.gpus.size(), 1);
  EXPECT_EQ(capacity.gpus[0].name, "CUDA0");
  EXPECT_FALSE(capacity.gpu_shares_ram);
  // 21.6 GiB less 4.1 for the dense parts and 0.625 for buffers hold 16 layers' experts.
  EXPECT_EQ(fit_on(mixture(44.1), machine).offload, (Offload{{41}, 24}));
  EXPECT_EQ(capacity_of(machine, {.devices = {"vulkan0"}}).gpus.at(0).name, "Vulkan0");
  EXPECT_EQ(capacity_of(machine, {.devices = {"CUDA0", "Vulkan0"}}).gpus.size(), 1);
}

TEST(PlannerOnMachines, EachOfTwoUnequalCardsStaysWithinItsOwnMemory) {
  for (const auto& [first, second] : {std::pair(24.0, 8.0), {8.0, 24.0}}) {
    const Hardware machine = desktop({card("CUDA0", "01", first), card("CUDA1", "02", second)});
    const Fit fit = fit_on(mixture(44.1), machine);
    EXPECT_EQ(fit.offload.gpu_layers(), 41);
    // Divided by layers, the last card would have all the layers that still have their experts.
    EXPECT_NEAR(in_gib(fit.bytes_by_gpu[0]), (0.9 * first) - 0.55, 0.55);
    EXPECT_NEAR(in_gib(fit.bytes_by_gpu[1]), (0.9 * second) - 0.55, 0.55);
  }
  const Hardware machine = desktop({card("CUDA0", "01", 8), card("CUDA1", "02", 24)});
  const Fit fit = fit_on(mixture(16.1), machine);
  EXPECT_NEAR(in_gib(fit.bytes_by_gpu[0]) / 8, in_gib(fit.bytes_by_gpu[1]) / 24, 0.08);
  EXPECT_EQ(fit_on(mixture(6.1), machine).offload, (Offload{{41, 0}, 0}));
}

TEST(PlannerOnMachines, SharesAndOverridesAreFollowedAndCounted) {
  const Hardware machine = desktop({card("CUDA0", "01", 24), card("CUDA1", "02", 8)});
  // The second card has 20 layers and the output: 2.6 GiB, and room for four layers' experts.
  EXPECT_EQ(fit_on(mixture(44.1), machine, {.tensor_split = {20, 21}}).offload,
            (Offload{{20, 21}, 36}));
  const Fit fit = fit_on(
      mixture(44.1), machine,
      {.tensor_split = {1, 0}, .tensor_overrides = {R"(blk\.[0-4]\..*exps=CUDA1)", "exps=CPU"}});
  EXPECT_EQ(fit.offload, (Offload{{41, 0}, 0}));
  EXPECT_NEAR(in_gib(fit.bytes_by_gpu[0]), 4.1 + 0.5 + 0.125, 1e-3);
  EXPECT_NEAR(in_gib(fit.bytes_by_gpu[1]), 5 + 0.25, 1e-3);
  EXPECT_NEAR(in_gib(fit.ram_bytes), 35 + 0.25 + 0.125, 1e-3);
}

TEST(PlannerOnMachines, AWorkerForEachCardHasAllOfIt) {
  // Each process sees only its own card, by the same name.
  const Capacity first = capacity_of(desktop({card("CUDA0", "01", 24)}), {});
  const Capacity second = capacity_of(desktop({card("CUDA0", "02", 24)}), {});
  const auto spilled = [](const Plan& plan) {
    return plan.stages.at(0).fit.offload.cpu_expert_layers +
           plan.stages.at(1).fit.offload.cpu_expert_layers;
  };
  const Plan apart = plan_on(mixture(40.1), {first, second}).value_or(Plan());
  EXPECT_EQ(spilled(apart), 0);
  EXPECT_GT(spilled(plan_on(mixture(40.1), {first, first}).value_or(Plan())), 20);

  Ledger ledger;
  const std::vector<Machine> machines = request_on({first, second}).machines;
  ledger.promise(1, apart, machines);
  for (std::size_t i = 0; const Machine& rest : ledger.rest_of(machines, {})) {
    EXPECT_NEAR(in_gib(rest.capacity.gpu_bytes()), 21.6 - in_gib(apart.stages[i++].fit.gpu_bytes()),
                1e-3);
  }
}

TEST(PlannerOnMachines, TheHeadsLogitsAndProjectorAreOnItsGpu) {
  ModelCosts costs = mixture(12.1);
  costs.projector_bytes = static_cast<double>(gib(1.25));
  const Capacity machine = capacity_of(desktop({card("CUDA0", "01", 24)}), {});
  const CostModel model(costs);
  EXPECT_NEAR(in_gib(model.fit(machine, {0, 20}, 0).gpu_bytes()), 6 + 0.25, 1e-3);
  EXPECT_NEAR(in_gib(model.fit(machine, {20, 40}, 0).gpu_bytes()), 6.1 + 0.5 + 1.25, 1e-3);
  EXPECT_NEAR(in_gib(model.fit(capacity_of(desktop({}), {}), {20, 40}, 0).ram_bytes),
              6.1 + 0.25 + 1.25, 1e-3);
}

TEST(PlannerOnMachines, ASparksGpuHasNoMemoryOfItsOwn) {
  const Hardware spark{{gib(115), "spark", gib(119.7)},
                       {{"CUDA0", "NVIDIA GB10", "0f", false, gib(115), gib(119.7)}}};
  EXPECT_EQ(fit_on(mixture(100), spark).offload, (Offload{{41}, 0}));
  EXPECT_FALSE(plan_on(mixture(110), {capacity_of(spark, {})}));
  // A card may well be about as large as its machine's RAM.
  EXPECT_FALSE(
      capacity_of({{gib(20), "", gib(23.4)}, {card("CUDA0", "01", 24)}}, {}).gpu_shares_ram);
}

TEST(PlannerOnMachines, AMacOffersWhatOtherProgramsLeaveWithinMetalsLimit) {
  EXPECT_EQ(fit_on(mixture(9), mac(16, 5, 10.67)).offload, (Offload{{41}, 0}));
  EXPECT_FALSE(plan_on(mixture(9), {capacity_of(mac(16, 9, 10.67), {})}));
  // Beyond the limit the CPU takes some experts, until the owner raises it.
  EXPECT_EQ(fit_on(mixture(104.1), mac(128, 8, 96)).offload, (Offload{{41}, 4}));
  EXPECT_EQ(fit_on(mixture(104.1), mac(128, 8, 120)).offload, (Offload{{41}, 0}));
}

TEST(PlannerOnMachines, LayersAreDividedInWholeNumbers) {
  EXPECT_THAT(divide_layers(std::vector<float>{3, 0, 1}, 13), ElementsAre(10, 0, 3));
}

}  // namespace
}  // namespace baton
