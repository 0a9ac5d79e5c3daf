#pragma once

#include <ggml-cpp.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace baton {

/// Builds the header of a GGUF file. The tensors' bytes follow it in the order that they were
/// added, each padded to `GGUF_DEFAULT_ALIGNMENT`.
class GgufHeader {
 public:
  gguf_context* get() const { return context_.get(); }

  void set_text(const std::string& key, const std::string& value) const;
  void set_integer(const std::string& key, std::int64_t value) const;
  void set_real(const std::string& key, double value) const;
  void set_flag(const std::string& key, bool value) const;
  void set_texts(const std::string& key, const std::vector<std::string>& values) const;

  /// `shape` starts with the length of a row. Returns the tensor's offset from the header's end.
  std::uint64_t add_tensor(const std::string& name, ggml_type type,
                           std::span<const std::int64_t> shape);

  /// The padded size of all the tensors added.
  std::uint64_t data_bytes() const { return data_bytes_; }

  std::string serialize() const;

 private:
  gguf_context_ptr context_{gguf_init_empty()};
  std::uint64_t data_bytes_ = 0;
};

}  // namespace baton
