#include "engine/catalog.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/json.h"
#include "base/machine.h"
#include "baton/join.h"
#include "head/digest_memo.h"
#include "head/grpc_session.h"
#include "model/source.h"
#include "rpc/stock.h"

namespace baton {
namespace {

std::optional<StoredModel> stored_as(const ModelOptions& model) {
  if (std::error_code ignored; std::filesystem::exists(model.source, ignored))
    return StoredModel{model.source, "folder", model.source};
  if (std::filesystem::path(model.source).is_absolute()) return std::nullopt;
  return find_download(cache_dir_or_default(model.cache_dir), model.source);
}

CatalogEntry entry_for(const std::string& name, EngineOptions options, const StoredModel& model) {
  options.model.source = model.path;
  if (options.images.projector.empty()) options.images.projector = model.projector;
  return {name, std::move(options), model};
}

Json scalar_metadata(const ModelFile& file) {
  Json values = Json::object();
  for (std::int64_t i = 0; i < gguf_get_n_kv(file.metadata()); ++i) {
    const std::string key = gguf_get_key(file.metadata(), i);
    const gguf_type type = gguf_get_kv_type(file.metadata(), i);
    if (type == GGUF_TYPE_ARRAY || key.starts_with("tokenizer.chat_template")) continue;
    if (const std::optional<std::string> text = file.text(key)) {
      values[key] = *text;
    } else if (const std::optional<bool> flag = file.flag(key)) {
      values[key] = *flag;
    } else if (const std::vector<std::int64_t> integers = file.integers(key); !integers.empty()) {
      values[key] = integers.front();
    } else if (const std::optional<double> number = file.number(key)) {
      values[key] = *number;
    }
  }
  return values;
}

std::vector<LayerStock> visit_caches(const StoredModel& model, const EngineOptions& options,
                                     bool removes) {
  const std::filesystem::path cache_dir = cache_dir_or_default(options.model.cache_dir);
  const std::vector<std::string> digests = DigestMemo(cache_dir).digests_of(model.files());
  std::vector<LayerStock> stocks = {{"", take_stock(cache_dir, digests, removes)}};
  std::vector<std::string> workers = options.workers;
  if (options.join_server) {
    for (const JoinedMachine& one : options.join_server->machines()) workers.push_back(one.address);
  }
  for (const std::string& worker : workers) {
    LayerStock& stock = stocks.emplace_back(LayerStock{worker});
    try {
      for (const Address& address : Address::parse(worker).resolve())
        stock.bytes += take_stock(address, dialer_of(options), digests, removes);
    } catch (const Error& error) {
      stock.problem = error.what();
    }
  }
  return stocks;
}

}  // namespace

void check_folder(const ModelPoolOptions& options) {
  if (!options.folder.empty() && !std::filesystem::is_directory(options.folder)) {
    fail(ErrorKind::kInvalidArgument, "the folder of models {} does not exist",
         options.folder.string());
  }
}

std::vector<CatalogEntry> scan_catalog(const ModelPoolOptions& options) {
  std::vector<StoredModel> found;
  if (!options.folder.empty()) found = models_in(options.folder);
  const std::vector<StoredModel> in_folder = found;
  if (options.finds_downloads && !options.is_single) {
    std::ranges::move(downloaded_models(cache_dir_or_default(options.engine.model.cache_dir)),
                      std::back_inserter(found));
  }

  std::map<std::string, CatalogEntry> entries;
  for (const auto& [name, own] : options.models) {
    if (own.model.source.empty() && !options.is_single) continue;
    const auto listed = std::ranges::find(in_folder, own.model.source, &StoredModel::name);
    entries[name] = listed != in_folder.end() ? entry_for(name, own, *listed)
                                              : CatalogEntry{name, own, stored_as(own.model)};
  }
  for (const StoredModel& model : found) {
    const auto own = options.models.find(model.name);
    entries.emplace(
        model.name,
        entry_for(model.name, own != options.models.end() ? own->second : options.engine, model));
  }
  std::vector<CatalogEntry> sorted;
  sorted.reserve(entries.size());
  for (auto& [name, entry] : entries) sorted.push_back(std::move(entry));
  return sorted;
}

const CatalogEntry& entry_named(const std::vector<CatalogEntry>& entries, std::string_view wanted,
                                bool is_strict) {
  constexpr std::size_t kLongestShown = 200;
  std::vector<std::string> names(entries.size());
  std::ranges::transform(entries, names.begin(), &CatalogEntry::name);
  if (const std::optional<std::size_t> place = match_name(names, wanted)) {
    const CatalogEntry& found = entries[*place];
    std::erase(names, found.name);
    const std::optional<std::size_t> other =
        is_strict && found.name != wanted ? match_name(names, wanted) : std::nullopt;
    if (other) {
      fail(ErrorKind::kInvalidArgument, "that may mean {} or {}; give the whole name", found.name,
           names[*other]);
    }
    return found;
  }
  const std::string problem = wanted.empty() ? "no model was named"
                                             : fmt::format("the model \"{}\" was not found",
                                                           wanted.substr(0, kLongestShown));
  if (names.empty())
    fail(ErrorKind::kNotFound, "{}, and there is none yet; get one with `baton pull`", problem);
  fail(wanted.empty() ? ErrorKind::kInvalidArgument : ErrorKind::kNotFound,
       "{}; the models are: {}", problem, fmt::join(names, ", "));
}

std::optional<ModelDetails> read_details(const CatalogEntry& entry) {
  if (!entry.stored || std::filesystem::is_directory(entry.stored->path)) return std::nullopt;
  const ModelFile file(entry.stored->path, entry.options.pooling);
  using std::chrono::system_clock;
  ModelDetails details{
      .path = file.path(),
      .bytes = entry.stored->bytes(),
      .modified_at = system_clock::now() + std::chrono::duration_cast<system_clock::duration>(
                                               std::filesystem::last_write_time(file.path()) -
                                               std::filesystem::file_time_type::clock::now()),
      .digest = file.identity(),
      .architecture = file.architecture(),
      .kind = file.kind(),
      .trained_context = file.trained_context(),
      .chat_template = file.text("tokenizer.chat_template").value_or(""),
      .reads_images = !entry.options.images.projector.empty(),
      .fills_gaps = file.number("tokenizer.ggml.fim_mid_token_id").has_value(),
      .metadata = serialize(scalar_metadata(file))};
  std::map<ggml_type, std::uint64_t> counts;
  for (const StoredTensor& tensor : file.tensors()) {
    counts[tensor.info->type] += ggml_nelements(tensor.info);
    details.parameters += ggml_nelements(tensor.info);
  }
  const auto commonest =
      std::ranges::max_element(counts, {}, &decltype(counts)::value_type::second);
  details.quantization = quantization_in(ggml_type_name(commonest->first));
  return details;
}

std::vector<LayerStock> stock_of(const StoredModel& model, const EngineOptions& options) {
  return visit_caches(model, options, false);
}

const StoredModel& require_own(const CatalogEntry& entry) {
  if (entry.stored && entry.stored->is_own()) return *entry.stored;
  if (!entry.stored) fail(ErrorKind::kDenied, "{} has not been downloaded", entry.name);
  fail(ErrorKind::kDenied,
       "{} is not in Baton's own cache (its origin is \"{}\"), so Baton leaves it alone",
       entry.name, entry.stored->origin);
}

std::vector<LayerStock> delete_model(const StoredModel& model, const EngineOptions& options) {
  std::vector<LayerStock> stocks = visit_caches(model, options, true);
  const std::filesystem::path cache_dir = cache_dir_or_default(options.model.cache_dir);
  DigestMemo(cache_dir).forget(model.files());
  if (model.is_own()) delete_files(cache_dir, model);
  return stocks;
}

}  // namespace baton
