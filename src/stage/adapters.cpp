#include "stage/adapters.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/fail.h"
#include "base/types.h"
#include "model/slice.h"

namespace baton {
namespace {

template <typename Element>
std::span<const Element> header_array(const SliceLoader& slice, const std::string& key,
                                      gguf_type type) {
  const gguf_context* const header = slice.header();
  const std::int64_t id = gguf_find_key(header, key.c_str());
  if (id < 0 || gguf_get_arr_type(header, id) != type) return {};
  return {static_cast<const Element*>(gguf_get_arr_data(header, id)), gguf_get_arr_n(header, id)};
}

/// libllama reads an adapter only from a path, so each is put together in a file that has no name.
class AdapterFile {
 public:
  AdapterFile() { check(file_ != nullptr); }

  void append(std::span<const char> bytes) const {
    check(std::fseek(file_.get(), 0, SEEK_END) == 0 &&
          std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() &&
          std::fseek(file_.get(), 0, SEEK_SET) == 0);
  }

  std::string path() const { return fmt::format("/dev/fd/{}", fileno(file_.get())); }

 private:
  struct Close {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  static void check(bool holds) {
    if (holds) return;
    fail(ErrorKind::kUnavailable, "cannot write an adapter to a temporary file: {}",
         std::generic_category().message(errno));
  }

  std::unique_ptr<std::FILE, Close> file_{std::tmpfile()};
};

}  // namespace

Adapters::Adapters(const SliceLoader& slice, llama_model& model) {
  const LlamaGuard guard;
  std::uint64_t offset = slice.end_of_weights();
  while (true) {
    const auto header =
        header_array<char>(slice, fmt::format("{}{}", kAdapterKey, size()), GGUF_TYPE_UINT8);
    if (header.empty()) break;
    const AdapterFile file;
    file.append(header);
    const gguf_context_ptr contents(gguf_init_from_file(file.path().c_str(), {.no_alloc = true}));
    if (!contents) fail(ErrorKind::kBadModel, "an adapter is damaged: {}", guard.reason());
    const std::int64_t tensors = gguf_get_n_tensors(contents.get());
    std::string bytes;
    for (std::int64_t i = 0; i < tensors; ++i, offset += bytes.size()) {
      const std::uint64_t size =
          round_up(gguf_get_tensor_size(contents.get(), i), GGUF_DEFAULT_ALIGNMENT);
      if (size > slice.bytes().size() - std::min(offset, slice.bytes().size()))
        fail(ErrorKind::kBadModel, "the slice lacks a part of an adapter");
      bytes.resize(size);
      slice.bytes().read(offset, bytes);
      file.append(bytes);
    }
    adapters_.push_back(tensors > 0 ? llama_adapter_lora_init(&model, file.path().c_str())
                                    : nullptr);
    if (tensors > 0 && adapters_.back() == nullptr)
      fail(ErrorKind::kBadModel, "an adapter cannot be loaded: {}", guard.reason());
  }
  scales_.resize(size());
}

bool Adapters::apply(std::span<const float> scales, llama_context& context) {
  std::vector<float> wanted(size());
  for (std::size_t i = 0; i < scales.size(); ++i)
    wanted[i] = adapters_[i] != nullptr ? scales[i] : 0;
  if (wanted == scales_) return false;
  scales_ = std::move(wanted);
  llama_set_adapters_lora(&context, adapters_.data(), size(), scales_.data());
  return true;
}

void apply_control_vector(const SliceLoader& slice, llama_context& context) {
  const auto rows = header_array<float>(slice, kControlVectorKey, GGUF_TYPE_FLOAT32);
  if (rows.empty()) return;
  const int width = llama_model_n_embd(llama_get_model(&context));
  if (llama_set_adapter_cvec(&context, rows.data(), rows.size(), width, 1,
                             static_cast<int>(rows.size() / width)) != 0) {
    fail(ErrorKind::kBadModel, "the control vector cannot be applied");
  }
}

}  // namespace baton
