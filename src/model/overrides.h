#pragma once

#include <ggml-cpp.h>
#include <llama.h>

#include <array>
#include <string>
#include <string_view>

#include "baton/options.h"

namespace baton {

/// Reads `KEY=TYPE:VALUE`. Throws `kInvalidArgument`.
llama_model_kv_override parse_override(std::string_view text);

/// Writes the overrides and the RoPE options into a model's metadata. Every stage's header is made
/// from that, so they all agree.
void apply_changes(const ModelChanges& changes, gguf_context* metadata);

/// A setting of YaRN that libllama takes only from a context's parameters. The metadata has it as
/// text, under a key of Baton's own.
struct YarnSetting {
  const char* key;
  std::optional<float> RopeOptions::* option;
  float llama_context_params::* parameter;
};

inline constexpr auto kYarnSettings = std::to_array<YarnSetting>({
    {"baton.yarn.ext_factor", &RopeOptions::yarn_extrapolation,
     &llama_context_params::yarn_ext_factor},
    {"baton.yarn.attn_factor", &RopeOptions::yarn_attention,
     &llama_context_params::yarn_attn_factor},
    {"baton.yarn.beta_fast", &RopeOptions::yarn_beta_fast, &llama_context_params::yarn_beta_fast},
    {"baton.yarn.beta_slow", &RopeOptions::yarn_beta_slow, &llama_context_params::yarn_beta_slow},
});

}  // namespace baton
