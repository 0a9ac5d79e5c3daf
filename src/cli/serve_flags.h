#pragma once

#include "cli/flags.h"
#include "cli/settings.h"

namespace baton::cli {

/// Returns `--model`.
Flag& add_model_flags(Flags& flags, ModelOptions& model);
void add_cluster_key_flag(Flags& flags, std::filesystem::path& key);
void add_threads_flag(Flags& flags, int& threads);
void add_log_flags(Flags& flags);
void add_compute_flags(Flags& flags, ComputeOptions& compute);

/// The flags of `serve` and `plan`, which include all in this file.
void add_serve_flags(Flags& flags, ServeSettings& serve);

/// Keys, HTTPS, CORS and limits.
void add_access_flags(Flags& flags, AccessOptions& access);

/// What a request gets where it says nothing: sampling, the chat template and reasoning.
void add_reply_flags(Flags& flags, RequestDefaults& defaults, std::string& chat_template);

/// Overrides of the model's metadata, RoPE, adapters and control vectors.
void add_change_flags(Flags& flags, ServeSettings& serve);

/// llama-server's flags that Baton ignores with a line in the log, or refuses with the reason.
void add_foreign_flags(Flags& flags);

}  // namespace baton::cli
