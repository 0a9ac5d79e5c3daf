#include "grammar/containers.h"

#include <fmt/format.h>

#include <bit>
#include <utility>

#include "grammar/numbers.h"
#include "grammar/strings.h"

namespace baton::schema {
namespace {

/// White space is bounded, so that a model cannot loop in it.
struct Punctuation {
  explicit Punctuation(GrammarRules& rules)
      : space(rules.add("ws", R"("" | " " | "\n" [ \t]{0,64})")),
        comma(rules.add("comma", R"("," )" + space)),
        colon(rules.add("colon", R"(":" " "?)")) {}

  std::string space;
  std::string comma;
  std::string colon;
};

std::string optionally(const std::string& expression) {
  return expression.empty() ? "" : "(" + expression + ")?";
}

/// `count` items with commas between, but at least one.
std::string listed(GrammarRules& rules, const std::string& item, const std::string& comma,
                   Count count) {
  return in_turn({item, repeat(rules, in_turn({comma, item}), count.after(1))});
}

/// The items after the set `used`, with a rule for each such set. Empty if none may follow.
std::string distinct_items(GrammarRules& rules, const std::vector<std::string>& items,
                           Count count) {
  const Punctuation marks(rules);
  std::vector<std::string> after(std::size_t{1} << items.size());
  for (std::size_t used = after.size(); used-- > 0;) {
    const int written = std::popcount(used);
    std::vector<std::string> alternatives;
    for (std::size_t i = 0; i < items.size() && written < count.most; ++i) {
      const std::size_t with = used | (std::size_t{1} << i);
      if (with != used) alternatives.push_back(in_turn({items[i], after[with]}));
    }
    if (alternatives.empty()) continue;
    if (used == 0) return rules.add("u", either(alternatives));
    const std::string more = marks.comma + " (" + either(alternatives) + ")";
    after[used] = rules.add("u", written >= count.least ? either({more, ""}) : more);
  }
  return "";
}

std::string positional_items(GrammarRules& rules, const ArrayPlan& plan, const std::string& comma,
                             const NameOf& name_of) {
  std::int64_t usable = 0;
  while (usable < std::min<std::int64_t>(plan.first.size(), plan.count.most) &&
         !name_of(plan.first[usable]).empty()) {
    ++usable;
  }
  std::string items;
  if (usable == std::ssize(plan.first) && usable < plan.count.most && !name_of(plan.rest).empty())
    items = listed(rules, name_of(plan.rest), comma, plan.count.after(usable));
  for (std::int64_t i = usable - 1; i >= 0; --i) {
    const std::string more = items.empty() ? "" : in_turn({comma, items});
    items = named(
        rules, "items",
        in_turn({name_of(plan.first[i]), i + 1 < plan.count.least ? more : optionally(more)}));
  }
  return items;
}

/// Works from the last property to the first. It keeps, for each number of properties written so
/// far, what may come next; only counts that the bounds tell apart are kept apart.
class MemberWriter {
 public:
  MemberWriter(GrammarRules& rules, const ObjectPlan& plan, const NameOf& name_of)
      : rules_(rules), marks_(rules), count_(plan.count) {
    const std::int64_t limit = count_.most == Count::kAny ? count_.least : count_.most;
    next_.resize(1 + std::min<std::int64_t>(limit, plan.declared.size()));
    std::vector<std::string> others;
    for (const ObjectPlan::Member& member : plan.others) {
      if (const std::string value = name_of(member.value); !value.empty())
        others.push_back(in_turn({member.key, marks_.colon, value}));
    }
    for (std::int64_t written = 0; written < std::ssize(next_); ++written) {
      if (others.empty() || written >= count_.most) break;
      next_[written] = {
          listed(rules, rules.add("member", either(others)), marks_.comma, count_.after(written))};
    }
    for (std::size_t i = plan.declared.size(); i-- > 0;) {
      const ObjectPlan::Member& member = plan.declared[i];
      if (const std::string value = name_of(member.value); !value.empty())
        prepend(in_turn({member.key, marks_.colon, value}), member.is_required, i);
    }
  }

  Sequence object() const {
    Sequence parts = next_[0];
    if (parts.empty()) return {in_turn({R"("{")", marks_.space, R"("}")"})};
    parts.push_back(marks_.space);
    if (may_end(0)) parts = {optionally(in_turn(parts))};
    parts.front() = in_turn({R"("{")", marks_.space, parts.front()});
    parts.emplace_back(R"("}")");
    return parts;
  }

 private:
  bool may_end(std::int64_t written) const { return !has_required_ && written >= count_.least; }

  std::string as_rule(Sequence& parts) {
    parts = {named(rules_, "m", in_turn(parts))};
    return parts.front();
  }

  void prepend(const std::string& member, bool is_required, std::size_t index) {
    constexpr std::size_t kMaxInlined = 24;
    for (std::size_t written = 0; written <= std::min(index, next_.size() - 1); ++written) {
      const std::size_t then = std::min(written + 1, next_.size() - 1);
      Sequence& rest = next_[then];
      Sequence taken;
      if (std::cmp_less(written, count_.most) && (may_end(then) || !rest.empty())) {
        if (!rest.empty() && (!is_required || next_.size() > 1 || rest.size() > kMaxInlined))
          as_rule(rest);
        if (!rest.empty()) taken = {marks_.comma};
        taken.insert(taken.end(), rest.begin(), rest.end());
        if (may_end(then)) taken = {optionally(in_turn(taken))};
        taken.insert(taken.begin(), member);
      }
      Sequence& own = next_[written];
      if (is_required || own.empty()) {
        own = std::move(taken);
      } else if (!taken.empty()) {
        own = {rules_.add("m", either({in_turn(taken), as_rule(own)}))};
      }
    }
    has_required_ |= is_required;
  }

  GrammarRules& rules_;
  Punctuation marks_;
  Count count_;
  /// One or more properties. Empty if none can follow.
  std::vector<Sequence> next_;
  bool has_required_ = false;
};

/// The members in any order, and then `end`; or nothing, if there may be none. `write` puts a key
/// and a value together.
std::string permuted_members(GrammarRules& rules, const ObjectPlan& plan, const NameOf& name_of,
                             const std::string& separator, const std::string& end,
                             const auto& write) {
  std::string members;
  bool may_be_empty = plan.count.least == 0;
  const auto add = [&](const ObjectPlan::Member& member, const char* times) {
    if (const std::string value = name_of(member.value); !value.empty())
      members += " " + rules.add("m", write(member.key, value)) + times;
    may_be_empty &= !member.is_required;
  };
  for (const ObjectPlan::Member& member : plan.declared) add(member, member.is_required ? "" : "?");
  for (const ObjectPlan::Member& member : plan.others) add(member, "*");
  if (members.empty() || plan.count.most == 0) return "";
  if (plan.count != Count{}) {
    // No output comes near this.
    constexpr std::int64_t kEndless = 1 << 29;
    members += fmt::format(" {{{},{}}}", std::clamp<std::int64_t>(plan.count.least, 1, kEndless),
                           std::min(plan.count.most, kEndless));
  }
  const std::string all =
      in_turn({fmt::format("&({}{})", rules.add("comma", separator), members), end});
  return may_be_empty ? optionally(all) : all;
}

std::string in_tags(const Tags& tags, const std::string& key, const std::string& value) {
  return in_turn(
      {tags.before_key, key, value, tags.after_key ? in_turn({key, *tags.after_key}) : ""});
}

}  // namespace

bool is_possible(const ArrayPlan& plan, const std::vector<bool>& is_met) {
  if (plan.count.is_empty()) return false;
  if (plan.distinct) return plan.count.least <= std::ssize(*plan.distinct);
  for (std::int64_t i = 0; i < plan.count.least; ++i) {
    if (i == std::ssize(plan.first)) return is_met[plan.rest];
    if (!is_met[plan.first[i]]) return false;
  }
  return true;
}

bool is_possible(const ObjectPlan& plan, const std::vector<bool>& is_met) {
  Count possible{0, 0};
  for (const ObjectPlan::Member& member : plan.declared) {
    if (member.is_required && !is_met[member.value]) return false;
    possible.least += member.is_required ? 1 : 0;
    possible.most += is_met[member.value] ? 1 : 0;
  }
  for (const ObjectPlan::Member& member : plan.others) {
    if (is_met[member.value]) possible.most = Count::kAny;
  }
  return !(possible & plan.count).is_empty();
}

std::string write_array(GrammarRules& rules, const ArrayPlan& plan, const NameOf& name_of) {
  const std::string space = Punctuation(rules).space;
  std::string items = plan.distinct
                          ? distinct_items(rules, *plan.distinct, plan.count)
                          : positional_items(rules, plan, Punctuation(rules).comma, name_of);
  if (!items.empty()) items = in_turn({items, space});
  return in_turn({R"("[")", space, plan.count.least > 0 ? items : optionally(items), R"("]")"});
}

Sequence write_object(GrammarRules& rules, const ObjectPlan& plan, const NameOf& name_of) {
  return MemberWriter(rules, plan, name_of).object();
}

std::string write_permuted_object(GrammarRules& rules, const ObjectPlan& plan,
                                  const NameOf& name_of) {
  const Punctuation marks(rules);
  const auto write = [&](const std::string& key, const std::string& value) {
    return in_turn({key, marks.colon, value});
  };
  return in_turn({R"("{")", marks.space,
                  permuted_members(rules, plan, name_of, marks.comma, marks.space, write),
                  R"("}")"});
}

std::string write_tagged_array(GrammarRules& rules, const ArrayPlan& plan, const Tags& tags,
                               const NameOf& name_of) {
  const std::string items = positional_items(rules, plan, tags.separator, [&](ValueId id) {
    const std::string value = name_of(id);
    return value.empty() ? ""
                         : rules.add("item", in_tags(tags, gbnf_literal(tags.item_key), value));
  });
  return plan.count.least > 0 ? items : optionally(items);
}

std::string write_tagged_object(GrammarRules& rules, const ObjectPlan& plan, const Tags& tags,
                                const NameOf& name_of) {
  return permuted_members(rules, plan, name_of, tags.separator, "",
                          std::bind_front(in_tags, std::cref(tags)));
}

std::string any_value(GrammarRules& rules) {
  return rules.once("any value", [&] {
    std::string name = rules.reserve("value");
    const NameOf itself = [&](ValueId) { return name; };
    const std::string string = string_of_length(rules, {});
    Effort effort;
    rules.define(name,
                 either({in_turn(write_object(rules, {.others = {{string}}}, itself)),
                         write_array(rules, {}, itself), string,
                         number_in(rules, {}, false, 0, effort), R"("true" | "false" | "null")"}));
    return name;
  });
}

}  // namespace baton::schema
