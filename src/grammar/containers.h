#pragma once

#include <optional>
#include <string>
#include <vector>

#include "grammar/compose.h"
#include "grammar/notation.h"

/// The grammar of arrays and objects, given the rules of what they hold. An empty name stands for
/// a schema that no value meets.
namespace baton::schema {

/// The number of a schema among those that are being compiled.
using ValueId = int;

struct ArrayPlan {
  std::vector<ValueId> first;
  ValueId rest = 0;
  Count count;
  /// If the items must differ and are few: the expression of each.
  std::optional<std::vector<std::string>> distinct;
};

struct ObjectPlan {
  struct Member {
    /// An expression, with any quotes.
    std::string key;
    ValueId value = 0;
    bool is_required = false;
  };

  std::vector<Member> declared;
  /// Members that may follow the declared ones, any number of times.
  std::vector<Member> others;
  Count count;
};

/// Whether there is such an array or object, given which schemas some value meets.
bool is_possible(const ArrayPlan& plan, const std::vector<bool>& is_met);
bool is_possible(const ObjectPlan& plan, const std::vector<bool>& is_met);

/// The plan must be possible.
std::string write_array(GrammarRules& rules, const ArrayPlan& plan, const NameOf& name_of);
/// In parts, so that objects that start alike can share their start.
Sequence write_object(GrammarRules& rules, const ObjectPlan& plan, const NameOf& name_of);

/// With the members in any order.
std::string write_permuted_object(GrammarRules& rules, const ObjectPlan& plan,
                                  const NameOf& name_of);

/// The same in tags. A value's rule has the markers between its key and its end.
std::string write_tagged_array(GrammarRules& rules, const ArrayPlan& plan, const Tags& tags,
                               const NameOf& name_of);
std::string write_tagged_object(GrammarRules& rules, const ObjectPlan& plan, const Tags& tags,
                                const NameOf& name_of);

/// The rule for any JSON value.
std::string any_value(GrammarRules& rules);

}  // namespace baton::schema
