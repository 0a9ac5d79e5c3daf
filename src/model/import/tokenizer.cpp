#include "model/import/tokenizer.h"

#include <llama.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/base64.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text_file.h"
#include "model/word_pieces.h"

namespace baton {
namespace {

/// A way of cutting text into words that libllama knows by name.
struct WordSplitter {
  std::string_view name;
  /// The pre-tokenizer's steps, as `describe_step` spells them.
  std::string_view steps;
  /// libllama ties this setting of the BPE model to the name.
  bool ignores_merges;
};

constexpr std::string_view kLlama3Steps =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+;ByteLevel;)";

constexpr auto kWordSplitters = std::to_array<WordSplitter>({
    {"gpt-2", "ByteLevel+regex;", false},
    {"smollm", "Digits+individual;ByteLevel+regex;", false},
    {"llama-bpe", kLlama3Steps, true},
    {"dbrx", kLlama3Steps, false},
    {"qwen2",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+;ByteLevel;)",
     false},
});

[[noreturn]] void unsupported(std::string_view what) {
  fail(ErrorKind::kBadModel,
       "tokenizer.json has {}, which cannot be imported; use a GGUF file of the model", what);
}

/// The steps of a normalizer, pre-tokenizer or post-processor, which may be one or a sequence.
std::vector<const SortedJson*> steps_of(const SortedJson& part, std::string_view list) {
  if (part.is_null()) return {};
  if (member(part, "type") != "Sequence") return {&part};
  std::vector<const SortedJson*> steps;
  for (const SortedJson& step : member(part, list)) steps.push_back(&step);
  return steps;
}

std::string describe_step(const SortedJson& step) {
  auto text = step.at("type").get<std::string>();
  // To drop what lies between the matches is the same, for the patterns that match everything.
  const bool keeps_matches =
      member(step, "behavior") == (member(step, "invert") == true ? "Removed" : "Isolated");
  if (text == "Split" && keeps_matches) {
    return member_or<std::string>(member(step, "pattern"), "Regex", text);
  }
  if (text == "ByteLevel" && member_or(step, "use_regex", true)) text += "+regex";
  if (text == "ByteLevel" && member(step, "add_prefix_space") == true) text += "+space";
  if (text == "ByteLevel+regex" && member(step, "add_prefix_space") == true) text += "+space";
  if (member(step, "individual_digits") == true) text += "+individual";
  return text;
}

SortedJson read_if_present(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read_json_object(path) : SortedJson();
}

class TokenizerImport {
 public:
  TokenizerImport(const std::filesystem::path& folder, std::int64_t size, const GgufHeader& header)
      : folder_(folder),
        header_(header),
        tokenizer_(read_json_object(folder / "tokenizer.json")),
        settings_(read_if_present(folder / "tokenizer_config.json")),
        texts_(static_cast<std::size_t>(size)),
        types_(texts_.size(), LLAMA_TOKEN_TYPE_UNUSED) {}

  void run(const SortedJson& config) {
    const SortedJson& model = member(tokenizer_, "model");
    // Older files do not name the model's type.
    const bool has_word_pieces = member(model, "continuing_subword_prefix") == "##";
    const bool has_scores = member(model, "vocab").is_array();
    if (!model.contains("merges") && !has_word_pieces && !has_scores)
      unsupported("a model other than BPE, Unigram and WordPiece");
    read_tokens(model);
    if (model.contains("merges")) {
      member(model, "byte_fallback") == true ? write_sentencepiece(model) : write_byte_level(model);
    } else {
      has_scores ? write_unigram(model) : write_word_pieces(model);
    }
    header_.set_texts("tokenizer.ggml.tokens", texts_);
    gguf_set_arr_data(header_.get(), "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types_.data(),
                      types_.size());
    if (!has_word_pieces) write_special_tokens(config);
    write_chat_template();
  }

 private:
  void place(const std::string& text, const SortedJson& id, llama_token_type type) {
    const auto index = id.get<std::size_t>();
    if (index >= texts_.size()) {
      fail(ErrorKind::kBadModel,
           "tokenizer.json has the token id {}, but the model has only {} embeddings", index,
           texts_.size());
    }
    texts_[index] = text;
    types_[index] = type;
    ids_[text] = index;
  }

  void read_tokens(const SortedJson& model) {
    const SortedJson& vocabulary = model.at("vocab");
    if (vocabulary.is_array()) {
      for (std::size_t id = 0; id < vocabulary.size(); ++id)
        place(vocabulary[id].at(0).get<std::string>(), id, LLAMA_TOKEN_TYPE_NORMAL);
    } else {
      for (const auto& [text, id] : vocabulary.items()) place(text, id, LLAMA_TOKEN_TYPE_NORMAL);
    }
    for (const SortedJson& added : member(tokenizer_, "added_tokens")) {
      const auto text = added.at("content").get<std::string>();
      const bool is_special = member(added, "special") == true;
      // Gemma's text models share a tokenizer with those that have tokens for images.
      if (is_special && added.at("id").get<std::size_t>() >= texts_.size()) continue;
      // Only in a normal token is U+2581 written as a space.
      if (!is_special && ids_.contains(text) && text.starts_with("\u2581")) continue;
      place(text, added.at("id"),
            is_special ? LLAMA_TOKEN_TYPE_CONTROL : LLAMA_TOKEN_TYPE_USER_DEFINED);
    }
    for (std::size_t id = 0; id < texts_.size(); ++id) {
      if (types_[id] == LLAMA_TOKEN_TYPE_UNUSED) texts_[id] = fmt::format("[PAD{}]", id);
    }
  }

  /// Each merge as its two halves with a space between.
  static std::vector<std::string> merges_of(const SortedJson& model) {
    std::vector<std::string> merges;
    for (const SortedJson& merge : model.at("merges")) {
      merges.push_back(merge.is_string()
                           ? merge.get<std::string>()
                           : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>());
    }
    return merges;
  }

  void write_byte_level(const SortedJson& model) {
    for (const SortedJson* step : steps_of(member(tokenizer_, "normalizer"), "normalizers")) {
      // libllama does not compose characters, but nearly all text has them composed already.
      if (member(*step, "type") != "NFC") unsupported("a normalizer");
    }
    std::string steps;
    for (const SortedJson* step : steps_of(member(tokenizer_, "pre_tokenizer"), "pretokenizers")) {
      steps += describe_step(*step) + ';';
    }
    const auto* const splitter = std::ranges::find_if(kWordSplitters, [&](const WordSplitter& one) {
      return one.steps == steps && one.ignores_merges == member_or(model, "ignore_merges", false);
    });
    if (splitter == kWordSplitters.end()) {
      unsupported(fmt::format("the pre-tokenizer '{}'", steps));
    }
    header_.set_text("tokenizer.ggml.model", "gpt2");
    header_.set_text("tokenizer.ggml.pre", std::string(splitter->name));
    header_.set_texts("tokenizer.ggml.merges", merges_of(model));
  }

  /// Whether a space is put before the text. The other steps only spell spaces as U+2581.
  bool adds_space_prefix() const {
    bool adds = false;
    std::vector<const SortedJson*> steps =
        steps_of(member(tokenizer_, "normalizer"), "normalizers");
    std::ranges::copy(steps_of(member(tokenizer_, "pre_tokenizer"), "pretokenizers"),
                      std::back_inserter(steps));
    for (const SortedJson* step : steps) {
      const auto type = step->at("type").get<std::string>();
      // By then no space is left to split at.
      if (type == "Split" && member(member(*step, "pattern"), "String") == " ") continue;
      if (type != "Prepend" && type != "Replace" && type != "Metaspace")
        unsupported("the step " + type);
      adds = adds || type == "Prepend" ||
             (type == "Metaspace" && member(*step, "prepend_scheme") != "never");
    }
    return adds;
  }

  /// libllama merges the pair whose result has the best score, so a score is a merge's rank.
  void write_sentencepiece(const SortedJson& model) {
    constexpr float kNever = -1e9F;
    std::vector<float> scores(texts_.size(), kNever);
    float score = 0;
    for (std::string merged : merges_of(model)) {
      std::erase(merged, ' ');
      const auto found = ids_.find(merged);
      if (found != ids_.end() && scores[found->second] == kNever) scores[found->second] = --score;
    }
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = ids_.find(fmt::format("<0x{:02X}>", byte));
      if (found == ids_.end()) unsupported("byte fallback without a token for every byte");
      types_[found->second] = LLAMA_TOKEN_TYPE_BYTE;
    }
    header_.set_text("tokenizer.ggml.model", "llama");
    header_.set_flag("tokenizer.ggml.add_space_prefix", adds_space_prefix());
    gguf_set_arr_data(header_.get(), "tokenizer.ggml.scores", GGUF_TYPE_FLOAT32, scores.data(),
                      scores.size());
  }

  void write_unigram(const SortedJson& model) {
    if (member(model, "byte_fallback") == true) unsupported("Unigram with byte fallback");
    std::vector<float> scores;
    for (const SortedJson& entry : model.at("vocab")) scores.push_back(entry.at(1).get<float>());
    scores.resize(texts_.size());
    gguf_set_arr_data(header_.get(), "tokenizer.ggml.scores", GGUF_TYPE_FLOAT32, scores.data(),
                      scores.size());
    for (const SortedJson* step : steps_of(member(tokenizer_, "normalizer"), "normalizers")) {
      // Replace and Strip only trim spaces and join runs of them.
      if (member(*step, "type") == "Replace" || member(*step, "type") == "Strip") continue;
      const auto table = decode_base64(member_or<std::string>(*step, "precompiled_charsmap", "?"));
      if (!table) unsupported("a normalizer");
      gguf_set_arr_data(header_.get(), "tokenizer.ggml.precompiled_charsmap", GGUF_TYPE_UINT8,
                        table->data(), table->size());
    }
    header_.set_text("tokenizer.ggml.model", "t5");
    header_.set_flag("tokenizer.ggml.add_space_prefix", true);
    header_.set_flag("tokenizer.ggml.remove_extra_whitespaces", true);
    const auto unknown = model.at("unk_id").get<std::int64_t>();
    if (unknown < 0 || unknown >= std::ssize(texts_)) unsupported("no unknown token");
    header_.set_integer("tokenizer.ggml.unknown_token_id", unknown);
  }

  void write_word_pieces(const SortedJson& model) {
    const SortedJson& normalizer = member(tokenizer_, "normalizer");
    if (member(normalizer, "type") != "BertNormalizer" ||
        member(normalizer, "clean_text") == false ||
        member(normalizer, "handle_chinese_chars") == false ||
        member(member(tokenizer_, "pre_tokenizer"), "type") != "BertPreTokenizer" ||
        member(model, "unk_token") != "[UNK]") {
      unsupported("WordPiece with other rules than BERT's");
    }
    const bool lowers_case = member_or(normalizer, "lowercase", true);
    header_.set_text("tokenizer.ggml.model", "bert");
    header_.set_flag(kLowerCaseKey, lowers_case);
    header_.set_flag(kStripAccentsKey, member_or(normalizer, "strip_accents", lowers_case));
    for (const auto& [kind, name] :
         {std::pair("bos", "[CLS]"), {"seperator", "[SEP]"}, {"unknown", "[UNK]"}}) {
      if (!ids_.contains(name)) unsupported(fmt::format("no token {}", name));
      header_.set_integer(fmt::format("tokenizer.ggml.{}_token_id", kind),
                          static_cast<std::int64_t>(ids_.at(name)));
    }
    for (std::size_t id = 0; id < texts_.size(); ++id) {
      std::string& text = texts_[id];
      if (types_[id] == LLAMA_TOKEN_TYPE_USER_DEFINED) unsupported("words added to WordPiece");
      if (types_[id] != LLAMA_TOKEN_TYPE_NORMAL) continue;
      text.starts_with("##") && text.size() > 2 ? text.erase(0, 2) : text.insert(0, kWordStart);
    }
  }

  std::optional<std::size_t> id_of(const SortedJson& token) const {
    const SortedJson& text = token.is_object() ? member(token, "content") : token;
    const auto found = text.is_string() ? ids_.find(text.get<std::string>()) : ids_.end();
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The token that tokenizer_config.json names as `kind`, and then those that configs number.
  std::vector<std::size_t> special_ids(const std::string& kind,
                                       std::initializer_list<const SortedJson*> configs) const {
    std::vector<std::size_t> ids;
    if (const auto named = id_of(member(settings_, kind + "_token"))) ids.push_back(*named);
    for (const SortedJson* config : configs) {
      // A number iterates as itself, and null as nothing.
      for (const SortedJson& id : member(*config, kind + "_token_id")) {
        const bool usable = id.is_number_unsigned() && id.get<std::size_t>() < texts_.size();
        if (usable && std::ranges::count(ids, id.get<std::size_t>()) == 0)
          ids.push_back(id.get<std::size_t>());
      }
    }
    return ids;
  }

  void write_special_tokens(const SortedJson& config) {
    const auto write = [&](std::string_view kind, std::size_t id) {
      header_.set_integer(fmt::format("tokenizer.ggml.{}_token_id", kind),
                          static_cast<std::int64_t>(id));
    };
    const SortedJson generation = read_if_present(folder_ / "generation_config.json");
    const SortedJson& text = member(config, "text_config");
    const std::vector<std::size_t> ends = special_ids("eos", {&generation, &config, &text});
    // Without these, libllama would take an ordinary token for the start and the end.
    if (ends.empty()) fail(ErrorKind::kBadModel, "config.json names no eos_token_id");
    constexpr std::array<std::string_view, 3> kEndKinds = {"eos", "eot", "eom"};
    for (std::size_t i = 0; i < std::min(ends.size(), kEndKinds.size()); ++i)
      write(kEndKinds[i], ends[i]);
    const std::vector<std::size_t> starts = special_ids("bos", {&config, &text});
    write("bos", starts.empty() ? ends[0] : starts[0]);
    if (const auto unknown = id_of(member(settings_, "unk_token"))) write("unknown", *unknown);

    std::optional<std::size_t> before;
    std::optional<std::size_t> after;
    for (const SortedJson* step : steps_of(member(tokenizer_, "post_processor"), "processors")) {
      const SortedJson& single = member(*step, "single");
      if (!single.is_array() || single.empty()) continue;
      before = id_of(member(member(single.front(), "SpecialToken"), "id"));
      after = id_of(member(member(single.back(), "SpecialToken"), "id"));
    }
    if (before) write("bos", *before);
    header_.set_flag("tokenizer.ggml.add_bos_token", before.has_value());
    header_.set_flag("tokenizer.ggml.add_eos_token", after == ends[0]);
  }

  /// Each place overrules those before it, as in transformers.
  void write_chat_template() const {
    std::map<std::string, std::string> templates;
    const auto add = [&](const SortedJson& settings) {
      const SortedJson& given = member(settings, "chat_template");
      if (given.is_string()) templates["default"] = given;
      for (const SortedJson& named : given) {
        if (named.is_object()) templates[named.at("name")] = named.at("template");
      }
    };
    add(settings_);
    for (const char* file : {"processor_config.json", "chat_template.json"}) {
      if (std::filesystem::exists(folder_ / file)) add(read_json_object(folder_ / file));
    }
    for (const auto& [name, file] : {std::pair("default", "chat_template.jinja"),
                                     {"default", "additional_chat_templates/default.jinja"},
                                     {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
      if (std::filesystem::exists(folder_ / file))
        templates[name] = read_edited_text(folder_ / file);
    }
    if (!templates["tool_use"].empty())
      header_.set_text("tokenizer.chat_template.tool_use", templates["tool_use"]);
    if (!templates["default"].empty())
      header_.set_text("tokenizer.chat_template", templates["default"]);
  }

  const std::filesystem::path& folder_;
  const GgufHeader& header_;
  SortedJson tokenizer_;
  SortedJson settings_;
  std::vector<std::string> texts_;
  std::vector<std::int32_t> types_;
  std::unordered_map<std::string, std::size_t> ids_;
};

}  // namespace

void import_tokenizer(const std::filesystem::path& folder, const SortedJson& config,
                      std::int64_t size, const GgufHeader& header) {
  TokenizerImport(folder, size, header).run(config);
}

}  // namespace baton
