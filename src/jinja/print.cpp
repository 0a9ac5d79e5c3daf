#include "jinja/print.h"

#include <algorithm>
#include <cmath>

#include "jinja/operators.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

/// What both Python and JSON write with a letter, or else the empty string.
std::string short_escape(char32_t c) {
  switch (c) {
    case '\\':
      return "\\\\";
    case '\n':
      return "\\n";
    case '\r':
      return "\\r";
    case '\t':
      return "\\t";
    default:
      return "";
  }
}

void add_string_repr(TextBuilder& out, const Text& text) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string quote = has('\'') && !has('"') ? "\"" : "'";
  out.add(text.is_markup() ? "Markup(" + quote : quote);
  add_escaped(out, text, quote + "\\", [&](char32_t c) -> std::string {
    const auto code = static_cast<unsigned>(c);
    if (std::cmp_equal(code, static_cast<int>(quote[0]))) return "\\" + quote;
    if (std::string known = short_escape(c); !known.empty() || is_printable(c)) return known;
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.add(text.is_markup() ? quote + ")" : quote);
}

std::string scalar_repr(const Value& value) {
  spend(4);
  if (value.is<Int>()) return fmt::to_string(value.integer());
  if (value.is<double>()) return float_repr(value.real());
  if (value.is<bool>()) return value.truthy() ? "True" : "False";
  if (value.is<None>()) return "None";
  return value.is<Undefined>() ? "Undefined" : fmt::format("<{}>", value.type_name());
}

void add_repr(TextBuilder& out, const Value& value) {
  check_depth();
  if (const Text* text = value.if_text()) {
    add_string_repr(out, *text);
  } else if (const List* list = value.if_list()) {
    const bool tuple = list->flavor == Flavor::kTuple;
    out.add(tuple ? "(" : "[");
    for (const Value& item : list->items) {
      if (&item != list->items.data()) out.add(", ");
      add_repr(out, item);
    }
    out.add(!tuple ? "]" : list->items.size() == 1 ? ",)" : ")");
  } else if (const Dict* dict = value.if_dict()) {
    out.add("{");
    for (const Dict::Entry& entry : dict->entries()) {
      if (&entry != dict->entries().data()) out.add(", ");
      add_repr(out, entry.first);
      out.add(": ");
      add_repr(out, entry.second);
    }
    out.add("}");
  } else if (const auto* space = dynamic_cast<const Namespace*>(value.if_object())) {
    out.add("<Namespace ");
    add_repr(out, space->members);
    out.add(">");
  } else {
    out.add(scalar_repr(value));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  Text take() { return out_.take(); }

  void write(const Value& value) {
    check_depth();
    const List* list = value.if_list();
    if (const Text* text = value.if_text()) {
      write_string(*text);
    } else if (list != nullptr && list->indexable()) {
      write_all("[", list->items, "]", [&](const Value& item) { write(item); });
    } else if (const Dict* dict = value.if_dict()) {
      write_dict(*dict);
    } else {
      out_.add(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.wrong_type("something that JSON can hold");
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
    return scalar_repr(value);
  }

  void write_string(const Text& text) {
    out_.add("\"");
    add_escaped(out_, text, "\"\\", [&](char32_t c) -> std::string {
      if (c == '"') return "\\\"";
      if (c == '\b') return "\\b";
      if (c == '\f') return "\\f";
      if (std::string known = short_escape(c); !known.empty()) return known;
      if (c >= ' ' && !style_.ensure_ascii) return "";
      const auto code = static_cast<unsigned>(c);
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    });
    out_.add("\"");
  }

  void write_dict(const Dict& dict) {
    Vector<const Dict::Entry*> entries;
    entries.reserve(dict.entries().size());
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, [](const Dict::Entry* a, const Dict::Entry* b) {
        return std::is_lt(compare(a->first, b->first));
      });
    }
    write_all("{", entries, "}", [&](const Dict::Entry* entry) {
      write_string(entry->first.is<Text>() ? entry->first.text() : Text(scalar(entry->first)));
      out_.add(style_.key_separator);
      write(entry->second);
    });
  }

  template <typename Members, typename Write>
  void write_all(std::string_view open, const Members& members, std::string_view close,
                 Write write_member) {
    out_.add(open);
    ++level_;
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (i > 0) out_.add(style_.item_separator);
      new_line();
      write_member(members[i]);
    }
    --level_;
    if (!members.empty()) new_line();
    out_.add(close);
  }

  void new_line() {
    if (!style_.indent) return;
    out_.add("\n");
    out_.repeat(*style_.indent, level_);
  }

  const JsonStyle& style_;
  TextBuilder out_;
  int level_ = 0;
};

}  // namespace

Text to_text(const Value& value) {
  if (const Text* text = value.if_text()) return *text;
  return value.is<Undefined>() ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  TextBuilder out;
  add_repr(out, value);
  return out.take();
}

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

Text to_json_text(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace baton::jinja
