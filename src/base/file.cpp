#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/fail.h"

namespace baton {
namespace {

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    fail(ErrorKind::kUnavailable, "cannot create the folder {}: {}", folder.string(),
         error.message());
  }
}

}  // namespace

File File::open(const std::filesystem::path& path) {
  return {::open(path.c_str(), O_RDONLY | O_CLOEXEC), path, "open"};
}

File File::append_to(const std::filesystem::path& path) {
  make_folder(path.parent_path());
  return {::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0644), path, "create"};
}

File File::create_private(const std::filesystem::path& path) {
  return {::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path, "create"};
}

File::File(int descriptor, std::filesystem::path path, const char* action)
    : descriptor_(descriptor), path_(std::move(path)) {
  if (descriptor_ < 0) fail_to(action);
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail_to(const char* action) const {
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorKind::kUnavailable, "cannot {} {}: {}", action, path_.string(), reason);
}

std::uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to("examine");
  return static_cast<std::uint64_t>(status.st_size);
}

std::string File::identity() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to("examine");
#ifdef __APPLE__
  const timespec changed = status.st_ctimespec;
#else
  const timespec changed = status.st_ctim;
#endif
  // Unlike the time of modification, that of the last change cannot be set back.
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, changed.tv_sec, changed.tv_nsec);
}

std::string File::contents_stamp() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to("examine");
#ifdef __APPLE__
  const timespec written = status.st_mtimespec;
#else
  const timespec written = status.st_mtim;
#endif
  return fmt::format("{} {}.{}", status.st_size, written.tv_sec, written.tv_nsec);
}

void File::read(std::uint64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read");
    if (count == 0) fail(ErrorKind::kUnavailable, "{} ends too early", path_.string());
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void File::append(std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write to");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void File::clear() const {
  if (::ftruncate(descriptor_, 0) != 0) fail_to("empty");
}

void File::lock() const {
  while (::flock(descriptor_, LOCK_EX) != 0) {
    if (errno != EINTR) fail_to("lock");
  }
}

bool File::try_lock() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }

void File::publish(const std::filesystem::path& target) const {
  if (::fsync(descriptor_) != 0) fail_to("write to");
  if (std::rename(path_.c_str(), target.c_str()) != 0) fail_to("rename");
}

void replace_privately(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::path unfinished = path.string() + ".new";
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::filesystem::remove(unfinished, ignored);
  const File file = File::create_private(unfinished);
  file.append(bytes);
  file.publish(path);
}

std::string read_bytes(const std::filesystem::path& path) {
  const File file = File::open(path);
  std::string text(file.size(), '\0');
  file.read(0, text);
  return text;
}

}  // namespace baton
