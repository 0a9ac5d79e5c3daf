#include <algorithm>
#include <ctime>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/raised.h"

namespace baton::jinja {
namespace {

class BoundBuiltin final : public Object {
 public:
  BoundBuiltin(Builtin function, Value self) : function_(function), self_(std::move(self)) {}

  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return function_(self_, arguments); }

 private:
  Builtin function_;
  Value self_;
};

class Joiner final : public Object {
 public:
  explicit Joiner(Text separator) : separator_(std::move(separator)) {}

  std::string_view type_name() const override { return "Joiner"; }
  bool callable() const override { return true; }
  Value call(With /*arguments*/) override {
    return std::exchange(used_, true) ? separator_ : Text();
  }

 private:
  Text separator_;
  bool used_ = false;
};

class Cycler final : public Object {
 public:
  explicit Cycler(Items items) : items_(std::move(items)) {
    if (items_.empty()) reject("there is nothing to cycle through");
  }

  std::string_view type_name() const override { return "Cycler"; }

  Value attribute(std::string_view name) override {
    if (name == "next") return bind_builtin(next, shared_from_this());
    if (name == "reset") return bind_builtin(reset, shared_from_this());
    return name == "current" ? items_[turns_ % items_.size()] : Value();
  }

 private:
  static Value next(Self self, With /*arguments*/) {
    auto& cycler = *static_cast<Cycler*>(self.if_object());
    return cycler.items_[cycler.turns_++ % cycler.items_.size()];
  }

  static Value reset(Self self, With /*arguments*/) {
    static_cast<Cycler*>(self.if_object())->turns_ = 0;
    return None{};
  }

  Items items_;
  std::size_t turns_ = 0;
};

Value make_range(Self /*self*/, With with) {
  const auto [start, step, count] = range_of(with);
  Items items;
  items.reserve(static_cast<std::size_t>(count));
  for (Int i = 0; i < count; ++i) items.emplace_back(start + i * step);
  return make_list(std::move(items), Flavor::kRange);
}

Value strftime_now(Self /*self*/, With with) {
  const Text& pattern = with.need(0, "format").text();
  constexpr std::size_t kMaxPatternBytes = 1024;
  if (pattern.size() > kMaxPatternBytes) reject("a time format is over {} bytes", kMaxPatternBytes);
  spend(500 + pattern.size() * 4);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::string text(64 + pattern.size() * 16, '\0');
  text.resize(std::strftime(text.data(), text.size(), std::string(pattern.view()).c_str(), &local));
  return Text(text, pattern.any_foreign());
}

}  // namespace

Range range_of(const Arguments& with) {
  const bool from_zero = with.positional.size() < 2;
  const Int start = from_zero ? 0 : with.positional[0].integer();
  const Int stop = with.need(from_zero ? 0 : 1, "stop").integer();
  const Int step = with.get(2, "step", 1).integer();
  if (step == 0) reject("a range's step cannot be zero");
  const Int count = std::max<Int>((stop - start + step + (step > 0 ? -1 : 1)) / step, 0);
  if (count > kMaxRange) reject("a range has more than {} items", kMaxRange);
  return {start, step, count};
}

Builtin find_in(const Builtins& table, std::string_view name) {
  // The name may be any string of a client's, which is not worth hashing.
  if (name.size() > 32) return nullptr;
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

Value bind_builtin(Builtin function, Value self) {
  return make<BoundBuiltin>(function, std::move(self));
}

std::optional<Value> find_global(std::string_view name) {
  static const Builtins kGlobals = {
      {"range", make_range},
      {"strftime_now", strftime_now},
      {"raise_exception",
       [](Self, With with) -> Value {
         throw Raised(std::string(to_text(with.need(0, "message")).view()));
       }},
      {"dict",
       [](Self, With with) -> Value {
         auto dict = make<Dict>();
         dict->update(with);
         return dict;
       }},
      {"namespace",
       [](Self, With with) -> Value {
         auto space = make<Namespace>();
         space->members->update(with);
         return space;
       }},
      {"cycler", [](Self, With with) -> Value { return make<Cycler>(with.positional); }},
      {"joiner",
       [](Self, With with) -> Value {
         return make<Joiner>(to_text(with.get(0, "sep", Text(", "))));
       }},
  };
  const Builtin function = find_in(kGlobals, name);
  if (function == nullptr) return std::nullopt;
  return bind_builtin(function, None{});
}

}  // namespace baton::jinja
