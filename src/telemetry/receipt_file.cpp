#include "telemetry/receipt_file.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/fail.h"

namespace baton {
namespace {

/// Raise it if a member changes its meaning or goes. New members may come without that.
constexpr int kReceiptVersion = 1;

std::int64_t microseconds(std::chrono::nanoseconds time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

std::string line_of(const Record& record, const std::string& model) {
  using Json = nlohmann::ordered_json;
  const Receipt& receipt = record.receipt;
  std::vector<std::int64_t> times(receipt.token_times.size());
  std::ranges::transform(receipt.token_times, times.begin(), microseconds);
  const auto started = std::chrono::floor<std::chrono::microseconds>(receipt.started_at);
  Json line = {{"version", kReceiptVersion},
               {"model", model},
               {"number", receipt.number},
               {"request_id", receipt.ids.request},
               {"session_id", receipt.ids.session},
               {"agent_session_id", receipt.ids.agent_session},
               {"outcome", name_of(receipt.outcome)},
               {"started_at", fmt::format("{:%FT%TZ}", started)},
               {"prompt_token_ids", receipt.prompt_tokens},
               {"prompt_digest", receipt.prompt_digest},
               {"generated_token_ids", receipt.generated_tokens},
               {"final_position", receipt.final_position},
               {"cache_hit", name_of(receipt.cache_hit)},
               {"cached_tokens", receipt.cached_tokens},
               {"drafted_tokens", receipt.drafted_tokens},
               {"accepted_tokens", receipt.accepted_tokens},
               {"elapsed_us", microseconds(receipt.elapsed)},
               {"queue_us", microseconds(receipt.queue_time)},
               {"model_us", microseconds(receipt.model_time)},
               {"first_token_us", times.empty() ? Json() : Json(times.front())},
               {"token_us", times}};
  if (record.error)
    line["error"] = {{"kind", name_of(record.error->kind())}, {"message", record.error->what()}};
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

ReceiptFile::ReceiptFile(std::filesystem::path path, std::string model)
    : path_(std::move(path)), model_(std::move(model)) {
  open();
}

ReceiptFile::~ReceiptFile() { ::close(descriptor_); }

void ReceiptFile::fail_to_write() const {
  fail(ErrorKind::kUnavailable, "cannot write receipts to {}: {}", path_.string(),
       std::generic_category().message(errno));
}

/// Opens the file, unless that is open already and has not been rotated away.
void ReceiptFile::open() {
  struct stat named{};
  struct stat held{};
  if (::stat(path_.c_str(), &named) == 0 && ::fstat(descriptor_, &held) == 0 &&
      named.st_ino == held.st_ino && named.st_dev == held.st_dev) {
    return;
  }
  // Token ids are as private as the text. Read access also keeps a pipe open while it has no
  // reader.
  const int opened = ::open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC,
                            S_IRUSR | S_IWUSR);
  if (opened < 0) fail_to_write();
  if (descriptor_ >= 0) ::close(descriptor_);
  descriptor_ = opened;
  char last = '\n';
  is_within_line_ = ::fstat(descriptor_, &held) == 0 && held.st_size > 0 &&
                    ::pread(descriptor_, &last, 1, held.st_size - 1) == 1 && last != '\n';
}

void ReceiptFile::write(const Record& record) {
  constexpr int kPatienceMs = 1000;
  open();
  const std::string line = (is_within_line_ ? "\n" : "") + line_of(record, model_);
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
    if (written > 0) {
      is_within_line_ = rest[written - 1] != '\n';
      rest.remove_prefix(written);
      continue;
    }
    pollfd pipe{descriptor_, POLLOUT, 0};
    if (errno != EINTR && (errno != EAGAIN || ::poll(&pipe, 1, kPatienceMs) <= 0)) fail_to_write();
  }
}

}  // namespace baton
