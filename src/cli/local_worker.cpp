#include "cli/local_worker.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <vector>

#include "base/event_count.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "cli/spawn.h"

namespace baton::cli {

LocalWorker::LocalWorker(const WorkerOptions& options) {
  const ComputeOptions& compute = options.compute;
  std::vector<std::string> command = {own_executable(),
                                      "worker",
                                      "--child",
                                      fmt::format("--threads={}", compute.threads),
                                      fmt::format("--gpu-layers={}", compute.gpu_layers),
                                      fmt::format("--n-cpu-moe={}", compute.cpu_expert_layers),
                                      fmt::format("--cache-size={}", options.cache_bytes),
                                      compute.kernels ? "--kernels=on" : "--kernels=off"};
  if (!options.cluster_key.empty())
    command.push_back("--cluster-key=" + options.cluster_key.string());
  if (!options.cache_dir.empty()) command.push_back("--cache-dir=" + options.cache_dir.string());
  if (compute.memory_bytes > 0) command.push_back(fmt::format("--memory={}", compute.memory_bytes));
  if (compute.gpu_memory_bytes > 0)
    command.push_back(fmt::format("--gpu-memory={}", compute.gpu_memory_bytes));
  for (const std::string& name : compute.devices) command.push_back("--device=" + name);
  for (const float share : compute.tensor_split)
    command.push_back(fmt::format("--tensor-split={}", share));
  for (const std::string& text : compute.tensor_overrides)
    command.push_back("--override-tensor=" + text);
  if (compute.op_offload) command.push_back(fmt::format("--op-offload={}", *compute.op_offload));
  address_ = start(command, "127.0.0.1:0");
  keeper_ =
      std::jthread([this, command](const std::stop_token& stopped) { keep(command, stopped); });
}

LocalWorker::~LocalWorker() {
  keeper_ = {};
  stop();
}

void LocalWorker::keep(const std::vector<std::string>& command, const std::stop_token& stopped) {
  using namespace std::chrono_literals;
  for (auto pause = 1s; !stopped.stop_requested(); sleep_for(pause, stopped)) {
    if (process_ > 0 && ::waitpid(process_, nullptr, WNOHANG) == 0) continue;
    process_ = 0;
    stop();
    log::warning("the local worker {} has ended, and is started again", address_);
    try {
      start(command, address_);
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
    // A worker that keeps dying must not keep the ring changing.
    pause = std::min(2 * pause, 60s);
  }
}

std::string LocalWorker::start(std::vector<std::string> command, const std::string& listen) {
  command.push_back("--listen=" + listen);
  std::string line;
  std::array<int, 2> ends{};
  int error = ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0 ? 0 : errno;
  if (error == 0) {
    for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
    socket_ = ends[0];
    error = spawn(std::move(command), ends[1], process_);
    ::close(ends[1]);
  }
  // The worker's first line is its address, or why it has none.
  for (char c = 0; error == 0 && ::read(socket_, &c, 1) == 1 && c != '\n';) line += c;
  if (line.starts_with("127.0.0.1:")) return line;
  stop();
  if (error != 0) line = std::generic_category().message(error);
  fail(ErrorKind::kUnavailable, "cannot start a local worker: {}",
       line.empty() ? "it ended at once" : line);
}

void LocalWorker::stop() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
  if (process_ <= 0) return;
  // The worker has nothing to save, and may be frozen.
  ::kill(process_, SIGKILL);
  ::waitpid(std::exchange(process_, 0), nullptr, 0);
}

}  // namespace baton::cli
