#include "model/import/safetensors.h"

#include <optional>
#include <set>

#include "base/fail.h"
#include "model/file_sniffing.h"
#include "model/json_file.h"

namespace baton {
namespace {

/// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

std::optional<ggml_type> float_type(std::string_view name) {
  if (name == "F32") return GGML_TYPE_F32;
  if (name == "F16") return GGML_TYPE_F16;
  if (name == "BF16") return GGML_TYPE_BF16;
  return std::nullopt;
}

[[noreturn]] void reject(const File& file, std::string_view problem) {
  fail(ErrorKind::kBadModel, "cannot use {}: {}", file.path().string(), problem);
}

std::string read_header(const File& file) {
  std::string start(std::min<std::uint64_t>(file.size(), 64), '\0');
  file.read(0, start);
  std::uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), sizeof length);
  if (file.size() < sizeof length ||
      length > std::min(kMaxHeaderBytes, file.size() - sizeof length)) {
    // A real header's length may start with any byte, but ends in zeros.
    const auto what =
        length > kMaxHeaderBytes || start.empty() ? sniff_wrong_file(start) : std::nullopt;
    reject(file, what.value_or("it is truncated or not a safetensors file; download it again"));
  }
  std::string header(length, '\0');
  file.read(sizeof length, header);
  return header;
}

}  // namespace

ggml_type SourceTensor::check_type() const {
  const std::optional<ggml_type> stored = float_type(type);
  if (!stored) reject(*file, fmt::format("it holds {} weights, not F32, F16 or BF16", type));
  return *stored;
}

void SourceTensor::read(std::int64_t first, std::span<float> out) const {
  const ggml_type stored = check_type();
  const std::size_t size = ggml_type_size(stored);
  const std::uint64_t from = offset + (static_cast<std::uint64_t>(first) * size);
  if (stored == GGML_TYPE_F32) {
    file->read(from, {reinterpret_cast<char*>(out.data()), out.size_bytes()});
    return;
  }
  std::vector<char> bytes(out.size() * size);
  file->read(from, bytes);
  ggml_get_type_traits(stored)->to_float(bytes.data(), out.data(), std::ssize(out));
}

std::vector<std::string> Safetensors::file_names(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / kIndexFile)) return {"model.safetensors"};
  const SortedJson index = read_json_object(folder / kIndexFile);
  std::set<std::string> names;
  for (const SortedJson& name : member(index, "weight_map")) {
    if (!name.is_string() || name.get<std::string>().find('/') != std::string::npos) {
      fail(ErrorKind::kBadModel, "{} names a file outside its folder",
           (folder / kIndexFile).string());
    }
    names.insert(name.get<std::string>());
  }
  return {names.begin(), names.end()};
}

Safetensors::Safetensors(const std::filesystem::path& folder) {
  for (const std::string& name : file_names(folder)) {
    if (!std::filesystem::exists(folder / name)) {
      fail(ErrorKind::kBadModel, "{} is missing; download it to that place",
           (folder / name).string());
    }
    add_file(files_.emplace_back(File::open(folder / name)));
  }
}

void Safetensors::add_file(const File& file) {
  const std::string header = read_header(file);
  const std::uint64_t data_start = sizeof(std::uint64_t) + header.size();
  const SortedJson entries = parse_model_json(header, "the header of " + file.path().string());
  for (const auto& [name, entry] : entries.items()) {
    if (name == "__metadata__") continue;
    const auto begin = entry.at("data_offsets").at(0).get<std::uint64_t>();
    const auto end = entry.at("data_offsets").at(1).get<std::uint64_t>();
    if (begin > end || end > file.size() - data_start) {
      reject(file, "the file is truncated; download it again");
    }
    SourceTensor tensor{&file, data_start + begin, entry.at("dtype").get<std::string>(),
                        entry.at("shape").get<std::vector<std::int64_t>>()};
    if (const auto stored = float_type(tensor.type)) {
      // In floating point, so that an absurd shape cannot overflow into the right size.
      auto bytes = static_cast<double>(ggml_type_size(*stored));
      for (const std::int64_t extent : tensor.shape)
        bytes *= static_cast<double>(std::max<std::int64_t>(extent, 0));
      if (bytes != static_cast<double>(end - begin)) {
        reject(file, fmt::format("the shape of {} does not match its size", name));
      }
    }
    tensors_.insert_or_assign(name, std::move(tensor));
  }
}

}  // namespace baton
