#include "jinja/value.h"

#include <algorithm>
#include <array>

#include "jinja/operators.h"

namespace baton::jinja {
namespace {

constinit thread_local CycleBreaker* current_breaker = nullptr;

std::size_t hash_bytes(std::string_view bytes) {
  spend(1 + bytes.size() / 32);
  return std::hash<std::string_view>()(bytes);
}

std::size_t hash_key(const Value& key) {
  check_depth();
  spend(1);
  if (const Text* text = key.if_text()) return hash_bytes(text->view());
  if (key.is_number()) return std::hash<double>()(key.real());
  const List* list = key.if_list();
  if (key.if_dict() != nullptr || (list != nullptr && list->flavor != Flavor::kTuple))
    reject("a {} cannot be a key", key.type_name());
  std::size_t hash = 0;
  if (list != nullptr)
    for (const Value& item : list->items) hash = hash * 31 + hash_key(item);
  return hash;
}

}  // namespace

const Text& Value::text() const {
  if (!is<Text>()) wrong_type("a string");
  return std::get<Text>(data_);
}

Int Value::integer() const {
  if (is<bool>()) return std::get<bool>(data_) ? 1 : 0;
  if (!is<Int>()) wrong_type("an integer");
  return std::get<Int>(data_);
}

std::int64_t Value::count() const {
  constexpr Int kLimit = Int{1} << 60;
  return static_cast<std::int64_t>(std::clamp(integer(), -kLimit, kLimit));
}

double Value::real() const {
  if (!is_number()) wrong_type("a number");
  return is<double>() ? std::get<double>(data_) : static_cast<double>(integer());
}

bool Value::truthy() const {
  if (is<bool>()) return std::get<bool>(data_);
  if (const Text* string = if_text()) return !string->empty();
  if (const List* list = if_list())
    return list->flavor == Flavor::kGenerator || !list->items.empty();
  if (const Dict* dict = if_dict()) return !dict->entries().empty();
  return is_number() ? real() != 0 : is<ObjectPtr>();
}

std::string_view Value::type_name() const {
  if (const List* list = if_list()) return list->type_name();
  if (const Dict* dict = if_dict()) return dict->type_name();
  if (const Object* object = if_object()) return object->type_name();
  constexpr std::array kNames{"Undefined", "NoneType", "bool", "int", "float", "str"};
  return kNames.at(data_.index());
}

void Value::require_defined() const {
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (undefined == nullptr) return;
  if (undefined->name == nullptr) reject("a value is undefined");
  reject("'{}' is undefined", *undefined->name);
}

void Value::wrong_type(std::string_view wanted) const {
  require_defined();
  reject("expected {}, not {}", wanted, type_name());
}

Value Object::call(const Arguments& /*arguments*/) { reject("a {} cannot be called", type_name()); }

void Object::may_join_cycle() {
  if (std::exchange(suspect_, true)) return;
  next_suspect_ = std::exchange(current_breaker->suspects_, shared_from_this());
}

void Object::destroy(Object* object) noexcept {
  static constinit thread_local Object* waiting = nullptr;
  static constinit thread_local bool busy = false;
  object->next_to_destroy_ = std::exchange(waiting, object);
  if (std::exchange(busy, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_destroy_);
  busy = false;
}

CycleBreaker::CycleBreaker() { current_breaker = this; }

CycleBreaker::~CycleBreaker() {
  while (const ObjectPtr object = std::move(suspects_)) {
    suspects_ = std::move(object->next_suspect_);
    object->release();
  }
  current_breaker = nullptr;
}

std::string_view List::type_name() const {
  constexpr std::array kNames{"list", "tuple", "range", "dict view", "generator"};
  return kNames.at(static_cast<std::size_t>(flavor));
}

ListPtr make_list(Items items, Flavor flavor) {
  check_item_count(items.size());
  spend(items.size());
  return make<List>(std::move(items), flavor);
}

void Dict::release() {
  entries_.clear();
  index_ = decltype(index_)();
}

template <typename Hash, typename Match>
const Dict::Entry* Dict::search(Hash hash, Match match) const {
  if (index_.empty()) {
    for (const Entry& entry : entries_)
      if (match(entry.first)) return &entry;
    return nullptr;
  }
  // The size of the bucket is charged, since keys can be chosen to collide.
  const std::size_t wanted = hash();
  const std::size_t bucket = index_.bucket(wanted);
  for (auto it = index_.begin(bucket); it != index_.end(bucket); ++it) {
    spend(4);
    if (it->first == wanted && match(entries_[it->second].first)) return &entries_[it->second];
  }
  return nullptr;
}

const Dict::Entry* Dict::find_entry(const Value& key) const {
  if (key.is<ListPtr>() || key.is<DictPtr>()) hash_key(key);
  return search([&] { return hash_key(key); }, [&](const Value& it) { return equal(it, key); });
}

const Value* Dict::find(const Value& key) const {
  if (const Text* text = key.if_text()) return find(text->view());
  const Entry* entry = find_entry(key);
  return entry != nullptr ? &entry->second : nullptr;
}

const Value* Dict::find(std::string_view key) const {
  spend(key.size() / 16);
  const auto match = [&](const Value& it) {
    const Text* text = it.if_text();
    return text != nullptr && text->size() == key.size() && text->view() == key;
  };
  const Entry* entry = search([&] { return hash_bytes(key); }, match);
  return entry != nullptr ? &entry->second : nullptr;
}

void Dict::set(Value key, Value value) {
  if (const Value* known = find(key)) {
    *const_cast<Value*>(known) = std::move(value);
    return;
  }
  check_item_count(entries_.size() + 1);
  entries_.emplace_back(std::move(key), std::move(value));
  extend_index();
}

void Dict::erase(const Value& key) {
  const Entry* entry = find_entry(key);
  if (entry == nullptr) return;
  entries_.erase(entries_.begin() + (entry - entries_.data()));
  index_ = decltype(index_)();
  extend_index();
}

void Dict::extend_index() {
  if (entries_.size() < kIndexedFrom) return;
  for (std::size_t i = index_.size(); i < entries_.size(); ++i) {
    spend(8);
    index_.emplace(hash_key(entries_[i].first), i);
  }
}

void Dict::update(const Arguments& arguments) {
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& pair : source.is<DictPtr>() ? source.if_dict()->items() : items_of(source)) {
      const Items parts = unpack(pair, 2);
      set(parts[0], parts[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) set(name, value);
}

Items Dict::items() const {
  Items pairs;
  pairs.reserve(entries_.size());
  for (const auto& [key, value] : entries_)
    pairs.emplace_back(make_list({key, value}, Flavor::kTuple));
  return pairs;
}

Value Namespace::attribute(std::string_view name) {
  const Value* value = members->find(name);
  return value != nullptr ? *value : Value();
}

const Value* Arguments::find(std::size_t index, std::string_view name) const {
  return index < positional.size() ? &positional[index] : find(name);
}

const Value* Arguments::find(std::string_view name) const {
  spend(named.size() * (1 + name.size() / 64));
  for (const auto& [key, value] : named)
    if (key.view() == name) return &value;
  return nullptr;
}

const Value& Arguments::need(std::size_t index, std::string_view name) const {
  const Value* value = find(index, name);
  if (value == nullptr) reject("the argument '{}' is missing", name);
  return *value;
}

Value Arguments::get(std::size_t index, std::string_view name, const Value& fallback) const {
  const Value* value = find(index, name);
  return value != nullptr && !value->is<None>() ? *value : fallback;
}

Arguments Arguments::after(std::size_t count) const {
  return {{positional.begin() + std::min(count, positional.size()), positional.end()}, named};
}

}  // namespace baton::jinja
