// The flags that change a model: its metadata, its rotary positions, adapters and control vectors.

#include "base/fail.h"
#include "base/machine.h"
#include "cli/serve_flags.h"
#include "model/overrides.h"

namespace baton::cli {
namespace {

void add_rope_flags(Flags& flags, RopeOptions& rope) {
  flags.add_choice<std::string>(
      "--rope-scaling", rope.scaling, {{"none", "none"}, {"linear", "linear"}, {"yarn", "yarn"}},
      "How positions are stretched: none, linear or yarn (default: the model's)");
  // As in llama-server, a value that is no use stands for the model's own.
  const auto add = [&](const char* names, std::optional<float>& value, bool takes_zero,
                       const char* help) -> Flag& {
    const auto store = [&value, takes_zero](const std::string& text) {
      if (const double number = to_number(text); number > 0 || (takes_zero && number == 0))
        value = static_cast<float>(std::min(number, 1e30));
    };
    return flags.add_with(names, ValueKind::kNumber, store, help);
  };
  add("--rope-scale", rope.scale, false, "Stretch the model's original context this many times");
  flags
      .add_with(
          "--rope-freq-scale", ValueKind::kNumber,
          [&rope](const std::string& text) {
            if (const double number = to_number(text); number > 0)
              rope.scale = static_cast<float>(1 / std::max(number, 1e-30));
          },
          "The same as --rope-scale 1/N")
      .instead_of("rope-scale");
  add("--rope-freq-base", rope.frequency_base, false, "RoPE's base frequency");
  flags.add_with(
      "--yarn-orig-ctx", ValueKind::kInteger,
      [&rope](const std::string& text) {
        if (const int tokens = to_int(text); tokens > 0) rope.original_context = tokens;
      },
      "The context that the model was first trained on");
  add("--yarn-ext-factor", rope.yarn_extrapolation, true, "YaRN's share of extrapolation");
  add("--yarn-attn-factor", rope.yarn_attention, true, "YaRN's scale for attention");
  add("--yarn-beta-fast", rope.yarn_beta_fast, true, "YaRN's bound for the fast dimensions");
  add("--yarn-beta-slow", rope.yarn_beta_slow, true, "YaRN's bound for the slow dimensions");
}

/// Adds `--NAME` and `--NAME-scaled`.
void add_file_flags(Flags& flags, const std::string& name, std::vector<ScaledFile>& files,
                    std::string help) {
  const auto add = [&files](const std::string& path, double scale) {
    check_range("the scale", scale, -1000, 1000);
    if (path.empty()) return;
    files.push_back({path.starts_with("~/")
                         ? environment_variable("HOME").value_or("~") + path.substr(1)
                         : path,
                     static_cast<float>(scale)});
  };
  flags.add_with(
      "--" + name, ValueKind::kList, [add](const std::string& path) { add(path, 1); },
      std::move(help));
  flags.add_with(
      "--" + name + "-scaled", ValueKind::kList,
      [add](const std::string& text) {
        const std::size_t colon = text.rfind(':');
        if (colon == std::string::npos)
          fail(ErrorKind::kInvalidArgument, "must be FILE:SCALE, not '{:.200}'", text);
        add(text.substr(0, colon), to_number(text.substr(colon + 1)));
      },
      "The same, each as FILE:SCALE");
}

}  // namespace

void add_change_flags(Flags& flags, ServeSettings& serve) {
  ModelChanges& changes = serve.engine.changes;
  flags.add_with(
      "--override-kv", ValueKind::kList,
      [&changes](const std::string& text) {
        parse_override(text);
        changes.overrides.push_back(text);
      },
      "Replace the model's metadata, each as KEY=TYPE:VALUE with the type int, float, bool or str");
  add_rope_flags(flags, changes.rope);
  add_file_flags(flags, "lora", changes.adapters, "LoRA adapters, as GGUF files");
  flags.add_bare("--lora-init-without-apply", serve.starts_without_adapters,
                 "Start with the scale 0 for every adapter");
  add_file_flags(flags, "control-vector", changes.control_vectors,
                 "Control vectors, as GGUF files");
  flags
      .add_with(
          "--control-vector-layer-range", ValueKind::kList,
          [&changes](const std::string& text) {
            // The first of the two values passes through the second's place.
            changes.first_controlled_layer = changes.last_controlled_layer.value_or(1);
            changes.last_controlled_layer = to_int(text);
          },
          "The first and the last layer that they apply to")
      .takes_two_words = true;
}

}  // namespace baton::cli
