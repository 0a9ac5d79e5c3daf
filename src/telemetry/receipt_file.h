#pragma once

#include <filesystem>
#include <string>

#include "telemetry/record.h"

namespace baton {

/// Appends receipts to a file or a pipe, as JSON Lines. For one thread at a time.
class ReceiptFile {
 public:
  /// Throws `kUnavailable` if it cannot be written.
  ReceiptFile(std::filesystem::path path, std::string model);
  ~ReceiptFile();
  ReceiptFile(const ReceiptFile&) = delete;
  ReceiptFile& operator=(const ReceiptFile&) = delete;

  /// Throws if it fails. What it wrote of the line then never spoils the next.
  void write(const Record& record);

 private:
  void open();
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::string model_;
  int descriptor_ = -1;
  bool is_within_line_ = false;
};

}  // namespace baton
