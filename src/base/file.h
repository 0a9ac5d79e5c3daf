#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace baton {

/// Bytes that any thread can read in any order.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual std::uint64_t size() const = 0;
  /// Fills all of `out`, or throws.
  virtual void read(std::uint64_t offset, std::span<char> out) const = 0;
};

/// An open file. Failures throw an `Error` that names the path and the system's reason.
class File final : public ByteSource {
 public:
  static File open(const std::filesystem::path& path);
  /// Opens a file for appending, creating it and its folder if need be.
  static File append_to(const std::filesystem::path& path);
  /// Makes a new file that only its owner can read, for appending.
  static File create_private(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File() override;

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const override;
  void read(std::uint64_t offset, std::span<char> out) const override;
  /// Changes whenever the file's bytes may have.
  std::string identity() const;
  /// The same for an open file, but not when it is only renamed, linked or given away.
  std::string contents_stamp() const;
  void append(std::span<const char> bytes) const;
  void clear() const;
  /// Waits until no other process holds the lock, and holds it until the file is closed.
  void lock() const;
  /// The same, but false at once if another holds it.
  bool try_lock() const;
  /// Flushes the file to disk and gives it its final name in one step.
  void publish(const std::filesystem::path& target) const;

 private:
  File(int descriptor, std::filesystem::path path, const char* action);
  [[noreturn]] void fail_to(const char* action) const;

  int descriptor_;
  std::filesystem::path path_;
};

/// Gives a file these bytes in one step, and makes it readable by its owner alone.
void replace_privately(const std::filesystem::path& path, std::string_view bytes);

/// All of a file.
std::string read_bytes(const std::filesystem::path& path);

}  // namespace baton
