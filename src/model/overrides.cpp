#include "model/overrides.h"

#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

gguf_type type_of_key(const gguf_context* metadata, const std::string& key) {
  const std::int64_t id = gguf_find_key(metadata, key.c_str());
  return id < 0 ? GGUF_TYPE_COUNT : gguf_get_kv_type(metadata, id);
}

void apply_override(const llama_model_kv_override& change, gguf_context* metadata) {
  const char* const key = change.key;
  switch (change.tag) {
    case LLAMA_KV_OVERRIDE_TYPE_FLOAT:
      return gguf_set_val_f32(metadata, key, static_cast<float>(change.val_f64));
    case LLAMA_KV_OVERRIDE_TYPE_BOOL:
      return gguf_set_val_bool(metadata, key, change.val_bool);
    case LLAMA_KV_OVERRIDE_TYPE_STR:
      return gguf_set_val_str(metadata, key, change.val_str);
    case LLAMA_KV_OVERRIDE_TYPE_INT:
      break;
  }
  // libllama insists on a key's exact type, which for most integers is this last one.
  const gguf_type type = type_of_key(metadata, key);
  if (type == GGUF_TYPE_UINT64) return gguf_set_val_u64(metadata, key, change.val_i64);
  if (type == GGUF_TYPE_FLOAT32)
    return gguf_set_val_f32(metadata, key, static_cast<float>(change.val_i64));
  check_range(key, change.val_i64, std::numeric_limits<std::int32_t>::min(),
              std::int64_t{std::numeric_limits<std::uint32_t>::max()});
  if (type == GGUF_TYPE_INT32)
    return gguf_set_val_i32(metadata, key, static_cast<std::int32_t>(change.val_i64));
  gguf_set_val_u32(metadata, key, static_cast<std::uint32_t>(change.val_i64));
}

void apply_rope(const RopeOptions& rope, const std::string& prefix, gguf_context* metadata) {
  const auto number = [&](const std::string& key) -> std::uint32_t {
    return type_of_key(metadata, key) == GGUF_TYPE_UINT32
               ? gguf_get_val_u32(metadata, gguf_find_key(metadata, key.c_str()))
               : 0;
  };
  if (!rope.scaling.empty()) {
    if (rope.scaling != "none" && rope.scaling != "linear" && rope.scaling != "yarn")
      fail(ErrorKind::kInvalidArgument, "RoPE scaling must be none, linear or yarn");
    gguf_set_val_str(metadata, (prefix + "rope.scaling.type").c_str(), rope.scaling.c_str());
  }
  if (rope.frequency_base) {
    check_range("RoPE's base frequency", *rope.frequency_base, 1, 1e12);
    gguf_set_val_f32(metadata, (prefix + "rope.freq_base").c_str(), *rope.frequency_base);
  }
  for (const YarnSetting& setting : kYarnSettings) {
    if (const std::optional<float> value = rope.*setting.option) {
      check_range("a setting of YaRN", *value, 0, 1e6);
      gguf_set_val_str(metadata, setting.key, fmt::to_string(*value).c_str());
    }
  }
  if (!rope.scale && !rope.original_context) return;

  const std::string length_key = prefix + "context_length";
  const std::string original_key = prefix + "rope.scaling.original_context_length";
  const std::uint32_t length = number(length_key);
  if (rope.original_context)
    check_range("YaRN's original context", *rope.original_context, 1, 1 << 30);
  const std::uint32_t original =
      rope.original_context.value_or(number(original_key) > 0 ? number(original_key) : length);
  gguf_set_val_u32(metadata, original_key.c_str(), original);
  if (!rope.scale) return;
  check_range("RoPE's scale", *rope.scale, 1e-3F, 1e4F);
  gguf_set_val_f32(metadata, (prefix + "rope.scaling.factor").c_str(), *rope.scale);
  const double stretched = std::min(std::round(original * double{*rope.scale}), 0x1p30);
  if (rope.scaling != "none" && length > 0 && stretched > length)
    gguf_set_val_u32(metadata, length_key.c_str(), static_cast<std::uint32_t>(stretched));
}

}  // namespace

llama_model_kv_override parse_override(std::string_view text) {
  llama_model_kv_override change{};
  const std::string_view key = text.substr(0, text.find('='));
  const std::string_view typed = text.substr(std::min(key.size() + 1, text.size()));
  const std::string_view type = typed.substr(0, typed.find(':'));
  const std::string value(typed.substr(std::min(type.size() + 1, typed.size())));
  char* end = nullptr;
  const double real = std::strtod(value.c_str(), &end);
  bool is_valid = !key.empty() && key.size() < sizeof change.key && type.size() < typed.size();
  if (const auto integer = parse_integer(value); type == "int" && integer) {
    change.tag = LLAMA_KV_OVERRIDE_TYPE_INT;
    change.val_i64 = *integer;
  } else if (type == "float" && !value.empty() && *end == '\0' && std::isfinite(real)) {
    change.tag = LLAMA_KV_OVERRIDE_TYPE_FLOAT;
    change.val_f64 = real;
  } else if (type == "bool" && (value == "true" || value == "false")) {
    change.tag = LLAMA_KV_OVERRIDE_TYPE_BOOL;
    change.val_bool = value == "true";
  } else {
    is_valid &= type == "str" && value.size() < sizeof change.val_str;
    change.tag = LLAMA_KV_OVERRIDE_TYPE_STR;
    value.copy(change.val_str, sizeof change.val_str - 1);
  }
  if (!is_valid) {
    fail(ErrorKind::kInvalidArgument,
         "'{:.200}' is no override; write KEY=TYPE:VALUE, with the type int, float, bool or str, "
         "and up to 127 bytes in the key and in a text",
         text);
  }
  if (key.starts_with("split.") || key == GGUF_KEY_GENERAL_ALIGNMENT)
    fail(ErrorKind::kInvalidArgument, "{} describes the file, and cannot be overridden", key);
  key.copy(change.key, key.size());
  return change;
}

void apply_changes(const ModelChanges& changes, gguf_context* metadata) {
  for (const std::string& text : changes.overrides) apply_override(parse_override(text), metadata);
  if (type_of_key(metadata, "general.architecture") != GGUF_TYPE_STRING) return;
  const std::string architecture =
      gguf_get_val_str(metadata, gguf_find_key(metadata, "general.architecture"));
  apply_rope(changes.rope, architecture + ".", metadata);
}

}  // namespace baton
