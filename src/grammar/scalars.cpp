#include "grammar/scalars.h"

#include <cmath>

#include "grammar/formats.h"
#include "grammar/strings.h"

namespace baton::schema {
namespace {

const std::string& text_in(const Json* value) { return value->get_ref<const std::string&>(); }

/// The texts that meet the patterns and formats. Nothing if none of them is enforced.
std::optional<Automaton> patterned_texts(Document& document, const Shape& shape) {
  std::optional<Automaton> texts;
  for (const std::string_view name : {"pattern", "format"}) {
    for (const auto& [node, value] : shape.all(name)) {
      const bool is_format = name == "format";
      const Automaton* own = is_format ? format_automaton(text_in(value))
                                       : document.regex(text_in(value), Match::kSurely);
      const auto narrow = [&](Effort& effort) {
        effort.spend(8 * own->states.size());
        Automaton both = texts ? combine(*texts, Combination::kBoth, *own, effort) : *own;
        // Only a format's usual texts are known, so others may yet meet the pattern.
        if (is_format && both.empty()) throw Infeasible();
        texts = std::move(both);
      };
      if (own == nullptr || !document.attempt(narrow)) document.name_unenforced(node, name);
    }
  }
  return texts;
}

bool is_bounded_uri(const Shape& shape) {
  const auto formats = shape.all("format");
  return formats.size() == 1 && *formats[0].second == "uri" && shape.all("pattern").empty() &&
         shape.length.most != Count::kAny &&
         (shape.length & kBoundedUriLength) == kBoundedUriLength;
}

/// As validators work it out: in floating point, unless both are integers.
bool is_multiple(const Json& value, const Json& step) {
  if (step.is_number_integer()) return std::fmod(number_of(value), number_of(step)) == 0;
  const double quotient = value.get<double>() / step.get<double>();
  return std::isfinite(quotient) && std::trunc(quotient) == quotient;
}

bool meets_string_keywords(Document& document, const Shape& shape, const std::string& text) {
  for (const auto& [node, pattern] : shape.all("pattern")) {
    const Automaton* matches = document.regex(text_in(pattern), Match::kSurely);
    if (matches == nullptr) document.name_unenforced(node, "pattern");
    if (matches != nullptr && !matches->accepts(text)) return false;
  }
  for (const auto& [node, format] : shape.all("format")) {
    const Automaton* usual = format_automaton(text_in(format));
    if (usual == nullptr || !usual->accepts(text)) document.name_unenforced(node, "format");
  }
  return true;
}

}  // namespace

std::string strings_of(Document& document, const Shape& shape, bool has_python) {
  GrammarRules& rules = document.rules();
  if (shape.length.is_empty()) return "";
  if (is_bounded_uri(shape) && !has_python)
    return rules.add("string", in_quotes(bounded_uri(rules)));
  if (const std::optional<Automaton> texts = patterned_texts(document, shape)) {
    if (texts->empty()) return "";
    std::string expression;
    const auto write = [&](Count length) {
      return document.attempt([&](Effort& effort) {
        const Automaton fitting = with_length(*texts, length, true, effort);
        if (fitting.empty() && !shape.all("format").empty()) throw Infeasible();
        effort.spend(bytes_of(fitting));
        expression = fitting.empty() ? "" : string_in(rules, fitting, has_python);
      });
    };
    if (write(shape.length)) return expression;
    if (shape.length.most != Count::kAny && write({shape.length.least})) {
      name_all(document, shape, "maxLength");
      return expression;
    }
    if (shape.length.least > 0 && write({})) {
      name_all(document, shape, "minLength");
      name_all(document, shape, "maxLength");
      return expression;
    }
    name_all(document, shape, "pattern");
    name_all(document, shape, "format");
  }
  return string_of_length(rules, shape.length, has_python);
}

std::string numbers_of(Document& document, const Shape& shape) {
  const bool is_integer = (shape.types & kFraction) == 0;
  std::string expression;
  const Json* enforced = nullptr;
  for (const auto& [node, value] : shape.all("multipleOf")) {
    const auto step = value->get<double>();
    const auto write = [&](Effort& effort) {
      expression = number_in(document.rules(), shape.interval, is_integer, step, effort);
    };
    if (enforced == nullptr && document.attempt(write)) enforced = value;
    // Validators divide in binary, where 0.07 is no multiple of 0.01.
    const bool is_exact = std::trunc(step * 64) == step * 64;
    if (enforced == nullptr || *enforced != *value || !is_exact)
      document.name_unenforced(node, "multipleOf");
  }
  if (enforced != nullptr) return expression;
  Effort effort;
  expression = number_in(document.rules(), shape.interval, is_integer, 0, effort);
  document.spend((Count::kAny - effort.left) / 8);
  return expression;
}

Automaton texts_of(Document& document, const Shape& shape, Effort& effort) {
  const std::optional<Automaton> texts = patterned_texts(document, shape);
  return with_length(texts ? *texts : Automaton::of_any_text(), shape.length, false, effort);
}

std::map<std::string, const Json*> literals_of(Shapes& shapes, const Shape& shape) {
  Document& document = shapes.document();
  std::map<std::string, const Json*> kept;
  if (!shape.literals) return kept;
  const auto steps = shape.all("multipleOf");
  Types types = 0;
  for (const auto& [identity, value] : *shape.literals) {
    document.spend((1 + shape.nodes.size()) * (1 + (identity.size() / 16)));
    bool is_on_steps = true;
    for (const auto& [node, step] : steps)
      is_on_steps &= !value->is_number() || is_multiple(*value, *step);
    if (!is_on_steps) continue;
    if (value->is_string() && (shape.constrained & kString) != 0 &&
        !meets_string_keywords(document, shape, text_in(value))) {
      continue;
    }
    types |= type_of(*value);
    kept.emplace(identity, value);
  }
  for (const Node node : shape.nodes) {
    for (const auto& [name, about] : shapes.assertions(node).structural) {
      if ((about & types) != 0) document.name_unenforced(node, name);
    }
  }
  return kept;
}

}  // namespace baton::schema
