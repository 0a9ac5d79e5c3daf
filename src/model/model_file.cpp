#include "model/model_file.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <span>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/types.h"
#include "llama/runtime.h"
#include "model/file_sniffing.h"
#include "model/gguf_header.h"
#include "model/overrides.h"
#include "model/shards.h"

namespace baton {
namespace {

template <typename Integer>
std::vector<std::int64_t> widened(const void* data, std::size_t count) {
  const std::span values(static_cast<const Integer*>(data), count);
  return {values.begin(), values.end()};
}

std::vector<std::int64_t> integers_in(const gguf_context* metadata, const std::string& key) {
  const std::int64_t id = gguf_find_key(metadata, key.c_str());
  if (id < 0) return {};
  const bool is_array = gguf_get_kv_type(metadata, id) == GGUF_TYPE_ARRAY;
  const gguf_type type =
      is_array ? gguf_get_arr_type(metadata, id) : gguf_get_kv_type(metadata, id);
  if (type == GGUF_TYPE_STRING) return {};
  const void* data = is_array ? gguf_get_arr_data(metadata, id) : gguf_get_val_data(metadata, id);
  const std::size_t count = is_array ? gguf_get_arr_n(metadata, id) : 1;
  if (type == GGUF_TYPE_UINT16) return widened<std::uint16_t>(data, count);
  if (type == GGUF_TYPE_UINT32) return widened<std::uint32_t>(data, count);
  if (type == GGUF_TYPE_INT32) return widened<std::int32_t>(data, count);
  if (type == GGUF_TYPE_UINT64 || type == GGUF_TYPE_INT64)
    return widened<std::int64_t>(data, count);
  return {};
}

std::optional<std::string> text_in(const gguf_context* metadata, const std::string& key) {
  const std::int64_t id = gguf_find_key(metadata, key.c_str());
  if (id < 0 || gguf_get_kv_type(metadata, id) != GGUF_TYPE_STRING) return std::nullopt;
  return gguf_get_val_str(metadata, id);
}

std::optional<std::int64_t> integer(const gguf_context* metadata, const std::string& key) {
  const std::vector<std::int64_t> values = integers_in(metadata, key);
  return values.empty() ? std::nullopt : std::optional(std::ranges::max(values));
}

}  // namespace

bool is_token_table(std::string_view name) {
  return name == kEmbeddingTensor || name == kPerLayerTable ||
         name.ends_with(".ffn_gate_tid2eid.weight") || name.ends_with(".nextn.embed_tokens.weight");
}

std::optional<int> layer_of_weight(std::string_view name) {
  constexpr std::string_view kPrefix = "blk.";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  const std::string_view rest = name.substr(kPrefix.size());
  const std::size_t dot = rest.find('.');
  const auto number = parse_integer(rest.substr(0, dot));
  if (dot == std::string_view::npos || !number || *number < 0 || *number > kMaxLayers) {
    return std::nullopt;
  }
  return static_cast<int>(*number);
}

void ModelFile::Shard::reject(std::string_view problem) const {
  fail(ErrorKind::kBadModel, "cannot use the model {}: {}", file.path().string(), problem);
}

void ModelFile::Shard::check_magic() const {
  std::string start(std::min<std::uint64_t>(file.size(), 64), '\0');
  file.read(0, start);
  if (start.starts_with(GGUF_MAGIC)) return;
  if (const auto what = sniff_wrong_file(start)) reject(*what);
  if (file.path().extension() == ".safetensors") {
    reject("for safetensors, give the folder that holds this file and config.json");
  }
  reject("it is not a GGUF file");
}

ModelFile::Shard::Shard(const std::filesystem::path& path)
    : file(File::open(path)), contents(file.contents_stamp()) {
  check_magic();
  const LlamaGuard guard;
  ggml_context* context = nullptr;
  try {
    survive_division([&] {
      metadata.reset(gguf_init_from_file(file.path().c_str(), {.no_alloc = true, .ctx = &context}));
    });
  } catch (const std::exception& error) {
    reject(fmt::format("its header is damaged ({}); download it again", error.what()));
  }
  if (!metadata) {
    reject(
        fmt::format("its header is damaged or truncated ({}); download it again", guard.reason()));
  }
  infos.reset(context);

  std::uint64_t needed = 0;
  std::int64_t id = 0;
  for (ggml_tensor* info = ggml_get_first_tensor(context); info != nullptr;
       info = ggml_get_next_tensor(context, info)) {
    const std::uint64_t offset =
        gguf_get_data_offset(metadata.get()) + gguf_get_tensor_offset(metadata.get(), id++);
    tensors.push_back({info, &file, offset});
    needed = std::max(needed, offset + ggml_nbytes(info));
  }
  if (needed > file.size()) {
    reject(fmt::format("the file is truncated: it has {} of {} bytes; download it again",
                       file.size(), needed));
  }
}

std::optional<std::string> ModelFile::Shard::text(const std::string& key) const {
  return text_in(metadata.get(), key);
}

ModelFile::ModelFile(const std::filesystem::path& path, std::optional<Pooling> pooling,
                     const ModelChanges& changes)
    : overrides_(changes.overrides) {
  const gguf_context* const named = shards_.emplace_back(path).metadata.get();
  if (const std::int64_t count = integer(named, "split.count").value_or(1); count > 1) {
    open_other_shards(static_cast<int>(std::min<std::int64_t>(count, 1 << 20)));
  }
  std::set<std::string_view> names;
  for (const Shard& shard : shards_) {
    for (const StoredTensor& tensor : shard.tensors) {
      // Ollama packs a model's encoders for images and sound into the same file.
      const std::string_view name = tensor.name();
      if (name.starts_with("v.") || name.starts_with("mm.") || name.starts_with("a.")) continue;
      if (!names.insert(tensor.name()).second) {
        shard.reject(
            fmt::format("{} is in an earlier shard too; download the shards again", tensor.name()));
      }
      tensors_.push_back(tensor);
    }
  }
  apply_changes(changes, shards_.front().metadata.get());
  check_model();
  copy_parameters();
  choose_kind(pooling);
  for (const ScaledFile& adapter : changes.adapters) attach_adapter(adapter.path);
  if (!changes.control_vectors.empty()) add_control_vectors(changes);
}

void ModelFile::choose_kind(std::optional<Pooling> pooling) {
  constexpr std::array kTypes = {LLAMA_POOLING_TYPE_MEAN, LLAMA_POOLING_TYPE_CLS,
                                 LLAMA_POOLING_TYPE_LAST, LLAMA_POOLING_TYPE_RANK};
  if (architecture_ == "t5") {
    if (pooling) reject("pooling is unsupported for an encoder-decoder model");
    kind_ = ModelKind::kEncoderDecoder;
    return;
  }
  const bool classifies =
      find_tensor("cls.weight") != nullptr || find_tensor("cls.output.weight") != nullptr;
  std::int64_t type = parameter("pooling_type").value_or(LLAMA_POOLING_TYPE_NONE);
  // Stored with or without its sign.
  if (static_cast<std::int32_t>(type) == LLAMA_POOLING_TYPE_UNSPECIFIED)
    type = LLAMA_POOLING_TYPE_NONE;
  if (pooling) type = kTypes.at(raw(*pooling));
  if (type == LLAMA_POOLING_TYPE_NONE) {
    if (flag(architecture_ + ".attention.causal").value_or(true)) return;
    type = classifies ? LLAMA_POOLING_TYPE_RANK : LLAMA_POOLING_TYPE_MEAN;
  }
  if (std::ranges::count(kTypes, type) == 0) reject("its kind of pooling is unknown");
  if (type == LLAMA_POOLING_TYPE_RANK && !classifies)
    reject("it has no classifier, so it cannot rerank; use a cross-encoder");
  kind_ = type == LLAMA_POOLING_TYPE_RANK ? ModelKind::kReranking : ModelKind::kEmbedding;
  gguf_set_val_u32(parameters_.get(), (architecture_ + ".pooling_type").c_str(),
                   static_cast<std::uint32_t>(type));
}

bool ModelFile::attach_sidecar(const std::filesystem::path& path) {
  const Shard& sidecar = shards_.emplace_back(path);
  const auto is_predicting = [](const StoredTensor& tensor) {
    return tensor.name().find("nextn.") != std::string_view::npos;
  };
  const std::string architecture =
      text_in(sidecar.metadata.get(), "general.architecture").value_or("");
  if (architecture.ends_with("-assistant")) {
    const auto table = std::ranges::find(sidecar.tensors, kEmbeddingTensor, &StoredTensor::name);
    if (architecture != architecture_ + "-assistant" || table == sidecar.tensors.end() ||
        table->info->ne[1] != vocabulary_size() ||
        integer(sidecar.metadata.get(), architecture + ".embedding_length_out") != width()) {
      sidecar.reject(fmt::format("it assists another model than {}, which is a {} of width {}",
                                 this->path().string(), architecture_, width()));
    }
    assistant_ = &sidecar.file;
    return true;
  }
  if (std::ranges::none_of(sidecar.tensors, is_predicting) ||
      std::ranges::count(sidecar.tensors, 0, &StoredTensor::layer) > 0 ||
      integer(sidecar.metadata.get(), "split.count") > 1) {
    shards_.pop_back();
    return false;
  }
  const auto own = [&](std::string_view key) {
    return integer(sidecar.metadata.get(), fmt::format("{}.{}", architecture_, key)).value_or(0);
  };
  const std::int64_t layers = own("block_count");
  if (layers <= main_layers_ || layers > kMaxLayers ||
      layers - own("nextn_predict_layers") != main_layers_ ||
      own("embedding_length") != parameter("embedding_length")) {
    sidecar.reject(fmt::format(
        "its prediction layers are for another model than {}, which is a {} of {} layers",
        this->path().string(), architecture_, main_layers_));
  }
  std::erase_if(tensors_,
                [&](const StoredTensor& tensor) { return tensor.layer() >= main_layers_; });
  // A sidecar also repeats the tensors that it shares with the model.
  std::ranges::copy_if(sidecar.tensors, std::back_inserter(tensors_),
                       [&](const StoredTensor& tensor) { return tensor.layer() >= main_layers_; });
  layers_ = static_cast<int>(layers);
  add_parameters_of(sidecar);
  return true;
}

/// Only what describes the further layers is taken, so that the main layers stay as they are.
void ModelFile::add_parameters_of(const Shard& sidecar) {
  gguf_context* const ours = parameters_.get();
  const gguf_context* const theirs = sidecar.metadata.get();
  gguf_set_val_u32(ours, (architecture_ + ".nextn_predict_layers").c_str(), layers_ - main_layers_);
  for (std::int64_t id = 0; id < gguf_get_n_kv(theirs); ++id) {
    const char* const key = gguf_get_key(theirs, id);
    const std::int64_t own = gguf_find_key(ours, key);
    const auto list_of = [](const gguf_context* metadata, std::int64_t at) {
      const gguf_type type = at >= 0 && gguf_get_kv_type(metadata, at) == GGUF_TYPE_ARRAY
                                 ? gguf_get_arr_type(metadata, at)
                                 : GGUF_TYPE_COUNT;
      const bool is_word =
          type == GGUF_TYPE_UINT32 || type == GGUF_TYPE_INT32 || type == GGUF_TYPE_FLOAT32;
      if (!is_word && type != GGUF_TYPE_BOOL) return std::string_view();
      return std::string_view(static_cast<const char*>(gguf_get_arr_data(metadata, at)),
                              gguf_get_arr_n(metadata, at) * (is_word ? 4 : 1));
    };
    const std::string_view shorter = list_of(ours, own);
    if (!shorter.empty() && list_of(theirs, id).starts_with(shorter) &&
        std::cmp_equal(gguf_get_arr_n(theirs, id), layers_)) {
      gguf_set_arr_data(ours, key, gguf_get_arr_type(theirs, id), gguf_get_arr_data(theirs, id),
                        layers_);
    }
  }
}

int ModelFile::media_width() const {
  const std::int64_t fed = parameter("n_deepstack_layers").value_or(0);
  return width() * (1 + static_cast<int>(std::clamp<std::int64_t>(fed, 0, layers_)));
}

void ModelFile::copy_parameters() {
  const LlamaGuard guard;
  try {
    gguf_set_kv(parameters_.get(), metadata());
  } catch (const Error& error) {
    reject(fmt::format("its header is damaged ({}); download it again", error.what()));
  }
  for (std::int64_t id = 0; id < gguf_get_n_kv(metadata()); ++id) {
    const char* const key = gguf_get_key(metadata(), id);
    const std::string_view name = key;
    if (name.starts_with("tokenizer.") || name.starts_with("split.") ||
        name == GGUF_KEY_GENERAL_ALIGNMENT) {
      gguf_remove_key(parameters_.get(), key);
    }
  }
}

void ModelFile::open_other_shards(int count) {
  const std::optional<ShardName> name = ShardName::parse(path().string());
  if (!name || name->count != count) {
    reject(fmt::format("it is one of {} shards, which must keep names such as {}", count,
                       ShardName{"model", count}.name_of(0)));
  }
  for (int number = 0; number < count; ++number) {
    const std::string shard = name->name_of(number);
    if (!std::filesystem::exists(shard)) {
      reject(fmt::format("its shard {} is missing; download it to that place", shard));
    }
  }
  shards_.clear();
  for (int number = 0; number < count; ++number) {
    const Shard& shard = shards_.emplace_back(name->name_of(number));
    const auto is_as_in_first = [&](const char* key) {
      return integer(shard.metadata.get(), key) == integer(metadata(), key);
    };
    if (integer(shard.metadata.get(), "split.no") != number || !is_as_in_first("split.count") ||
        !is_as_in_first("split.tensors.count")) {
      shard.reject(fmt::format("it is not shard {} of this model; download it again", number + 1));
    }
  }
}

void ModelFile::check_unchanged() const {
  for (const Shard& shard : shards_) {
    if (shard.file.contents_stamp() != shard.contents)
      shard.reject("the file has changed since it was loaded; load the model again");
  }
}

std::string ModelFile::identity() const {
  const GgufHeader header;
  gguf_set_kv(header.get(), parameters());
  std::string text = header.serialize();
  for (const Shard& shard : shards_) text += shard.file.identity() + '\n';
  return sha256(text);
}

void ModelFile::reject(std::string_view problem) const { shards_.front().reject(problem); }

std::uint64_t ModelFile::weight_bytes() const {
  std::uint64_t bytes = 0;
  for (const StoredTensor& tensor : tensors_) bytes += tensor.bytes();
  return bytes;
}

void ModelFile::check_model() {
  architecture_ = text("general.architecture").value_or("");
  if (architecture_.empty()) reject("it names no architecture");
  if (architecture_ == "clip") {
    reject(
        "it is a projector for images or audio; give it to --mmproj, with the model that it came "
        "with");
  }
  if (text("general.type") == "adapter")
    reject("it is an adapter; give it to --lora, with the model that it was made for");
  const StoredTensor* const table = find_tensor(kEmbeddingTensor);
  if (table == nullptr || ggml_nelements(table->info) == 0) {
    reject(fmt::format("it has no token embeddings, so it is not a language model (it is '{}')",
                       architecture_));
  }
  constexpr int kMost = std::numeric_limits<int>::max();
  layers_ = required_parameter("block_count", kMaxLayers);
  const std::int64_t predicting = parameter("nextn_predict_layers").value_or(0);
  if (predicting < 0 || predicting >= layers_) reject("it has no layers but prediction layers");
  main_layers_ = layers_ - static_cast<int>(predicting);
  trained_context_ = required_parameter("context_length", kMost);
  required_parameter("embedding_length", kMost);
  // libllama divides by the number of KV heads.
  if (parameter("attention.head_count").value_or(0) > 0 &&
      parameter("attention.head_count_kv") == 0) {
    reject("it has attention heads but no key and value heads");
  }
}

int ModelFile::required_parameter(std::string_view key, std::int64_t most) const {
  const std::int64_t value = parameter(key).value_or(0);
  if (value < 1 || value > most) {
    reject(fmt::format("{}.{} is missing or not between 1 and {}", architecture_, key, most));
  }
  return static_cast<int>(value);
}

const StoredTensor* ModelFile::find_tensor(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &StoredTensor::name);
  return found == tensors_.end() ? nullptr : &*found;
}

std::optional<std::string> ModelFile::text(const std::string& key) const {
  return text_in(metadata(), key);
}

std::optional<double> ModelFile::number(const std::string& key) const {
  const std::int64_t id = gguf_find_key(metadata(), key.c_str());
  const gguf_type type = id < 0 ? GGUF_TYPE_COUNT : gguf_get_kv_type(metadata(), id);
  if (type == GGUF_TYPE_FLOAT32) return gguf_get_val_f32(metadata(), id);
  if (type == GGUF_TYPE_FLOAT64) return gguf_get_val_f64(metadata(), id);
  return integer(metadata(), key);
}

std::optional<bool> ModelFile::flag(const std::string& key) const {
  const std::int64_t id = gguf_find_key(metadata(), key.c_str());
  if (id < 0 || gguf_get_kv_type(metadata(), id) != GGUF_TYPE_BOOL) return std::nullopt;
  return gguf_get_val_bool(metadata(), id);
}

std::vector<std::int64_t> ModelFile::integers(const std::string& key) const {
  return integers_in(metadata(), key);
}

std::optional<std::int64_t> ModelFile::parameter(std::string_view key) const {
  return integer(metadata(), fmt::format("{}.{}", architecture_, key));
}

}  // namespace baton
