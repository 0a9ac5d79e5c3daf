#include "model/import/import.h"

#include <llama-cpp.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "base/types.h"
#include "llama/runtime.h"
#include "model/import/families.h"
#include "model/import/safetensors.h"
#include "model/import/tokenizer.h"
#include "model/model_file.h"

namespace baton {
namespace {

/// A tensor of the GGUF file, and where its values come from.
struct Planned {
  std::string name;
  const SourceTensor* source = nullptr;
  Change change = Change::kNone;
  ggml_type type = GGML_TYPE_F32;
  /// A vector is a column here, so that its entries are reordered as a matrix's rows are.
  std::int64_t rows = 0;
  std::int64_t columns = 1;
  /// Of the source's rows.
  std::int64_t first_row = 0;
  /// The name of the tensor that takes the rest of them, if one does.
  std::string second_name;
};

const TensorRule* find_rule(const Family& family, std::string_view module) {
  for (const std::span<const TensorRule> rules : family.rules) {
    const auto rule = std::ranges::find(rules, module, &TensorRule::source);
    if (rule != rules.end()) return &*rule;
  }
  return nullptr;
}

/// The tensor's GGUF name and change, or nothing for one that is to be left out.
std::optional<Planned> apply_rules(const Family& family, const std::string& source_name) {
  std::string_view name = source_name;
  // Which of these wrap the model depends on the class and the release that saved it.
  for (const std::string_view wrapper :
       {"transformer.", "bert.", "model.", "language_model.", "model."}) {
    if (name.starts_with(wrapper)) name.remove_prefix(wrapper.size());
  }
  // Parts for images, and the heads that BERT was first trained with.
  for (const std::string_view unused : {"vision_tower.", "multi_modal_projector.", "cls."}) {
    if (name.starts_with(unused)) return std::nullopt;
  }
  const std::size_t last_dot = std::min(name.rfind('.'), name.size());
  std::string module(name.substr(0, last_dot));
  std::string layer;
  if (const std::size_t first = module.find_first_of("0123456789");
      first != std::string::npos && first > 0 && module[first - 1] == '.') {
    layer = module.substr(first, module.find('.', first) - first);
    module.replace(first, layer.size(), "#");
  }
  const TensorRule* const rule = find_rule(family, module);
  if (rule == nullptr || layer.size() > 4 || name.size() - last_dot > 16) {
    fail(ErrorKind::kBadModel, "the tensor {} has no place in a {} model", source_name,
         family.model_type);
  }
  if (rule->target.empty()) return std::nullopt;
  // The first BERT models have TensorFlow's names for a norm's two vectors.
  std::string_view part = name.substr(last_dot);
  if (part == ".gamma" || part == ".beta") part = part == ".gamma" ? ".weight" : ".bias";
  const auto named = [&](std::string_view pattern) {
    std::string target = std::string(pattern) + std::string(part);
    if (const std::size_t mark = target.find('#'); mark != std::string::npos)
      target.replace(mark, 1, layer);
    return target;
  };
  return Planned{.name = named(rule->target),
                 .change = rule->change,
                 .second_name = named(rule->second_target)};
}

/// Tables that are added rather than multiplied, so that rounding errors would not average out, and
/// a classifier, which is tiny.
bool stays_exact(std::string_view name) {
  return name == "position_embd.weight" || name == kSegmentTensor ||
         name.ends_with("attn_rel_b.weight") || name.starts_with("cls.");
}

std::vector<Planned> plan_tensors(const Family& family, const Description& description,
                                  const Safetensors& sources, ggml_type type) {
  std::vector<Planned> plan;
  for (const auto& [source_name, source] : sources.tensors()) {
    std::optional<Planned> tensor = apply_rules(family, source_name);
    if (!tensor || (description.tied_embeddings && tensor->name == "output.weight")) continue;
    if (!description.classifies && tensor->name.starts_with("cls.")) continue;
    const std::vector<std::int64_t>& shape = source.shape;
    if (shape.empty() || shape.size() > 2 || std::ranges::min(shape) < 1 ||
        (tensor->change == Change::kRotaryPairs && shape[0] % description.head_size != 0) ||
        (tensor->change == Change::kHalves && shape[0] % 2 != 0)) {
      fail(ErrorKind::kBadModel, "the shape of {} does not fit config.json", source_name);
    }
    source.check_type();
    tensor->source = &source;
    tensor->rows = shape[0];
    if (shape.size() == 2) {
      tensor->columns = shape[1];
      if (tensor->change == Change::kTranspose) std::swap(tensor->rows, tensor->columns);
      tensor->type = tensor->columns % ggml_blck_size(type) == 0 ? type : GGML_TYPE_F16;
      if (stays_exact(tensor->name)) tensor->type = GGML_TYPE_F32;
    }
    if (tensor->change == Change::kHalves) {
      tensor->rows /= 2;
      plan.push_back(*tensor);
      tensor->name = tensor->second_name;
      tensor->first_row = tensor->rows;
    }
    plan.push_back(*tensor);
  }
  return plan;
}

/// The rows [first, first + count) of the GGUF tensor.
std::vector<float> read_rows(const Planned& tensor, const Description& description,
                             std::int64_t first, std::int64_t count) {
  const std::int64_t head_size = description.head_size;
  std::vector<float> values(static_cast<std::size_t>(count * tensor.columns));
  if (tensor.change == Change::kTranspose && tensor.columns > 1) {
    std::vector<float> column(static_cast<std::size_t>(count));
    for (std::int64_t c = 0; c < tensor.columns; ++c) {
      tensor.source->read((c * tensor.rows) + first, column);
      for (std::int64_t r = 0; r < count; ++r) values[(r * tensor.columns) + c] = column[r];
    }
  } else if (tensor.change == Change::kRotaryPairs) {
    for (std::int64_t r = 0; r < count; ++r) {
      const std::int64_t within = (first + r) % head_size;
      const std::int64_t from = first + r - within + (within % 2 * (head_size / 2)) + (within / 2);
      tensor.source->read(from * tensor.columns,
                          std::span(values).subspan(r * tensor.columns, tensor.columns));
    }
  } else {
    tensor.source->read((tensor.first_row + first) * tensor.columns, values);
  }
  if (tensor.change == Change::kAddOne) {
    for (float& value : values) ++value;
  }
  if (tensor.change == Change::kOutputScale) {
    for (float& value : values) value *= description.output_scale;
  }
  return values;
}

void pad(const File& out) {
  out.append(std::string(round_up(out.size(), GGUF_DEFAULT_ALIGNMENT) - out.size(), '\0'));
}

void write_tensor(const Planned& tensor, const Description& description, const File& out) {
  constexpr std::int64_t kValuesAtOnce = 1 << 22;
  const std::int64_t batch = divide_up(kValuesAtOnce, tensor.columns);
  for (std::int64_t first = 0; first < tensor.rows; first += batch) {
    const std::int64_t count = std::min(batch, tensor.rows - first);
    const std::vector<float> values = read_rows(tensor, description, first, count);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::kBadModel, "the weights for {} hold NaN or infinity", tensor.name);
    }
    std::vector<char> bytes(count * ggml_row_size(tensor.type, tensor.columns));
    ggml_quantize_chunk(tensor.type, values.data(), bytes.data(), 0, count, tensor.columns,
                        nullptr);
    out.append(bytes);
  }
  pad(out);
}

/// libllama knows which tensors the parameters call for.
void check_converted(const File& out) {
  const LlamaGuard guard;
  if (!load_without_weights(out.path())) {
    fail(ErrorKind::kBadModel, "config.json, the tokenizer and the weights do not fit together: {}",
         guard.reason());
  }
}

/// config.json, with the pooling of sentence-transformers as its member "pooling".
SortedJson read_config(const std::filesystem::path& folder) {
  SortedJson config = read_json_object(folder / "config.json");
  const std::filesystem::path modules = folder / "modules.json";
  if (!std::filesystem::exists(modules)) return config;
  for (const SortedJson& module : parse_model_json(read_bytes(modules), modules.string())) {
    const auto type = module.at("type").get<std::string>();
    if (type.ends_with(".Pooling")) {
      config["pooling"] = read_json_object(folder / "1_Pooling" / "config.json");
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize")) {
      fail(ErrorKind::kBadModel, "modules.json has {}, which cannot be imported", type);
    }
  }
  return config;
}

std::map<std::string, double> read_sampling(const std::filesystem::path& folder) {
  const bool has_own = std::filesystem::exists(folder / "generation_config.json");
  const SortedJson settings =
      read_json_object(folder / (has_own ? "generation_config.json" : "config.json"));
  // An older config.json lists transformers' own defaults, which its authors did not choose.
  if (!has_own && member(settings, "do_sample") != true) return {};
  std::map<std::string, double> values;
  for (const auto& [theirs, ours] : {std::pair("temperature", "temp"),
                                     {"top_k", "top_k"},
                                     {"top_p", "top_p"},
                                     {"min_p", "min_p"},
                                     {"typical_p", "typical_p"},
                                     {"repetition_penalty", "penalty_repeat"},
                                     {"presence_penalty", "penalty_present"},
                                     {"frequency_penalty", "penalty_freq"}}) {
    if (const SortedJson& value = member(settings, theirs); value.is_number()) values[ours] = value;
  }
  if (member(settings, "do_sample") == false) values["temp"] = 0;
  for (const char* key : {"max_new_tokens", "min_new_tokens", "no_repeat_ngram_size",
                          "suppress_tokens", "begin_suppress_tokens", "bad_words_ids",
                          "sequence_bias", "stop_strings", "epsilon_cutoff", "eta_cutoff"}) {
    if (const SortedJson& value = member(settings, key); !value.empty() && value != 0)
      log::warning("the model recommends {} = {:.80}, which is not followed", key, value.dump());
  }
  return values;
}

void convert(const std::filesystem::path& folder, const std::string& name, ggml_type type,
             const File& out, const ProgressCallback& on_progress) {
  const SortedJson config = read_config(folder);
  const Family& family = find_family(config);
  GgufHeader header;
  const Description description = family.describe(config, header);
  header.set_text("general.name", name);
  for (const auto& [key, value] : read_sampling(folder)) {
    const std::string full = "general.sampling." + key;
    key == "top_k" ? gguf_set_val_i32(header.get(), full.c_str(),
                                      static_cast<int>(std::clamp(value, 0.0, 1e9)))
                   : header.set_real(full, value);
  }

  const Safetensors sources(folder);
  const std::vector<Planned> plan = plan_tensors(family, description, sources, type);
  const auto embedding = std::ranges::find(plan, kEmbeddingTensor, &Planned::name);
  const bool has_output = std::ranges::count(plan, "output.weight", &Planned::name) > 0;
  if (embedding == plan.end() ||
      (description.generates && !has_output && !description.tied_embeddings)) {
    fail(ErrorKind::kBadModel, "the weights lack the token embeddings or the output layer");
  }
  import_tokenizer(folder, config, embedding->rows, header);
  for (const auto& [tensor_name, values] : description.computed_tensors) {
    header.add_tensor(tensor_name, GGML_TYPE_F32, std::array<std::int64_t, 1>{std::ssize(values)});
  }
  for (const Planned& tensor : plan) {
    const std::array shape = {tensor.columns, tensor.rows};
    header.add_tensor(tensor.name, tensor.type, std::span(shape).last(tensor.source->shape.size()));
  }

  out.append(header.serialize());
  const std::uint64_t total = out.size() + header.data_bytes();
  for (const auto& [tensor_name, values] : description.computed_tensors) {
    out.append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    pad(out);
  }
  for (const Planned& tensor : plan) {
    write_tensor(tensor, description, out);
    if (on_progress) on_progress({"Converting " + name, out.size(), total});
  }
  check_converted(out);
}

/// Runs `work`, and names the folder in whatever it finds wrong with the model.
template <typename Work>
void naming_folder(const std::filesystem::path& folder, const Work& work) {
  const LlamaGuard guard;
  try {
    work();
  } catch (const SortedJson::exception& error) {
    fail(ErrorKind::kBadModel,
         "cannot import {}: a JSON file there is not as transformers writes it: {}",
         folder.string(), error.what());
  } catch (const Error& error) {
    fail(error.kind(), "cannot import {}: {}", folder.string(), error.what());
  }
}

}  // namespace

ggml_type import_type(std::string_view name) {
  for (const ggml_type type :
       {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32}) {
    if (lower_case(name) == ggml_type_name(type)) return type;
  }
  fail(ErrorKind::kInvalidArgument,
       "safetensors cannot be converted to '{}'; use Q8_0, Q4_0, F16, BF16 or F32", name);
}

ggml_type check_importable(const std::filesystem::path& folder) {
  const Family* family = nullptr;
  naming_folder(folder, [&] {
    const SortedJson config = read_config(folder);
    family = &find_family(config);
    if (family->describe(config, GgufHeader()).generates && config.contains("pooling"))
      fail(ErrorKind::kBadModel, "it embeds, but is not a BERT model; use a GGUF file of it");
  });
  return family->usual_type;
}

std::map<std::string, double> recommended_sampling(const std::filesystem::path& folder) {
  std::map<std::string, double> values;
  naming_folder(folder, [&] { values = read_sampling(folder); });
  return values;
}

void import_safetensors(const std::filesystem::path& folder, const std::string& name,
                        ggml_type type, const File& out, const ProgressCallback& on_progress) {
  naming_folder(folder, [&] { convert(folder, name, type, out, on_progress); });
}

}  // namespace baton
