#pragma once

#include <llama-cpp.h>

#include <filesystem>
#include <functional>
#include <string>

namespace baton {

/// Surrounds a call that hands llama.cpp something that it may reject. While a guard lives on
/// this thread, a failed assertion throws instead of aborting, and logged errors are kept for
/// `reason`. The first guard also starts llama.cpp.
class LlamaGuard {
 public:
  LlamaGuard();
  ~LlamaGuard();
  LlamaGuard(const LlamaGuard&) = delete;
  LlamaGuard& operator=(const LlamaGuard&) = delete;

  /// The first error that llama.cpp logged, which is the most specific.
  std::string reason() const;

  /// Where llama.cpp's libraries are to send their messages.
  static void take_message(ggml_log_level level, const char* text, void* user);

 private:
  static void start_llama();

  LlamaGuard* outer_;
  std::string first_error_;
};

/// For a model that uses no GPU, and whose weights keep their layout in the file.
llama_model_params cpu_model_params();

/// As its maker calls it.
std::string processor_name();

/// A model with its parameters and tokenizer, but no weights. Null if llama.cpp rejects the file.
/// For use under a guard.
llama_model_ptr load_without_weights(const std::filesystem::path& path);

/// Whether the model's positions have several axes, as an image's rows need.
bool has_position_axes(const llama_model& model);

/// llama.cpp divides by many of a file's numbers without looking at them. After this call, such a
/// fault under a guard ends the process with a message instead of a crash.
void exit_if_llama_divides_by_zero();

/// Once that has been called, such a fault within `call` throws `kBadModel` instead. What
/// llama.cpp had allocated is leaked, so `call` must be one call into it and nothing else.
void survive_division(const std::function<void()>& call);

/// The token's bytes. A special token has its name if `special`, and otherwise none.
std::string token_piece(const llama_vocab& vocabulary, llama_token token, bool special);

}  // namespace baton
