#include "grammar/document.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"

namespace baton::schema {
namespace {

constexpr std::size_t kMaxSteps = 4'000'000;
constexpr std::size_t kMaxGrammarBytes = std::size_t{250} << 10;
/// For automata: one of them, those of one schema, and those of one grammar.
constexpr std::int64_t kEffortOfOne = 2'000'000;
constexpr std::int64_t kEffortOfSchema = 10'000'000;
constexpr std::int64_t kEffortOfGrammar = 40'000'000;

std::string text_of(Node node, std::string_view name) {
  const Json* value = keyword(node, name);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

std::string shortened(std::string_view text) {
  constexpr std::size_t kLength = 80;
  return printable(text.substr(0, kLength)) + (text.size() > kLength ? "..." : "");
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    unsigned char byte = 0;
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    result += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return result;
}

}  // namespace

const Json* keyword(Node node, std::string_view name) {
  if (!node->is_object()) return nullptr;
  for (const auto& [key, value] : node->get_ref<const Json::object_t&>()) {
    if (key == name) return value.is_null() && name != "const" ? nullptr : &value;
  }
  return nullptr;
}

void Document::index() {
  if (!origins_.empty()) return;
  for (const Json* top : {&root_, &schema_}) {
    if (!origins_.try_emplace(top).second) continue;
    for (std::vector<const Json*> waiting{top}; !waiting.empty();) {
      const Json* value = waiting.back();
      waiting.pop_back();
      const auto enter = [&](const Json& child, const std::string* key) {
        origins_[&child] = {value, key};
        if (child.is_structured()) waiting.push_back(&child);
      };
      if (value->is_array()) {
        for (const Json& child : *value) enter(child, nullptr);
      } else if (value->is_object()) {
        for (const auto& [key, child] : value->get_ref<const Json::object_t&>()) {
          enter(child, &key);
          if (!child.is_string()) continue;
          const auto& name = child.get_ref<const std::string&>();
          if (key == "$anchor" || key == "$dynamicAnchor") identified_.emplace("#" + name, value);
          if (key == "$id")
            identified_.emplace(name.substr(0, name.size() - name.ends_with('#')), value);
        }
      }
    }
  }
}

std::string Document::place_of(Node node) {
  index();
  std::string place;
  for (Origin origin = origins_[node]; origin.parent != nullptr; origin = origins_[node]) {
    const std::string step = origin.key == nullptr
                                 ? std::to_string(node - &origin.parent->front())
                                 : replaced(replaced(shortened(*origin.key), "~", "~0"), "/", "~1");
    place.insert(0, "/" + step);
    node = origin.parent;
  }
  return "#" + place;
}

Node Document::resource_of(Node node) {
  for (; node != nullptr; node = origins_[node].parent) {
    spend(1 + (node->is_object() ? node->size() / 16 : 0));
    const std::string id = text_of(node, "$id");
    if (!id.empty() && id.front() != '#') return node;
  }
  return &root_;
}

Node Document::follow(Node from, const std::string& fragment) {
  if (!fragment.empty() && fragment.front() != '/') {
    for (auto [at, end] = identified_.equal_range("#" + fragment); at != end; ++at) {
      if (resource_of(at->second) == from) return at->second;
    }
    return nullptr;
  }
  for (std::size_t at = 0; at < fragment.size() && from != nullptr;) {
    const std::size_t end = std::min(fragment.find('/', at + 1), fragment.size());
    const std::string step =
        replaced(replaced(fragment.substr(at + 1, end - at - 1), "~1", "/"), "~0", "~");
    spend(1 + (from->size() / 16));
    if (from->is_array()) {
      const std::int64_t i = parse_integer(step).value_or(-1);
      from = i >= 0 && std::cmp_less(i, from->size()) ? &(*from)[i] : nullptr;
    } else {
      from = keyword(from, step);
    }
    at = end;
  }
  return from;
}

Node Document::resolve(Node node) {
  index();
  const std::string reference = text_of(node, "$ref");
  const std::size_t hash = std::min(reference.find('#'), reference.size());
  const std::string fragment =
      percent_decoded(std::string_view(reference).substr(std::min(hash + 1, reference.size())));
  Node resource = resource_of(node);
  if (hash > 0) {
    const auto found = identified_.find(reference.substr(0, hash));
    if (found == identified_.end()) {
      refuse(node, fmt::format("refers to '{}', which is outside it and is not fetched",
                               shortened(reference)));
    }
    resource = found->second;
  }
  Node target = follow(resource, fragment);
  if (target == nullptr && hash == 0) target = follow(&root_, fragment);
  if (target == nullptr)
    refuse(node, fmt::format("refers to '{}', which does not exist", shortened(reference)));
  return target;
}

void Document::refuse(Node node, std::string_view problem) {
  fail(ErrorKind::kInvalidArgument, "the schema at {} {}", place_of(node), problem);
}

void Document::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) refuse(&schema_, "is too complex: it takes too many steps to compile");
  if (rules_.size() - rules_.schema_start > kMaxGrammarBytes) {
    refuse(&schema_,
           fmt::format("is too large: its grammar is over {}", format_bytes(kMaxGrammarBytes)));
  }
}

bool Document::attempt(const std::function<void(Effort&)>& construct) {
  const std::int64_t allowed =
      std::min({kEffortOfOne, kEffortOfSchema - effort_, kEffortOfGrammar - rules_.effort});
  Effort effort{allowed};
  bool is_done = true;
  try {
    construct(effort);
  } catch (const Infeasible&) {
    is_done = false;
  }
  const std::int64_t spent = allowed - std::max<std::int64_t>(0, effort.left);
  effort_ += spent;
  rules_.effort += spent;
  spend(16);
  return is_done;
}

const Automaton* Document::regex(const std::string& pattern, Match match) {
  spend(1 + (pattern.size() / 64));
  const auto [place, is_new] = regexes_.try_emplace({pattern, match});
  std::optional<Automaton>& automaton = place->second;
  if (is_new) attempt([&](Effort& effort) { automaton = compile_regex(pattern, match, effort); });
  return automaton ? &*automaton : nullptr;
}

void Document::name_unenforced(Node node, std::string_view name) {
  if (!is_named_.emplace(node, name).second) return;
  spend(64);
  named_.emplace_back(node, name);
}

std::vector<std::string> Document::unenforced() {
  std::vector<std::string> lines;
  for (const auto& [node, name] : named_) {
    lines.push_back(fmt::format("{} at {}", name, place_of(node)));
    spend(lines.back().size() / 4);
  }
  return lines;
}

}  // namespace baton::schema
