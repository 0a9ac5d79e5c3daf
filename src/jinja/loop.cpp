#include "jinja/loop.h"

namespace baton::jinja {

LoopState::LoopState(Evaluator& evaluator, const Statement& loop, ScopePtr outer, ListPtr source,
                     int depth)
    : evaluator_(evaluator),
      loop_(loop),
      outer_(std::move(outer)),
      source_(std::move(source)),
      depth_(depth) {}

const Value* LoopState::item(std::size_t index) {
  const Items& items = source_->items;
  if (loop_.condition != nullptr) {
    while (outer_ && index >= accepted_.size() && examined_ < items.size()) {
      const std::size_t place = examined_++;
      if (evaluator_.passes_filter(loop_, outer_, items[place])) accepted_.push_back(place);
    }
    if (index >= accepted_.size()) return nullptr;
    index = accepted_[index];
  }
  return index < items.size() ? &items[index] : nullptr;
}

std::int64_t LoopState::length() {
  item(kMaxItems);
  return loop_.condition != nullptr ? std::ssize(accepted_) : std::ssize(source_->items);
}

Value LoopState::attribute(std::string_view name) {
  const auto index = static_cast<std::int64_t>(passes_);
  if (name == "index0") return index - 1;
  if (name == "index") return index;
  if (name == "first") return index == 1;
  if (name == "last") return item(passes_) == nullptr;
  if (name == "length") return length();
  if (name == "revindex0") return length() - index;
  if (name == "revindex") return length() - index + 1;
  if (name == "depth0") return depth_;
  if (name == "depth") return depth_ + 1;
  if (name == "cycle") return bind_builtin(cycle, shared_from_this());
  if (name == "changed") return bind_builtin(changed, shared_from_this());
  const Value* neighbour = nullptr;
  if (name == "nextitem") neighbour = item(passes_);
  if (name == "previtem" && passes_ > 1) neighbour = item(passes_ - 2);
  return neighbour != nullptr ? *neighbour : Value();
}

Value LoopState::call(const Arguments& arguments) {
  if (!loop_.recursive || !outer_) reject("only a running loop marked 'recursive' can be called");
  return evaluator_.recurse(loop_, outer_, arguments.need(0, "iterable"), depth_ + 1);
}

Value LoopState::cycle(const Value& self, const Arguments& arguments) {
  const Items& choices = arguments.positional;
  if (choices.empty()) reject("there is nothing to cycle through");
  return choices[(static_cast<LoopState*>(self.if_object())->passes_ - 1) % choices.size()];
}

Value LoopState::changed(const Value& self, const Arguments& arguments) {
  auto& state = *static_cast<LoopState*>(self.if_object());
  const Value current = make_list(arguments.positional);
  state.may_join_cycle();
  return !equal(std::exchange(state.last_changed_, current), current);
}

}  // namespace baton::jinja
