#include "stage/slice_loader.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "base/fail.h"
#include "model/llama_runtime.h"

namespace baton {
namespace {

/// Presents a `ByteSource` as a `FILE`, which is what libllama reads.
class SourceStream {
 public:
  explicit SourceStream(const ByteSource& source) : source_(source), size_(source.size()) {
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
    if (!file_ || std::setvbuf(file(), buffer_.data(), _IOFBF, buffer_.size()) != 0) {
      fail(ErrorKind::kInternal, "cannot open a stream over the model");
    }
  }

  std::FILE* file() const { return file_.get(); }
  /// Why a read failed, if one did.
  const std::string& problem() const { return problem_; }

 private:
  struct Close {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  static SourceStream& of(void* self) { return *static_cast<SourceStream*>(self); }

  ssize_t read(char* out, std::size_t count) noexcept {
    if (position_ >= size_) return 0;
    count = std::min<std::uint64_t>(count, size_ - position_);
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
  std::vector<char> buffer_ = std::vector<char>(std::size_t{256} * 1024);
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace

llama_model_ptr load_model(const ByteSource& source, llama_model_params params) {
  const LlamaGuard guard;
  const SourceStream stream(source);
  params.use_mmap = false;
  params.use_direct_io = false;
  llama_model_ptr model;
  survive_division([&] { model.reset(llama_model_load_from_file_ptr(stream.file(), params)); });
  if (!model) {
    throw Error(ErrorKind::kBadModel, stream.problem().empty() ? guard.reason() : stream.problem());
  }
  return model;
}

llama_context_ptr make_context(llama_model& model, const llama_context_params& params) {
  const LlamaGuard guard;
  llama_context_ptr context;
  survive_division([&] { context.reset(llama_init_from_model(&model, params)); });
  if (!context) {
    fail(ErrorKind::kBadModel, "cannot set up a context of {} tokens: {}", params.n_ctx,
         guard.reason());
  }
  return context;
}

}  // namespace baton
