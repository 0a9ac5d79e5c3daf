#include <fmt/ranges.h>

#include <limits>

#include "base/fail.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/text_file.h"
#include "chat/builtin_templates.h"
#include "cli/serve_flags.h"
#include "engine/sampling_fields.h"
#include "model/json_file.h"

namespace baton::cli {
namespace {

/// Flags that give every request a field.
class FieldFlags {
 public:
  FieldFlags(Flags& flags, RequestDefaults& defaults) : flags_(flags), fields_(defaults.fields) {}

  /// `value` makes the field's JSON of the flag's text. A list's items add up.
  Flag& add(std::string_view names, ValueKind kind, std::string field,
            std::function<Json(const std::string&)> value, std::string help) {
    const auto store = [&fields = fields_, field = std::move(field), value = std::move(value),
                        kind](const std::string& text) {
      Json all = Json::parse(fields.empty() ? "{}" : fields);
      if (Json own = value(text); kind != ValueKind::kList) {
        all[field] = std::move(own);
      } else {
        all.emplace(field, Json::array());
        if (!own.is_null()) all[field].push_back(std::move(own));
      }
      fields = serialize(all);
    };
    return flags_.add_with(names, kind, store, std::move(help));
  }

  Flag& add_text(std::string_view names, std::string field, std::string help) {
    return add(
        names, ValueKind::kText, std::move(field),
        [](const std::string& text) { return Json(text); }, std::move(help));
  }

  Flag& add_bare(std::string_view names, std::string field, std::string help) {
    return add(names, ValueKind::kBare, std::move(field), to_bool, std::move(help));
  }

 private:
  Flags& flags_;
  std::string& fields_;
};

/// As llama-server reads the texts on its command line.
std::string unescaped(const std::string& text) {
  return replaced(replaced(replaced(text, "\\n", "\n"), "\\t", "\t"), "\\r", "\r");
}

/// Such as `15043+1` or `15043-inf`.
Json to_logit_bias(const std::string& text) {
  const std::size_t sign = text.find_first_of("+-", 1);
  if (sign == std::string::npos)
    fail(ErrorKind::kInvalidArgument, "must be a token id, a sign and a bias, not '{:.100}'", text);
  const std::string bias = text.substr(sign);
  return {to_int(text.substr(0, sign)),
          lower_case(bias) == "-inf" ? Json(false) : Json(to_number(bias))};
}

Json known_samplers(const std::vector<std::string>& samplers,
                    const std::vector<std::string>& unknown) {
  for (const std::string& name : unknown) log::warning("there is no sampler '{:.40}'", name);
  check_sampling({.samplers = samplers});
  return samplers;
}

/// A count for which -1 stands for no limit.
void add_limit_flag(Flags& flags, std::string_view names, std::optional<int>& limit,
                    std::string help) {
  const auto store = [&limit](const std::string& text) {
    const int count = to_int(text);
    // llama-server's -2 means until the context is full, where every reply ends.
    if (count < -2) fail(ErrorKind::kInvalidArgument, "must be -1 or more, not {}", count);
    if (count >= 0) limit = count;
  };
  flags.add_with(names, ValueKind::kInteger, store, std::move(help)).by_default("-1");
}

void add_sampling_flags(Flags& flags, RequestDefaults& defaults) {
  FieldFlags fields(flags, defaults);
  SamplingOptions& sampling = defaults.sampling;
  for (const SamplingField& field : sampling_fields()) {
    const auto value = [&field](const std::string& text) {
      return field.is_whole() ? Json(to_int(text)) : Json(to_number(text));
    };
    const double usual = field.get(sampling);
    fields
        .add(field.flags, field.is_whole() ? ValueKind::kInteger : ValueKind::kNumber,
             std::string(field.name), value, std::string(field.help))
        .by_default(fmt::to_string(static_cast<float>(usual)));
  }
  fields.add(
      "--samplers", ValueKind::kText, "samplers",
      [](const std::string& text) {
        std::vector<std::string> unknown;
        return known_samplers(samplers_named(split_trimmed(text, ';'), unknown), unknown);
      },
      fmt::format("The samplers in order (default: {})", fmt::join(sampling.samplers, ";")));
  fields
      .add(
          "--sampler-seq,--sampling-seq", ValueKind::kText, "samplers",
          [](const std::string& text) {
            std::vector<std::string> unknown;
            return known_samplers(samplers_lettered(text, unknown), unknown);
          },
          "The same with a letter for each, such as edskypmxt")
      .instead_of("samplers");
  fields
      .add(
          "--dry-sequence-breaker", ValueKind::kList, "dry_sequence_breakers",
          [](const std::string& text) { return text == "none" ? Json() : Json(unescaped(text)); },
          "A text that ends a repetition for DRY, or none; repeat the flag for more")
      .keeps_commas = true;
  fields.add("-l,--logit-bias", ValueKind::kList, "logit_bias", to_logit_bias,
             "Biases for tokens, such as 15043+1 or 15043-inf");
  const auto store_seed = [&sampling](const std::string& text) {
    const std::optional<std::int64_t> seed = parse_integer(trim(text));
    if (!seed) fail(ErrorKind::kInvalidArgument, "must be a whole number, not '{}'", text);
    // llama.cpp also spells -1 without a sign.
    if (*seed != -1 && *seed != std::int64_t{std::numeric_limits<std::uint32_t>::max()})
      sampling.seed = static_cast<std::uint64_t>(*seed);
  };
  flags.add_with("-s,--seed", ValueKind::kInteger, store_seed, "The seed; -1 for a random one")
      .by_default("-1");
}

void add_output_flags(FieldFlags fields) {
  const auto schema = [](const std::string& text) { return parse_json(text, "the schema"); };
  fields.add_text("--grammar", "grammar", "A GBNF grammar for requests with no format or tools");
  fields
      .add("--grammar-file", ValueKind::kPath, "grammar", read_edited_text, "The same, from a file")
      .instead_of("grammar");
  fields
      .add("-j,--json-schema", ValueKind::kJson, "json_schema", schema,
           "A JSON Schema in its place")
      .instead_of("grammar");
  fields
      .add(
          "-jf,--json-schema-file", ValueKind::kPath, "json_schema",
          [schema](const std::string& path) { return schema(read_edited_text(path)); },
          "The same, from a file")
      .instead_of("grammar");
  fields
      .add("-r,--reverse-prompt", ValueKind::kList, "stop", unescaped,
           "A stop text for requests that give none; repeat the flag for more")
      .keeps_commas = true;
  fields.add_bare("--ignore-eos", "ignore_eos", "Ban the end tokens");
  fields.add_bare("-sp,--special", "special", "Spell special tokens out in replies");
  fields.add_bare("--spm-infill", "spm_infill", "Put a gap's suffix before its prefix");
  fields.add(
      "--skip-chat-parsing,!--no-skip-chat-parsing", ValueKind::kBare, "parse_tool_calls",
      [](const std::string& text) { return !to_bool(text); },
      "Leave reasoning and calls in the content");
  fields.add("--embd-normalize", ValueKind::kInteger, "embd_normalize", to_int,
             "The p-norm that embeddings are divided by; -1 for none (default: 2)");
}

void add_reasoning_flags(Flags& flags, RequestDefaults& defaults) {
  FieldFlags fields(flags, defaults);
  flags
      .add_with(
          "-rea,--reasoning", ValueKind::kWord,
          [&defaults](const std::string& text) { defaults.thinking = to_bool_or_auto(text); },
          "Whether the model reasons first: on, off, or auto for as its template has it")
      .by_default("auto");
  add_limit_flag(flags, "--reasoning-budget", defaults.reasoning_budget,
                 "The most tokens of reasoning; -1 for no limit");
  fields.add_text("--reasoning-budget-message", "reasoning_budget_message",
                  "What the model is made to say when that budget is spent");
  fields.add(
      "--reasoning-effort", ValueKind::kText, "reasoning_effort",
      [](const std::string& text) { return text == "default" ? Json() : Json(text); },
      "The effort for templates that take one, such as low or high");
  fields.add_bare("--reasoning-preserve,!--no-reasoning-preserve", "reasoning_preserve",
                  "Have the template keep the reasoning of earlier turns, where it can");
  fields
      .add(
          "--reasoning-format", ValueKind::kText, "reasoning_format",
          [](const std::string& text) {
            const std::vector<std::string> words = {"auto", "deepseek", "deepseek-legacy", "none"};
            return words[to_choice(text, words)];
          },
          "auto and deepseek put reasoning in its own field; none leaves it in the content, as "
          "deepseek-legacy does in a stream")
      .by_default("auto");
}

std::string checked_template(std::string source) {
  if (builtin_template(source) || contains(source, "{{") || contains(source, "{%")) return source;
  fail(
      ErrorKind::kInvalidArgument,
      "'{:.60}' is neither a Jinja template nor one of llama.cpp's, such as chatml or llama3; give "
      "a Jinja file with --chat-template-file, or use the model's own",
      source);
}

void add_template_flags(Flags& flags, std::string& source, std::string& arguments) {
  flags.add_with(
      "--chat-template", ValueKind::kText,
      [&source](const std::string& text) { source = checked_template(text); },
      "A Jinja template's source, or the name of one of llama.cpp's (default: the model's own)");
  flags
      .add_with(
          "--chat-template-file", ValueKind::kPath,
          [&source](const std::string& path) { source = checked_template(read_edited_text(path)); },
          "The same, from a file")
      .instead_of("chat-template");
  flags
      .add_with(
          "--chat-template-kwargs", ValueKind::kJson,
          [&arguments](const std::string& text) {
            if (!parse_model_json(text, "the value").is_object())
              fail(ErrorKind::kInvalidArgument, R"(must be a JSON object, such as {{"a": 1}})");
            arguments = text;
          },
          "Variables for the template")
      .other_variable = "LLAMA_CHAT_TEMPLATE_KWARGS";
}

}  // namespace

void add_reply_flags(Flags& flags, RequestDefaults& defaults, std::string& chat_template) {
  add_sampling_flags(flags, defaults);
  add_limit_flag(flags, "-n,--n-predict,--predict", defaults.max_tokens,
                 "max_tokens for requests that give none; -1 for no limit");
  add_template_flags(flags, chat_template, defaults.template_arguments);
  add_reasoning_flags(flags, defaults);
  add_output_flags({flags, defaults});
  flags.add_bare("--prefill-assistant,!--no-prefill-assistant", defaults.prefill_assistant,
                 "Whether the reply continues a last message of the assistant's, as by default");
}

}  // namespace baton::cli
