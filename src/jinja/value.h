#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>

#include "jinja/budget.h"
#include "jinja/text.h"

namespace baton::jinja {

/// Wide enough for every integer that JSON's parser yields, signed or not.
using Int = __int128_t;

struct Undefined {
  /// What was looked for, if that is a name in the template, which owns it.
  const std::string* name = nullptr;
};

struct None {};

class Object;
struct List;
class Dict;
struct Arguments;
using ObjectPtr = std::shared_ptr<Object>;
using ListPtr = std::shared_ptr<List>;
using DictPtr = std::shared_ptr<Dict>;

/// A Python value. Copies share strings and containers.
class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(undefined) {}
  Value(None none) : data_(none) {}
  template <std::same_as<bool> Bool>
  Value(Bool truth) : data_(std::in_place_type<bool>, truth) {}
  template <typename Number>
    requires(std::same_as<Number, Int> || (std::integral<Number> && !std::same_as<Number, bool>))
  Value(Number number) : data_(std::in_place_type<Int>, number) {}
  Value(double number) : data_(number) {}
  Value(Text text) : data_(std::move(text)) {}
  Value(ListPtr list) : data_(std::move(list)) {}
  Value(DictPtr dict) : data_(std::move(dict)) {}
  template <typename Other>
  Value(std::shared_ptr<Other> object) : data_(std::in_place_type<ObjectPtr>, std::move(object)) {}

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(data_);
  }
  /// A bool is an integer too, as in Python.
  bool is_integral() const { return is<Int>() || is<bool>(); }
  bool is_number() const { return is_integral() || is<double>(); }
  bool may_hold_values() const { return is<ListPtr>() || is<DictPtr>() || is<ObjectPtr>(); }

  /// Null for another type.
  const Text* if_text() const { return std::get_if<Text>(&data_); }
  List* if_list() const { return pointee<List>(); }
  Dict* if_dict() const { return pointee<Dict>(); }
  Object* if_object() const { return pointee<Object>(); }

  /// Each accessor throws for a value of another type.
  const Text& text() const;
  Int integer() const;
  /// An integer for counting or indexing, clamped so that sums of two cannot overflow.
  std::int64_t count() const;
  double real() const;

  bool truthy() const;
  std::string_view type_name() const;

  /// Throws, naming what is missing, for an undefined value.
  void require_defined() const;
  [[noreturn]] void wrong_type(std::string_view wanted) const;

 private:
  template <typename T>
  T* pointee() const {
    const auto* pointer = std::get_if<std::shared_ptr<T>>(&data_);
    return pointer != nullptr ? pointer->get() : nullptr;
  }

  std::variant<Undefined, None, bool, Int, double, Text, ListPtr, DictPtr, ObjectPtr> data_;
};

using Items = Vector<Value>;

/// Whatever can hold values. It belongs to one render, and must come from `make`.
class Object : public std::enable_shared_from_this<Object> {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual Value attribute(std::string_view /*name*/) { return {}; }
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& arguments);

  /// Call before storing a value in an object that already exists, since that may close a cycle.
  /// The object then lives until the `CycleBreaker` ends.
  void may_join_cycle();

  /// Deletes without recursion, however deeply objects are nested.
  static void destroy(Object* object) noexcept;

 protected:
  /// Drops the values that were stored after `may_join_cycle`.
  virtual void release() {}

 private:
  friend class CycleBreaker;

  Object* next_to_destroy_ = nullptr;
  ObjectPtr next_suspect_;
  bool suspect_ = false;
};

/// At its end, frees the cycles that this thread has made.
class CycleBreaker {
 public:
  CycleBreaker();
  CycleBreaker(const CycleBreaker&) = delete;
  CycleBreaker& operator=(const CycleBreaker&) = delete;
  ~CycleBreaker();

 private:
  friend class Object;

  ObjectPtr suspects_;
};

template <typename T, typename... Args>
std::shared_ptr<T> make(Args&&... args) {
  charge_memory(sizeof(T));
  const auto destroy = [](T* object) {
    thread_budget.memory_bytes -= sizeof(T);
    Object::destroy(object);
  };
  return {new T(std::forward<Args>(args)...), destroy, Metered<T>()};
}

/// Python's sequences differ in how they print and in what they allow.
enum class Flavor {
  kList,
  kTuple,
  kRange,
  kView,       ///< Of a dict.
  kGenerator,  ///< From `map`, `select` and the like: always true, and used up by reading.
};

struct List final : Object {
  List(Items initial, Flavor kind) : items(std::move(initial)), flavor(kind) {}

  std::string_view type_name() const override;
  void release() override { items.clear(); }
  bool indexable() const { return flavor != Flavor::kView && flavor != Flavor::kGenerator; }

  Items items;
  Flavor flavor;
};

ListPtr make_list(Items items, Flavor flavor = Flavor::kList);

/// Keeps the order of insertion.
class Dict final : public Object {
 public:
  using Entry = std::pair<Value, Value>;

  std::string_view type_name() const override { return "dict"; }
  void release() override;

  const Vector<Entry>& entries() const { return entries_; }
  /// Null if absent, and valid until the next change.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(Value key, Value value);
  void erase(const Value& key);
  /// From a dict or a list of pairs, and from named arguments, as Python's `dict.update`.
  void update(const Arguments& arguments);

  /// As pairs.
  Items items() const;

 private:
  /// Fewer entries are searched one by one.
  static constexpr std::size_t kIndexedFrom = 12;

  template <typename Hash, typename Match>
  const Entry* search(Hash hash, Match match) const;
  const Entry* find_entry(const Value& key) const;
  void extend_index();

  Vector<Entry> entries_;
  std::unordered_multimap<std::size_t, std::size_t, std::hash<std::size_t>, std::equal_to<>,
                          Metered<std::pair<const std::size_t, std::size_t>>>
      index_;
};

/// What `namespace()` makes: the one thing that `set` can change from an inner scope.
struct Namespace final : Object {
  std::string_view type_name() const override { return "Namespace"; }
  Value attribute(std::string_view name) override;

  DictPtr members = make<Dict>();
};

struct Arguments {
  /// The argument at that place or with that name, or null.
  const Value* find(std::size_t index, std::string_view name) const;
  const Value* find(std::string_view name) const;
  const Value& need(std::size_t index, std::string_view name) const;
  /// Gives `fallback` for `none` too.
  Value get(std::size_t index, std::string_view name, const Value& fallback = None{}) const;
  bool flag(std::size_t index, std::string_view name) const { return get(index, name).truthy(); }
  /// Without the first `count` positional arguments.
  Arguments after(std::size_t count) const;

  Items positional;
  Vector<std::pair<Text, Value>> named;
};

}  // namespace baton::jinja
