#include "cli/plan_report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "engine/served_model.h"
#include "head/first_layout.h"

namespace baton::cli {
namespace {

std::uint64_t whole_bytes(double bytes) { return std::llround(bytes); }

std::string plan_as_json(const std::string& name, const Layout& layout, int clients) {
  using nlohmann::ordered_json;
  ordered_json stages = ordered_json::array();
  for (const PlannedStage& stage : layout.plan.stages) {
    const Machine& machine = layout.machines[stage.machine];
    const LayerRange layers = layout.slices[stages.size()].layers;
    stages.push_back({{"address", machine.name},
                      {"layers", {layers.begin, layers.end}},
                      {"device", machine.capacity.description},
                      {"memory_bytes", whole_bytes(stage.fit.ram_bytes)},
                      {"memory_budget_bytes", machine.capacity.ram_bytes},
                      {"gpu_memory_bytes", whole_bytes(stage.fit.gpu_bytes)},
                      {"gpu_memory_budget_bytes", machine.capacity.gpu_bytes},
                      {"gpu_layers", stage.fit.gpu_layers},
                      {"cpu_moe_layers", stage.fit.cpu_expert_layers},
                      {"cpu_bytes_per_second", whole_bytes(machine.capacity.cpu.bytes_per_second)},
                      {"link_ms", 1000 * machine.from_previous.seconds}});
  }
  const ordered_json plan = {
      {"model", name},
      {"context_tokens", layout.plan.context},
      {"stages", stages},
      {"clients", clients},
      {"tokens_per_second",
       {{"one_client", layout.plan.one_client}, {"many_clients", layout.plan.many_clients}}},
      {"notes", layout.plan.notes}};
  return plan.dump(2, ' ', false, ordered_json::error_handler_t::replace) + '\n';
}

std::string align_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i)
      text += fmt::format("{:{}}  ", row[i], widths[i]);
    text += row.back() + '\n';
  }
  return text;
}

std::string plan_as_table(const std::string& name, const Layout& layout, int clients) {
  const auto share = [](double bytes, std::uint64_t budget) {
    return fmt::format("{} of {}", format_bytes(whole_bytes(bytes)), format_bytes(budget));
  };
  std::vector<std::vector<std::string>> rows = {
      {"Stage", "Layers", "RAM", "GPU", "Link in", "Device"}};
  for (const PlannedStage& stage : layout.plan.stages) {
    const Machine& machine = layout.machines[stage.machine];
    const LayerRange layers = layout.slices[rows.size() - 1].layers;
    const Fit& fit = stage.fit;
    rows.push_back({printable(machine.name), fmt::format("[{}, {})", layers.begin, layers.end),
                    share(fit.ram_bytes, machine.capacity.ram_bytes),
                    fit.gpu_layers == 0
                        ? "-"
                        : fmt::format("{} (-ngl {} --n-cpu-moe {})",
                                      share(fit.gpu_bytes, machine.capacity.gpu_bytes),
                                      fit.gpu_layers, fit.cpu_expert_layers),
                    layout.plan.stages.size() == 1
                        ? "-"
                        : fmt::format("{:.1f} ms", 1000 * machine.from_previous.seconds),
                    printable(machine.capacity.description)});
  }
  std::string text = fmt::format(
      "{}, with a context of {} tokens\n\n{}\nPredicted tokens a second: {:.1f} for one client, "
      "{:.1f} for {} together\n",
      printable(name), layout.plan.context, align_columns(rows), layout.plan.one_client,
      layout.plan.many_clients, clients);
  for (const std::string& note : layout.plan.notes) text += printable(note) + '\n';
  return text;
}

}  // namespace

std::string report_plan(const EngineOptions& options, bool as_json) {
  const ServedModel model(options);
  const Layout layout = try_out_layout(model.file, model.draft.get(), model.options);
  return (as_json ? plan_as_json : plan_as_table)(model.local.name, layout, model.options.parallel);
}

}  // namespace baton::cli
