#include "chat/formats.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "chat/pattern.h"

namespace baton {
namespace {

const std::vector<CallFormat> kCallFormats = {
    {.name = "Hermes",
     .heads = {R"(<tool_call>~{~"name"~:~"$name"~,~"arguments"~:~)"},
     .tail = "~}~</tool_call>",
     .sloppy_heads = {R"(<tool_call>~{~"arguments"~:~$json~,~"name"~:~"$name")",
                      R"p(<tool_call>~{~"name"~:~"$name"(~,~"parameters"~:~))p",
                      R"p({~"(tool_)name"~:~"$name"~,~"arguments"~:~)p"}},
    {.name = "gpt-oss",
     .heads = {" to=functions.$name<|channel|>commentary~(<|constrain|>)(json)<|message|>~",
               "<|channel|>commentary to=functions.$name( json)(~<|constrain|>json)<|message|>~",
               "<|channel|>analysis to=functions.$name( json)(~<|constrain|>json)<|message|>~"},
     .stop = "<|call|>",
     .is_single = true},
    {.name = "GigaChat",
     .heads =
         {R"p((<|message_sep|>~)function call<|role_sep|>~{~"name"~:~"$name"~,~"arguments"~:~)p"},
     .tail = "~}(<|message_sep|>)",
     .is_single = true},
    {.name = "Functionary 3.2", .heads = {">>>$name\n"}, .leading_heads = {"$name\n"}},
    {.name = "Llama 3",
     .tail = "~}",
     .leading_heads =
         {R"p((<|python_tag|>~){~("type"~:~"function"~,~)"name"~:~"$name"~,~"parameters"~:~)p"},
     .sloppy_heads = {R"p((<|python_tag|>~){~"name"~:~"$name"~,~"arguments"~:~)p"},
     .stop = "<|eom_id|>",
     .is_single = true},
};

const std::vector<Framing> kFramings = {
    {.sign = "<|channel|>analysis",
     .start = "<|channel|>analysis<|message|>",
     .end = "<|end|>",
     .bridge = "<|start|>assistant",
     .content_start = "<|channel|>final(~<|constrain|>$id)<|message|>",
     .noise = {"<|channel|>commentary<|message|>"},
     .stop = "<|return|>",
     .excludes_content = true},
    {.sign = "<|begin|>assistant<|think|>",
     .start = "<|think|>",
     .end = "<|end|>",
     .bridge = "<|begin|>assistant",
     .content_start = "<|content|>",
     .stop = "<|flush|>"},
    {.sign = "<channel|>", .start = "<|channel>thought", .end = "<channel|>"},
    {.sign = "[/THINK]", .start = "[THINK]", .end = "[/THINK]"},
    {.sign = "<|inner_suffix|>", .start = "<|inner_prefix|>", .end = "<|inner_suffix|>"},
    {.sign = "[BEGIN FINAL RESPONSE]",
     .start = "Here are my reasoning steps:",
     .end = "[BEGIN FINAL RESPONSE]",
     .noise = {"[END FINAL RESPONSE]"},
     .before_end = "\n",
     .after_end = "\n"},
    {.sign = ">>>all", .content_start = "all\n", .noise = {">>>all\n"}},
};

const Framing kUsualFraming = {.sign = "think>",
                               .start = "<think>",
                               .end = "</think>",
                               .before_end = "\n",
                               .after_end = "\n\n"};

/// The names that `ModelInfo::tool_format` has for formats with these markers.
constexpr auto kFamilies = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"<seed:tool_call>", "Seed"},
    {"<parameter=", "Qwen3-Coder"},
    {"<arg_key>", "GLM"},
    {"<minimax:tool_call>", "MiniMax"},
    {"function<｜tool▁sep｜>", "DeepSeek R1"},
    {"<｜tool▁sep｜>", "DeepSeek V3.1"},
    {"<｜DSML｜function_calls>", "DeepSeek V3.2"},
    {"[ARGS]", "Mistral with [ARGS]"},
    {"[TOOL_CALLS]", "Mistral"},
    {"<|tool_call_begin|>", "Kimi"},
    {"<|tool_call>", "Gemma"},
    {"<TOOLCALL>", "Nemotron"},
    {"<tool_calls>[", "Apriel"},
    {"<|tools_prefix|>", "Apertus"},
    {"Action:", "Command R"},
    {"<|tool_call:begin|>", "Solar"},
    {"<function=", "Functionary 3.1"},
});

/// The first literal text of a pattern, after any white space.
std::string first_literal(std::string_view pattern) {
  return literal_start(pattern.substr(std::min(pattern.find_first_not_of('~'), pattern.size())));
}

}  // namespace

std::string CallFormat::spell_key(std::string_view key) const {
  return escapes_keys ? replaced(replaced(key, "&", "&amp;"), "\"", "&quot;") : std::string(key);
}

std::string CallFormat::read_key(std::string_view spelled) const {
  return escapes_keys ? replaced(replaced(spelled, "&quot;", "\""), "&amp;", "&")
                      : std::string(spelled);
}

std::vector<std::string> CallFormat::value_endings(bool is_text) const {
  if (contains(parameter_end, "$key")) return {literal_pattern(literal_start(parameter_end))};
  const std::string end = (is_text ? literal_pattern(quote) : "") + parameter_end;
  // After a tag, the next marker's first character is enough. A grammar then takes over early.
  const bool is_tag = contains(parameter_end, "<");
  std::vector<std::string> endings;
  for (const std::string& next : {parameter_separator + parameter_start,
                                  tail + "~" + separator + "~" + heads.at(0), tail + "~" + close}) {
    const std::string first = first_literal(next).substr(0, 1);
    const bool is_short = is_tag && !first.empty() && static_cast<unsigned char>(first[0]) < 0x80;
    std::string ending = end + "~" + (is_short ? literal_pattern(first) : next);
    if (std::ranges::count(endings, ending) == 0) endings.push_back(std::move(ending));
  }
  return endings;
}

std::vector<std::string> CallFormat::sloppy_endings() const {
  if (!parameter_end.starts_with("\n<")) return {};
  const std::string end = parameter_end.substr(1) + "~";
  return {end + literal_pattern(first_literal(parameter_start)),
          end + literal_pattern(first_literal(tail))};
}

std::span<const CallFormat> fixed_formats() { return kCallFormats; }

const CallFormat& emulated_format() { return kCallFormats.front(); }

std::string family_of(const CallFormat& format) {
  const std::string markers =
      spell_pattern(format.open + format.heads.at(0) + format.parameter_start);
  const auto* const family = std::ranges::find_if(
      kFamilies, [&](const auto& one) { return contains(markers, one.first); });
  return std::string(family == kFamilies.end() ? "derived" : family->second);
}

std::span<const Framing> fixed_framings() { return kFramings; }

const Framing& usual_framing() { return kUsualFraming; }

}  // namespace baton
