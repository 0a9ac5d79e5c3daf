#include "llama/runtime.h"

#include <unistd.h>

#include <array>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "llama/versions.h"

namespace baton {
namespace {

thread_local LlamaGuard* current_guard = nullptr;
/// Where a division by zero leads, within `survive_division`.
thread_local sigjmp_buf way_out;
thread_local bool has_way_out = false;

/// Drops the function name or source path that llama.cpp puts before a message.
std::string_view without_origin(std::string_view message) {
  const std::size_t colon = message.find(": ");
  const bool has_origin = colon != std::string_view::npos && message.find(' ') > colon;
  return has_origin ? message.substr(colon + 2) : message;
}

}  // namespace

void LlamaGuard::take_message(ggml_log_level level, const char* text, void* /*user*/) {
  const std::string_view line = trim(text);
  if (line.empty() || line == ".") return;
  const bool is_error = level == GGML_LOG_LEVEL_ERROR;
  if (is_error && current_guard != nullptr && current_guard->first_error_.empty()) {
    current_guard->first_error_ = without_origin(line);
  }
  log::write(is_error && current_guard == nullptr ? log::Level::kError : log::Level::kDebug, line);
}

void LlamaGuard::start_llama() {
  llama_log_set(&LlamaGuard::take_message, nullptr);
  ggml_set_abort_callback([](const char* message) {
    if (current_guard != nullptr) {
      // CUDA logs why it aborts, and then aborts with no reason.
      const bool is_full = contains(current_guard->first_error_, "out of memory");
      fail(ErrorKind::kBadModel, "a check in llama.cpp failed: {}{}", without_origin(message),
           is_full ? ", since the device is out of memory" : "");
    }
    log::error("llama.cpp is aborting: {}", message);
  });
  init_llama();
}

llama_model_params cpu_model_params() {
  static std::array<ggml_backend_dev_t, 1> no_devices{};
  llama_model_params params = llama_model_default_params();
  params.devices = no_devices.data();
  params.use_extra_bufts = false;
  return params;
}

std::string processor_name() {
  const LlamaGuard guard;
  return ggml_backend_dev_description(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
}

llama_model_ptr load_without_weights(const std::filesystem::path& path) {
  llama_model_params params = cpu_model_params();
  load_no_weights(params, false);
  llama_model_ptr model;
  survive_division([&] { model.reset(llama_model_load_from_file(path.c_str(), params)); });
  return model;
}

bool has_position_axes(const llama_model& model) {
  const llama_rope_type rope = llama_model_rope_type(&model);
  return rope == LLAMA_ROPE_TYPE_MROPE || rope == LLAMA_ROPE_TYPE_IMROPE;
}

void exit_if_llama_divides_by_zero() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (has_way_out) siglongjmp(way_out, 1);
    if (current_guard == nullptr) {
      // The fault repeats, with its usual effect.
      static_cast<void>(std::signal(signal, SIG_DFL));
      return;
    }
    constexpr std::string_view kMessage =
        "error: cannot use the model: a number in its header made llama.cpp divide by zero, so the "
        "file is damaged; download it again\n";
    [[maybe_unused]] const ssize_t written =
        ::write(STDERR_FILENO, kMessage.data(), kMessage.size());
    std::_Exit(EXIT_FAILURE);
  };
  ::sigaction(SIGFPE, &action, nullptr);
}

void survive_division(const std::function<void()>& call) {
  if (sigsetjmp(way_out, 1) != 0) {
    has_way_out = false;
    fail(ErrorKind::kBadModel,
         "a number in its header made llama.cpp divide by zero, so it is damaged");
  }
  has_way_out = true;
  try {
    call();
  } catch (...) {
    has_way_out = false;
    throw;
  }
  has_way_out = false;
}

LlamaGuard::LlamaGuard() : outer_(current_guard) {
  static std::once_flag started;
  std::call_once(started, start_llama);
  current_guard = this;
}

LlamaGuard::~LlamaGuard() { current_guard = outer_; }

std::string LlamaGuard::reason() const {
  if (first_error_.find("unknown model architecture") != std::string::npos) {
    return fmt::format(
        "{}; it is newer than llama.cpp {}, so build Baton on a later one (see BATON_LLAMA_BUILD) "
        "or take another model",
        first_error_, llama_build());
  }
  return first_error_.empty() ? "llama.cpp gave no reason" : first_error_;
}

std::string token_piece(const llama_vocab& vocabulary, llama_token token, bool special) {
  std::string bytes(15, '\0');
  const auto attempt = [&] {
    return llama_token_to_piece(&vocabulary, token, bytes.data(),
                                static_cast<std::int32_t>(bytes.size()), 0, special);
  };
  const std::int32_t length = attempt();
  bytes.resize(static_cast<std::size_t>(std::abs(length)));
  if (length < 0) attempt();
  return bytes;
}

}  // namespace baton
