#include "model/shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"

namespace baton {

std::optional<ShardName> ShardName::parse(std::string_view name) {
  constexpr std::size_t kEnding = std::string_view("-00001-of-00002.gguf").size();
  if (name.size() < kEnding) return std::nullopt;
  const std::string_view ending = name.substr(name.size() - kEnding);
  const std::int64_t number = parse_integer(ending.substr(1, 5)).value_or(0);
  ShardName parsed{std::string(name.substr(0, name.size() - kEnding)),
                   static_cast<int>(parse_integer(ending.substr(10, 5)).value_or(0))};
  if (number < 1 || number > parsed.count || parsed.name_of(static_cast<int>(number) - 1) != name)
    return std::nullopt;
  return parsed;
}

std::string ShardName::name_of(int shard) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, shard + 1, count);
}

std::vector<std::string> shard_names(const std::string& name) {
  const std::optional<ShardName> parsed = ShardName::parse(name);
  if (!parsed) return {name};
  std::vector<std::string> names(parsed->count);
  for (int shard = 0; shard < parsed->count; ++shard) names[shard] = parsed->name_of(shard);
  return names;
}

std::string model_stem(const std::filesystem::path& file) {
  const std::optional<ShardName> shard = ShardName::parse(file.filename().string());
  return shard ? shard->stem : file.stem().string();
}

std::string quantization_in(std::string_view stem) {
  const std::size_t mark = stem.find_last_of("-.");
  const bool is_variant = mark != std::string_view::npos && stem.substr(0, mark).ends_with("-UD");
  std::string tag(stem.substr(is_variant ? mark - 2 : mark + 1));
  std::ranges::transform(tag, tag.begin(),
                         [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
  return tag;
}

std::vector<std::string> gguf_models(std::span<const std::string> files, GgufPart part) {
  std::vector<std::string> models;
  std::ranges::copy_if(files, std::back_inserter(models), [&](const std::string& file) {
    const std::string name = lower_case(std::filesystem::path(file).filename().string());
    const std::optional<ShardName> shard = ShardName::parse(file);
    const bool is_projector = name.find("mmproj") != std::string::npos;
    const bool is_sidecar =
        lower_case(std::filesystem::path(file).parent_path().filename().string()) == "mtp" ||
        std::ranges::any_of(std::array{"mtp-", "eagle3-", "dflash-", "dspark-"},
                            [&](const char* prefix) { return name.starts_with(prefix); });
    return name.ends_with(".gguf") && (!is_sidecar || part == GgufPart::kDraft) &&
           is_projector == (part == GgufPart::kProjector) && !name.starts_with("imatrix") &&
           !name.ends_with("imatrix.gguf") && (!shard || shard->name_of(0) == file);
  });
  return models;
}

std::optional<std::string> choose_gguf(std::span<const std::string> models,
                                       std::string_view quantization) {
  if (quantization.empty()) {
    for (const std::string_view usual : {"Q4_K_M", "Q4_0", "Q8_0"}) {
      if (auto found = choose_gguf(models, usual)) return found;
    }
    return models.size() == 1 ? std::optional(models.front()) : std::nullopt;
  }
  if (std::ranges::count(models, quantization) > 0) return std::string(quantization);
  const std::string wanted = lower_case(quantization);
  std::optional<std::string> best;
  for (const std::string& model : models) {
    // With its marks on both sides, so that F16 is not BF16 and Q4_K is not Q4_K_M.
    const std::string name = "-" + lower_case(std::filesystem::path(model).filename().string());
    bool has_it = false;
    for (const char before : {'-', '.', '_'}) {
      for (const char after : {'-', '.'})
        has_it |= name.find(before + wanted + after) != std::string::npos;
    }
    // A longer name is a variant, such as UD-Q4_K_M.
    if (has_it && (!best || model.size() < best->size())) best = model;
  }
  return best;
}

}  // namespace baton
