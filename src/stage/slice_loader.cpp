#include "stage/slice_loader.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "llama/versions.h"
#include "model/overrides.h"
#include "model/slice.h"

namespace baton {
namespace {

/// Presents a `ByteSource` as a `FILE`, which is what libllama reads. It claims to be of `size`.
class SourceStream {
 public:
  SourceStream(const ByteSource& source, std::uint64_t size) : source_(source), size_(size) {
#ifdef __APPLE__
    file_.reset(funopen(
        this,
        [](void* self, char* out, int count) {
          return static_cast<int>(of(self).read(out, static_cast<std::size_t>(count)));
        },
        nullptr,
        [](void* self, fpos_t offset, int whence) -> fpos_t {
          return of(self).seek(offset, whence);
        },
        nullptr));
#else
    cookie_io_functions_t functions{};
    functions.read = [](void* self, char* out, std::size_t count) {
      return of(self).read(out, count);
    };
    functions.seek = [](void* self, off64_t* offset, int whence) {
      *offset = of(self).seek(*offset, whence);
      return *offset < 0 ? -1 : 0;
    };
    file_.reset(fopencookie(this, "r", functions));
#endif
    if (!file_) fail(ErrorKind::kInternal, "cannot open a stream over the model");
  }

  std::FILE* file() const { return file_.get(); }
  /// Why a read failed if one did, and else what llama.cpp said.
  [[noreturn]] void reject(const LlamaGuard& guard) const {
    throw Error(ErrorKind::kBadModel, problem_.empty() ? guard.reason() : problem_);
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  static SourceStream& of(void* self) { return *static_cast<SourceStream*>(self); }

  ssize_t read(char* out, std::size_t count) noexcept {
    if (position_ >= source_.size()) return 0;
    count = std::min<std::uint64_t>(count, source_.size() - position_);
    try {
      source_.read(position_, {out, count});
    } catch (const std::exception& error) {
      problem_ = error.what();
      errno = EIO;
      return -1;
    }
    position_ += count;
    return static_cast<ssize_t>(count);
  }

  std::int64_t seek(std::int64_t offset, int whence) {
    if (whence == SEEK_CUR) offset += static_cast<std::int64_t>(position_);
    if (whence == SEEK_END) offset += static_cast<std::int64_t>(size_);
    if (offset < 0) return -1;
    position_ = static_cast<std::uint64_t>(offset);
    return offset;
  }

  const ByteSource& source_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
  std::string problem_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace

SliceLoader::SliceLoader(const ByteSource& slice) : slice_(slice) {
  const LlamaGuard guard;
  const SourceStream stream(slice, slice.size());
  survive_division([&] {
    header_.reset(gguf_init_from_file_ptr(stream.file(), {.no_alloc = true, .ctx = nullptr}));
  });
  if (!header_) stream.reject(guard);
  const gguf_context* const header = header_.get();
  // Under the guard, ggml throws for a key that is missing or of another type.
  const std::string architecture =
      gguf_get_val_str(header, gguf_find_key(header, "general.architecture"));
  const std::uint32_t layers =
      gguf_get_val_u32(header, gguf_find_key(header, (architecture + ".block_count").c_str()));
  const std::int64_t count = gguf_get_n_tensors(header);
  const std::int64_t held = gguf_find_key(header, kHeldBytesKey);
  bool is_sound =
      layers <= kMaxLayers && (held < 0 || (gguf_get_arr_type(header, held) == GGUF_TYPE_UINT64 &&
                                            std::cmp_equal(gguf_get_arr_n(header, held), count)));
  layers_ = static_cast<int>(layers);
  std::uint64_t offset = full_size_ = gguf_get_data_offset(header);
  for (std::int64_t i = 0; i < count && is_sound; ++i) {
    const std::uint64_t all = gguf_get_tensor_size(header, i);
    const std::uint64_t bytes =
        held < 0 ? all : static_cast<const std::uint64_t*>(gguf_get_arr_data(header, held))[i];
    // A plain GGUF file may have another alignment.
    if (held < 0) offset = gguf_get_data_offset(header) + gguf_get_tensor_offset(header, i);
    is_sound = bytes <= std::min(all, slice.size()) && offset + bytes <= slice.size();
    held_bytes_.push_back(bytes);
    offsets_.push_back(offset);
    offset += round_up(bytes, GGUF_DEFAULT_ALIGNMENT);
    full_size_ += round_up(all, GGUF_DEFAULT_ALIGNMENT);
  }
  end_of_weights_ = offset;
  full_size_ = std::max(full_size_, slice.size());
  if (!is_sound) fail(ErrorKind::kBadModel, "the slice's header does not describe its weights");
}

llama_model_ptr SliceLoader::load(llama_model_params params, bool predicts) const {
  const LlamaGuard guard;
  const SourceStream stream(slice_, full_size_);
  load_no_weights(params, predicts);
  llama_model_ptr model;
  survive_division([&] { model.reset(llama_model_load_from_file_ptr(stream.file(), params)); });
  if (!model) stream.reject(guard);
  return model;
}

std::size_t SliceLoader::number_of(const ggml_tensor& weight) const {
  const std::int64_t number = gguf_find_tensor(header_.get(), weight.name);
  if (number < 0 || gguf_get_tensor_size(header_.get(), number) != ggml_nbytes(&weight))
    fail(ErrorKind::kBadModel, "llama.cpp wants a weight {} that is not in the file", weight.name);
  return static_cast<std::size_t>(number);
}

std::uint64_t SliceLoader::held_bytes(const ggml_tensor& weight) const {
  return held_bytes_[number_of(weight)];
}

std::uint64_t SliceLoader::offset_of(const ggml_tensor& weight) const {
  return offsets_[number_of(weight)];
}

llama_context_ptr make_context(llama_model& model, llama_context_params params) {
  const LlamaGuard guard;
  for (const YarnSetting& setting : kYarnSettings) {
    std::array<char, 32> text{};
    if (llama_model_meta_val_str(&model, setting.key, text.data(), text.size()) > 0)
      params.*setting.parameter = std::strtof(text.data(), nullptr);
  }
  llama_context_ptr context;
  survive_division([&] { context.reset(llama_init_from_model(&model, params)); });
  if (!context) {
    fail(ErrorKind::kBadModel, "cannot set up a context of {} tokens: {}", params.n_ctx,
         guard.reason());
  }
  return context;
}

}  // namespace baton
