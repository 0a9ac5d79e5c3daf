#include "model/gguf_header.h"

#include <utility>

#include "base/types.h"

namespace baton {

void GgufHeader::set_text(const std::string& key, const std::string& value) const {
  gguf_set_val_str(get(), key.c_str(), value.c_str());
}

void GgufHeader::set_integer(const std::string& key, std::int64_t value) const {
  gguf_set_val_u32(get(), key.c_str(), static_cast<std::uint32_t>(value));
}

void GgufHeader::set_real(const std::string& key, double value) const {
  gguf_set_val_f32(get(), key.c_str(), static_cast<float>(value));
}

void GgufHeader::set_flag(const std::string& key, bool value) const {
  gguf_set_val_bool(get(), key.c_str(), value);
}

void GgufHeader::set_texts(const std::string& key, const std::vector<std::string>& values) const {
  std::vector<const char*> pointers;
  pointers.reserve(values.size());
  for (const std::string& value : values) pointers.push_back(value.c_str());
  gguf_set_arr_str(get(), key.c_str(), pointers.data(), pointers.size());
}

std::uint64_t GgufHeader::add_tensor(const std::string& name, ggml_type type,
                                     std::span<const std::int64_t> shape) {
  const ggml_context_ptr scratch(
      ggml_init({.mem_size = ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
  ggml_tensor* const tensor =
      ggml_new_tensor(scratch.get(), type, static_cast<int>(shape.size()), shape.data());
  ggml_set_name(tensor, name.c_str());
  gguf_add_tensor(get(), tensor);
  return std::exchange(data_bytes_,
                       data_bytes_ + round_up(ggml_nbytes(tensor), GGUF_DEFAULT_ALIGNMENT));
}

std::string GgufHeader::serialize() const {
  std::string bytes(gguf_get_meta_size(get()), '\0');
  gguf_get_meta_data(get(), bytes.data());
  return bytes;
}

}  // namespace baton
