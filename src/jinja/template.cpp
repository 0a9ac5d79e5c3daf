#include "jinja/template.h"

#include <map>

#include "jinja/builtins.h"
#include "jinja/evaluator.h"
#include "jinja/parser.h"

namespace baton::jinja {
namespace {

/// Where a JSON value stands, which decides whether its strings are marked.
enum class Origin { kTrusted, kForeign, kMessages, kMessage };

/// Keys and roles repeat in every message. Sharing them makes a pass over the messages faster.
class ShortStrings {
 public:
  Text get(std::string_view bytes, bool marked) {
    if (bytes.size() > 24) return Text(bytes, marked);
    if (const auto found = known_.find({marked, bytes}); found != known_.end())
      return found->second;
    Text text(bytes, marked);
    if (known_.size() < 256) known_.try_emplace({marked, bytes}, text);
    return text;
  }

 private:
  std::map<std::pair<bool, std::string_view>, Text> known_;
};

Value import_json(const Json& json, Origin origin, ShortStrings& strings) {
  check_depth();
  grant(kStepsPerInputValue);
  const bool marked = origin != Origin::kTrusted;
  const Origin inner = marked ? Origin::kForeign : Origin::kTrusted;
  if (json.is_string()) {
    const auto& bytes = json.get_ref<const std::string&>();
    grant(bytes.size() * kStepsPerInputByte);
    return strings.get(bytes, marked);
  }
  if (json.is_array()) {
    Items items;
    items.reserve(json.size());
    for (const Json& item : json) {
      items.push_back(
          import_json(item, origin == Origin::kMessages ? Origin::kMessage : inner, strings));
    }
    return make_list(std::move(items));
  }
  if (json.is_object()) {
    auto dict = make<Dict>();
    for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
      const bool role = origin == Origin::kMessage && key == "role" && item.is_string();
      dict->set(strings.get(key, marked),
                import_json(item, role ? Origin::kTrusted : inner, strings));
    }
    return dict;
  }
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<std::uint64_t>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number_float()) return json.get<double>();
  return None{};
}

/// The value of each of the program's symbols. What it does not name is not converted.
Items import_variables(const Program& program, const Json& trusted, const Json& foreign) try {
  Items values(program.symbols.size());
  ShortStrings strings;
  for (const auto& [name, symbol] : program.symbols) {
    if (const auto theirs = foreign.find(name); theirs != foreign.end()) {
      values[symbol] =
          import_json(*theirs, name == "messages" ? Origin::kMessages : Origin::kForeign, strings);
    } else if (const auto ours = trusted.find(name); ours != trusted.end()) {
      values[symbol] = import_json(*ours, Origin::kTrusted, strings);
    } else {
      values[symbol] = find_global(name).value_or(Undefined{&name});
    }
  }
  return values;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kInvalidArgument) throw;
  reject("the chat template's input is too large: {}", error.what());
}

}  // namespace

Template::Template(std::string_view source) : program_(parse(source)) {}

MarkedText Template::render(const Json& trusted, const Json& foreign,
                            const std::function<bool()>& is_cancelled) const {
  reset_budget(is_cancelled ? &is_cancelled : nullptr);
  const CycleBreaker breaker;
  const Text text = Evaluator(import_variables(*program_, trusted, foreign)).run(*program_);
  return {std::string(text.view()), text.foreign_spans()};
}

}  // namespace baton::jinja
