#include "stage/projector.h"

#include <llama-cpp.h>
#include <mtmd-helper.h>
#include <mtmd.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/fail.h"
#include "base/sha256.h"
#include "kernels/kernels.h"
#include "llama/runtime.h"
#include "llama/versions.h"
#include "stage/device.h"
#include "stage/image_check.h"
#include "stage/offload.h"

namespace baton {
namespace {

/// Together they hold all of the digest, so no other image has the same.
std::vector<Token> stand_ins(std::string_view image_digest, int tile, std::size_t rows) {
  constexpr std::size_t kDigits = 8;
  const std::string digest = sha256(fmt::format("{} {}", image_digest, tile));
  std::vector<Token> tokens(rows);
  for (std::size_t i = 0; i < rows; ++i) {
    const auto bits = std::stoull(digest.substr(i * kDigits % digest.size(), kDigits), nullptr, 16);
    tokens[i] = -1 - static_cast<Token>(bits >> 1);
  }
  return tokens;
}

bool is_text(const mtmd_input_chunk* chunk) {
  return mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT;
}

bool has_tile_after(const mtmd_input_chunks& chunks, int number) {
  for (std::size_t i = number + 1; i < mtmd_input_chunks_size(&chunks); ++i) {
    if (!is_text(mtmd_input_chunks_get(&chunks, i))) return true;
  }
  return false;
}

}  // namespace

class Projector::Impl {
 public:
  Impl(const ModelFile& model, const ImageOptions& options, const ComputeOptions& compute)
      : width_(static_cast<std::size_t>(model.media_width())) {
    const LlamaGuard guard;
    mtmd_helper_log_set(&LlamaGuard::take_message, nullptr);
    // libmtmd asks it for its tokenizer and its widths.
    text_model_ = load_without_weights(model.path());
    if (!text_model_) model.reject(guard.reason());

    mtmd_context_params params = mtmd_context_params_default();
    params.use_gpu = options.uses_gpu && choose_projector_gpu(compute);
    params.print_timings = false;
    params.n_threads = thread_count(compute);
    params.warmup = false;
    if (options.least_tokens > 0) params.image_min_tokens = options.least_tokens;
    if (options.most_tokens > 0) params.image_max_tokens = options.most_tokens;
    if (compute.kernels) {
      params.cb_eval = &Impl::on_node;
      params.cb_eval_user_data = &kernels_;
    }
    try {
      survive_division([&] {
        context_.reset(mtmd_init_from_file(options.projector.c_str(), text_model_.get(), params));
      });
      check_context(guard);
    } catch (const Error& error) {
      fail(ErrorKind::kBadModel, "cannot use the projector {}: {}", options.projector,
           error.what());
    }
  }

  ImageReading read(const std::shared_ptr<const std::string>& file, const Projector& owner) {
    check_image(*file);
    // One image at a time, since its pixels may take half a gigabyte.
    const std::scoped_lock lock(reading_mutex_);
    const mtmd::input_chunks_ptr chunks = divide(*file);
    const std::string digest = sha256(*file);
    ImageReading reading;
    for (int i = 0; std::cmp_less(i, mtmd_input_chunks_size(chunks.get())); ++i) {
      const mtmd_input_chunk* const chunk = mtmd_input_chunks_get(chunks.get(), i);
      std::size_t count = mtmd_input_chunk_get_n_tokens(chunk);
      if (is_text(chunk)) {
        const Token* const tokens = mtmd_input_chunk_get_tokens_text(chunk, &count);
        reading.tokens.insert(reading.tokens.end(), tokens, tokens + count);
        continue;
      }
      if (count == 0) fail(ErrorKind::kInvalidArgument, "an image is too small for this model");
      const auto& tile = reading.tiles.emplace_back(std::make_shared<ImageTile>(
          ImageTile{&owner, file, i, stand_ins(digest, i, count), span_of(chunk)}));
      reading.tokens.insert(reading.tokens.end(), tile->tokens.begin(), tile->tokens.end());
    }
    return reading;
  }

  std::vector<float> encode(const ImageTile& tile) {
    if (divided_file_ != tile.file) {
      divided_ = divide(*tile.file);
      divided_file_ = tile.file;
    }
    const LlamaGuard guard;
    if (mtmd_encode_chunk(context_.get(), mtmd_input_chunks_get(divided_.get(), tile.number)) != 0)
      fail(ErrorKind::kInternal, "an image could not be encoded: {}", guard.reason());
    if (!has_tile_after(*divided_, tile.number)) {
      divided_file_.reset();
      divided_.reset();
    }
    const float* const rows = mtmd_get_output_embd(context_.get());
    return {rows, rows + (tile.tokens.size() * width_)};
  }

 private:
  /// No weight is packed, so adopting cannot fail but for memory.
  static bool on_node(ggml_tensor* node, bool asking, void* kernels) {
    if (asking) static_cast<kernels::Kernels*>(kernels)->adopt(*node);
    return !asking;
  }

  void check_context(const LlamaGuard& guard) const {
    if (!context_) throw Error(ErrorKind::kBadModel, guard.reason());
    if (!mtmd_support_vision(context_.get())) fail(ErrorKind::kBadModel, "it is not for images");
    if (has_position_axes(*text_model_) != mtmd_decode_use_mrope(context_.get()) ||
        std::cmp_not_equal(llama_model_n_embd_inp(text_model_.get()), width_)) {
      fail(ErrorKind::kBadModel, "the way in which it places an image's rows is unsupported");
    }
  }

  /// For any thread, once the file has passed `check_image`.
  mtmd::input_chunks_ptr divide(const std::string& file) const {
    const LlamaGuard guard;
    const mtmd::bitmap_ptr pixels = decode_image(*context_, file);
    if (!pixels) fail(ErrorKind::kInvalidArgument, "an image is damaged or cut short");
    mtmd::input_chunks_ptr chunks(mtmd_input_chunks_init());
    const mtmd_input_text marker = image_prompt();
    const mtmd_bitmap* bitmap = pixels.get();
    try {
      std::int32_t status = 0;
      survive_division(
          [&] { status = mtmd_tokenize(context_.get(), chunks.get(), &marker, &bitmap, 1); });
      if (status != 0) throw Error(ErrorKind::kInvalidArgument, guard.reason());
    } catch (const std::exception& error) {
      fail(ErrorKind::kInvalidArgument, "the model cannot take an image of {} x {} pixels: {}",
           mtmd_bitmap_get_nx(bitmap), mtmd_bitmap_get_ny(bitmap), error.what());
    }
    return chunks;
  }

  MediaSpan span_of(const mtmd_input_chunk* chunk) const {
    MediaSpan span{.rows = static_cast<int>(mtmd_input_chunk_get_n_tokens(chunk)),
                   .is_causal = !mtmd_decode_use_non_causal(context_.get(), chunk)};
    if (!mtmd_decode_use_mrope(context_.get())) return span;
    const mtmd_decoder_pos last = mtmd_image_tokens_get_decoder_pos(
        mtmd_input_chunk_get_tokens_image(chunk), 0, span.rows - 1);
    span.columns = static_cast<int>(last.x) + 1;
    return span;
  }

  std::size_t width_;
  kernels::Kernels kernels_{{}};
  llama_model_ptr text_model_;
  mtmd::context_ptr context_;
  /// `encode` does without it, or uploads would hold up the steps on its thread.
  std::mutex reading_mutex_;
  /// The image that was last encoded from, while it has further tiles.
  std::shared_ptr<const std::string> divided_file_;
  mtmd::input_chunks_ptr divided_;
};

Projector::Projector(const ModelFile& model, const ImageOptions& options,
                     const ComputeOptions& compute)
    : impl_(std::make_unique<Impl>(model, options, compute)) {}

Projector::~Projector() = default;

ImageReading Projector::read(std::string file) const {
  return impl_->read(std::make_shared<const std::string>(std::move(file)), *this);
}

std::vector<float> Projector::encode(const ImageTile& tile) { return impl_->encode(tile); }

}  // namespace baton
