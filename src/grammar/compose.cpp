#include "grammar/compose.h"

#include <fmt/format.h>

#include <cctype>
#include <map>
#include <span>
#include <utility>

#include "base/text.h"

namespace baton::schema {
namespace {

/// Longer repetitions are made of blocks of this many.
constexpr std::int64_t kBlock = 512;

std::string written_out(GrammarRules& rules, const std::string& item, Count count) {
  if (count.most == 0) return "";
  if (count.most == 1) return count.least == 1 ? item : item + "?";
  return rules.add("n", fmt::format("{}{{{},{}}}", item, count.least, count.most), count.most + 1);
}

std::string exactly(GrammarRules& rules, const std::string& item, std::int64_t count) {
  if (count <= kBlock) return written_out(rules, item, {count, count});
  return in_turn({exactly(rules, exactly(rules, item, kBlock), count / kBlock),
                  exactly(rules, item, count % kBlock)});
}

std::string up_to(GrammarRules& rules, const std::string& item, std::int64_t count) {
  if (count <= kBlock) return written_out(rules, item, {0, count});
  const std::string block = exactly(rules, item, kBlock);
  const std::int64_t blocks = count / kBlock;
  return rules.add(
      "n", either({in_turn({up_to(rules, block, blocks - 1), up_to(rules, item, kBlock - 1)}),
                   in_turn({exactly(rules, block, blocks), up_to(rules, item, count % kBlock)})}));
}

/// `sequences` are sorted, differ, and agree before `from`.
std::string factored_from(GrammarRules& rules, std::span<const Sequence> sequences,
                          std::size_t from) {
  std::vector<std::string> alternatives;
  while (!sequences.empty()) {
    const Sequence& first = sequences.front();
    std::size_t alike = 1;
    while (from < first.size() && alike < sequences.size() && sequences[alike][from] == first[from])
      ++alike;
    const auto end = std::ranges::mismatch(first, sequences[alike - 1]).in1;
    Sequence parts(first.begin() + from, end);
    if (alike > 1) {
      parts.push_back(
          rules.add("or", factored_from(rules, sequences.first(alike), end - first.begin())));
    }
    alternatives.push_back(in_turn(parts));
    sequences = sequences.subspan(alike);
  }
  return either(alternatives);
}

bool continues_character(const std::string& text, std::size_t at) {
  return at < text.size() && is_continuation(text[at]);
}

/// `texts` are sorted, differ, and agree before `from`.
std::optional<std::string> text_tree(GrammarRules& rules, std::span<const std::string> texts,
                                     std::size_t from) {
  constexpr std::size_t kFew = 8;
  constexpr std::size_t kMaxBranches = 3000;
  const bool is_flat = texts.size() <= kFew;
  std::vector<std::string> alternatives;
  while (!texts.empty()) {
    const std::string& first = texts.front();
    std::size_t width = 1;
    while (continues_character(first, from + width)) ++width;
    std::size_t alike = 1;
    while (!is_flat && alike < texts.size() &&
           texts[alike].compare(from, width, first, from, width) == 0) {
      ++alike;
    }
    std::size_t end = std::ranges::mismatch(first, texts[alike - 1]).in1 - first.begin();
    while (continues_character(first, end)) --end;
    alternatives.push_back(gbnf_literal(first.substr(from, end - from)));
    if (alike > 1) {
      const auto rest = text_tree(rules, texts.first(alike), end);
      if (!rest) return std::nullopt;
      alternatives.back() += " " + *rest;
    }
    texts = texts.subspan(alike);
  }
  if (alternatives.size() > kMaxBranches) return std::nullopt;
  return alternatives.size() == 1 ? alternatives.front() : rules.add("e", either(alternatives));
}

template <typename Item>
void sort_without_repeats(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

}  // namespace

std::string in_turn(const Sequence& parts) {
  std::string text;
  for (const std::string& part : parts) {
    if (!text.empty() && !part.empty()) text += ' ';
    text += part;
  }
  return text;
}

std::string either(const std::vector<std::string>& alternatives) {
  if (alternatives.size() == 1) return alternatives.front();
  std::string body;
  for (const std::string& alternative : alternatives) {
    if (!body.empty()) body += " | ";
    body += alternative.empty() ? "\"\"" : alternative;
  }
  return body;
}

std::string named(GrammarRules& rules, std::string_view hint, std::string body) {
  const auto is_in_name = [](unsigned char c) { return c == '-' || std::isalnum(c) != 0; };
  if (std::ranges::all_of(body, is_in_name)) return body;
  return rules.add(hint, std::move(body));
}

std::string repeat(GrammarRules& rules, const std::string& item, Count count) {
  if (count.most == 0) return "";
  const std::string name = named(rules, "item", item);
  if (count.most <= kBlock) return written_out(rules, name, count);
  const std::string more =
      count.most == Count::kAny ? name + "*" : up_to(rules, name, count.most - count.least);
  return in_turn({exactly(rules, name, count.least), more});
}

std::string factored(GrammarRules& rules, std::vector<Sequence> sequences) {
  sort_without_repeats(sequences);
  return factored_from(rules, sequences, 0);
}

std::optional<std::string> any_text_of(GrammarRules& rules, std::vector<std::string> texts) {
  constexpr std::size_t kMaxTextBytes = std::size_t{160} << 10;
  sort_without_repeats(texts);
  // What a tree of them takes: each text's own end, and its share of the rules.
  std::size_t bytes = 0;
  std::size_t whole_bytes = 0;
  std::string_view previous;
  for (const std::string& text : texts) {
    bytes += 12 + (text.end() - std::ranges::mismatch(text, previous).in1);
    whole_bytes += text.size();
    previous = text;
  }
  if (whole_bytes > 4 * kMaxTextBytes) return std::nullopt;
  if (bytes > kMaxTextBytes && texts.size() < 2000) return std::nullopt;
  // Equal subtrees share a rule, so many regular texts may yet fit.
  if (bytes > kMaxTextBytes / 4) {
    GrammarRules trial;
    if (!text_tree(trial, texts, 0) || trial.size() > kMaxTextBytes) return std::nullopt;
  }
  return text_tree(rules, texts, 0);
}

bool has_room(const GrammarRules& rules, std::size_t bytes) {
  constexpr std::size_t kSmall = 512;
  constexpr std::size_t kLarge = std::size_t{48} << 10;
  constexpr std::size_t kCrowded = std::size_t{128} << 10;
  constexpr std::size_t kAllCrowded = std::size_t{1} << 20;
  return bytes <= kSmall || (bytes <= kLarge && rules.size() + bytes <= kAllCrowded &&
                             rules.size() - rules.schema_start + bytes <= kCrowded);
}

std::vector<int> post_order(std::size_t size,
                            const std::function<std::vector<int>(int)>& successors) {
  std::vector<int> order;
  std::vector<bool> is_seen(size);
  std::vector<std::pair<int, std::vector<int>>> path;
  const auto enter = [&](int node) {
    if (is_seen[node]) return;
    is_seen[node] = true;
    path.emplace_back(node, successors(node));
  };
  for (enter(0); !path.empty();) {
    auto& [node, waiting] = path.back();
    if (waiting.empty()) {
      order.push_back(node);
      path.pop_back();
    } else {
      const int next = waiting.back();
      waiting.pop_back();
      enter(next);
    }
  }
  return order;
}

std::string add_graph(GrammarRules& rules, std::string_view hint, const std::vector<int>& order,
                      const std::function<std::string(int, const NameOf&)>& body) {
  std::map<int, std::string> names;
  const NameOf name_of = [&](int node) {
    if (!names.contains(node)) names[node] = rules.reserve(hint);
    return names[node];
  };
  for (const int node : order) {
    std::string text = body(node, name_of);
    if (names.contains(node)) {
      rules.define(names[node], std::move(text));
    } else {
      names[node] = named(rules, hint, std::move(text));
    }
  }
  return names[order.back()];
}

}  // namespace baton::schema
