#include "cli/plan_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"
#include "base/scratch_folder.h"
#include "base/text.h"
#include "cli/table.h"
#include "engine/request_check.h"
#include "engine/served_model.h"
#include "head/first_layout.h"
#include "stage/groups/local_stage.h"

namespace baton::cli {
namespace {

std::uint64_t whole_bytes(double bytes) { return std::llround(bytes); }

/// For each of the plan's stages, its part of the weights that its group holds.
std::vector<double> weight_shares(const Layout& layout) {
  std::vector<double> shares;
  for (const std::span<const CheckedSlice> members : by_stage(layout.slices)) {
    double total = 0;
    for (const CheckedSlice& member : members) total += static_cast<double>(member.bytes.size());
    for (const CheckedSlice& member : members)
      shares.push_back(static_cast<double>(member.bytes.size()) / total);
  }
  return shares;
}

/// The link over which the stage gets its steps.
double link_ms(const Layout& layout, std::size_t stage) {
  const Machine& machine = layout.machines[layout.plan.stages[stage].machine];
  return 1000 * (layout.plan.leads(stage) ? machine.from_previous
                                          : machine.in_group.value_or(machine.from_head))
                    .seconds;
}

std::string choices_as_table(std::span<const PlanChoice> choices) {
  if (choices.size() < 2) return "";
  Table rows = {{"Choice", "Machines", "One client"}};
  for (const auto& [name, machines, one_client, is_chosen] : choices) {
    rows.push_back({name, std::to_string(machines),
                    fmt::format("{:.1f}{}", one_client, is_chosen ? " (chosen)" : "")});
  }
  return "\n" + align_columns(rows);
}

Json plan_as_json(const std::string& name, const Layout& layout, int clients, int longest) {
  Json choices = Json::array();
  for (const PlanChoice& choice : layout.plan.choices) {
    choices.push_back({{"name", choice.name},
                       {"machines", choice.machines},
                       {"tokens_per_second", choice.one_client},
                       {"chosen", choice.is_chosen}});
  }
  const std::vector<double> shares = weight_shares(layout);
  Json stages = Json::array();
  for (const PlannedStage& stage : layout.plan.stages) {
    const Machine& machine = layout.machines[stage.machine];
    const LayerRange layers = layout.slices[stages.size()].layers;
    Json gpus = Json::array();
    for (const Gpu& gpu : machine.capacity.gpus) {
      gpus.push_back({{"name", gpu.name},
                      {"layers", stage.fit.offload.layers_by_gpu[gpus.size()]},
                      {"memory_bytes", whole_bytes(stage.fit.bytes_by_gpu[gpus.size()])},
                      {"memory_budget_bytes", gpu.bytes}});
    }
    stages.push_back({{"address", machine.name},
                      {"layers", {layers.begin, layers.end}},
                      {"share", shares[stages.size()]},
                      {"device", machine.capacity.description},
                      {"memory_bytes", whole_bytes(stage.fit.ram_bytes)},
                      {"memory_budget_bytes", machine.capacity.ram_bytes},
                      {"gpu_memory_bytes", whole_bytes(stage.fit.gpu_bytes())},
                      {"gpu_memory_budget_bytes", machine.capacity.gpu_bytes()},
                      {"gpus", gpus},
                      {"gpu_layers", stage.fit.offload.gpu_layers()},
                      {"cpu_moe_layers", stage.fit.offload.cpu_expert_layers},
                      {"cpu_bytes_per_second", whole_bytes(machine.capacity.cpu.bytes_per_second)},
                      {"link_ms", link_ms(layout, stages.size())}});
  }
  return {{"model", name},
          {"context_tokens", layout.plan.context},
          {"request_tokens", longest},
          {"stages", stages},
          {"clients", clients},
          {"tokens_per_second",
           {{"one_client", layout.plan.one_client}, {"many_clients", layout.plan.many_clients}}},
          {"choices", choices},
          {"notes", layout.plan.notes}};
}

std::string plan_as_table(const std::string& name, const Layout& layout, int clients, int longest) {
  const auto share = [](double bytes, std::uint64_t budget) {
    return fmt::format("{} of {}", format_bytes(whole_bytes(bytes)), format_bytes(budget));
  };
  const std::vector<double> shares = weight_shares(layout);
  Table rows = {{"Stage", "Layers", "RAM", "GPU", "Link in", "Device"}};
  for (const PlannedStage& stage : layout.plan.stages) {
    const Machine& machine = layout.machines[stage.machine];
    const std::size_t place = rows.size() - 1;
    const LayerRange layers = layout.slices[place].layers;
    const Fit& fit = stage.fit;
    std::vector<std::string> gpus(fit.bytes_by_gpu.size());
    std::ranges::transform(fit.bytes_by_gpu, machine.capacity.gpus, gpus.begin(), share, {},
                           &Gpu::bytes);
    rows.push_back(
        {machine.name,
         fmt::format("{}[{}, {})",
                     shares[place] < 1 ? fmt::format("{:.0f}% of ", 100 * shares[place]) : "",
                     layers.begin, layers.end),
         share(fit.ram_bytes, machine.capacity.ram_bytes),
         fit.gpu_bytes() == 0
             ? "-"
             : fmt::format("{} ({})", fmt::join(gpus, " and "), fit.offload.as_flags()),
         layout.plan.groups.size() == 1 && layout.plan.leads(place)
             ? "-"
             : fmt::format("{:.2f} ms", link_ms(layout, place)),
         machine.capacity.description});
  }
  std::string text = fmt::format(
      "{}, with a context of {}\n\n{}\nPredicted tokens a second: {:.1f} for one client, "
      "{:.1f} for {} together\n",
      printable(name), describe_context(longest, layout.plan.context), align_columns(rows),
      layout.plan.one_client, layout.plan.many_clients, clients);
  for (const std::string& note : layout.plan.notes) text += printable(note) + '\n';
  return text + choices_as_table(layout.plan.choices);
}

Json variants_as_json(const HubPreview& preview, const Trial& trial) {
  Json variants = Json::array();
  for (const auto& [file, bytes] : preview.variants) {
    const std::optional<Plan>& plan = trial.variants.at(variants.size());
    Json& fields = variants.emplace_back(Json{{"quantization", quantization_in(model_stem(file))},
                                              {"file", file},
                                              {"bytes", bytes},
                                              {"fits", plan.has_value()}});
    if (plan) {
      fields.update({{"stages", plan->stages.size()},
                     {"context_tokens", plan->context},
                     {"tokens_per_second", plan->one_client}});
    }
  }
  return variants;
}

std::string variants_as_table(const Json& variants, const std::string& chosen) {
  Table rows = {{"Quantization", "Size", "Fits", "Stages", "Context", "Tokens a second"}};
  for (const Json& one : variants) {
    rows.push_back({one["quantization"], format_bytes(one["bytes"]), "no", "-", "-", "-"});
    if (one["fits"] == false) continue;
    rows.back().resize(2);
    rows.back().insert(rows.back().end(),
                       {"yes", one["stages"].dump(), one["context_tokens"].dump(),
                        fmt::format("{:.1f}", one["tokens_per_second"].get<double>())});
  }
  return fmt::format(
      "Only the header of {} was read, and the others are scaled from it by their sizes.\n\n{}",
      printable(chosen), align_columns(rows));
}

}  // namespace

std::string describe_context(int request_tokens, int pool_tokens) {
  return fmt::format("{} tokens{}", request_tokens,
                     pool_tokens > request_tokens
                         ? fmt::format(" for each request, and {} for all together", pool_tokens)
                         : "");
}

void report_plan(EngineOptions options, bool is_one_of_several, bool as_json, std::ostream& out) {
  std::optional<ScratchFolder> scratch;
  std::error_code ignored;
  const std::optional<HubRequest> request = std::filesystem::exists(options.model.source, ignored)
                                                ? std::nullopt
                                                : hub_request(options.model.source, options.model);
  std::optional<HubPreview> preview;
  if (request && !is_downloaded(*request) && !is_hub_offline()) {
    preview = preview_from_hub(*request, scratch.emplace(request->cache_dir / "headers").path,
                               options.on_progress);
  }
  std::vector<double> factors;
  std::string name;
  if (request && preview && scratch) {
    name = request->repository;
    options.model = {.source = scratch->path / preview->chosen.file,
                     .cache_dir = options.model.cache_dir};
    for (const HubPreview::Variant& variant : preview->variants) {
      factors.push_back(static_cast<double>(variant.bytes) /
                        static_cast<double>(preview->chosen.bytes));
    }
  }
  const ServedModel model(std::move(options), is_one_of_several);
  if (name.empty()) name = model.local.name;
  const Trial trial = try_out_layout(model.file, model.draft.get(), model.options, factors);
  const int clients = model.options.parallel;
  const int longest = trial.layout ? longest_request(model.file, trial.layout->limits.stage) : 0;
  if (as_json && (trial.layout || preview)) {
    Json plan =
        trial.layout ? plan_as_json(name, *trial.layout, clients, longest) : Json{{"model", name}};
    if (preview) plan["quantizations"] = variants_as_json(*preview, trial);
    out << plan.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
  } else {
    if (trial.layout)
      out << plan_as_table(name, *trial.layout, clients, longest) << (preview ? "\n" : "");
    if (preview) out << variants_as_table(variants_as_json(*preview, trial), preview->chosen.file);
  }
  if (!trial.layout) throw Error(ErrorKind::kUnavailable, trial.shortfall);
}

}  // namespace baton::cli
