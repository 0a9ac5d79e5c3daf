#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace baton {

/// A set of GBNF rules under construction. For one thread.
class GrammarRules {
 public:
  /// The name of a rule with this right-hand side; equal bodies share a rule. `hint` may be any
  /// text. `copies` is the count in the body's `{m,n}`, which the matcher writes out.
  std::string add(std::string_view hint, std::string body, std::size_t copies = 0);
  /// A fresh name whose body comes later, for recursion.
  std::string reserve(std::string_view hint);
  void define(const std::string& name, std::string body);
  /// What `make` returned when `key` was first given. It lets recursive rules be shared too.
  std::string once(const std::string& key, const std::function<std::string()>& make);

  /// The grammar of `root ::= root_body`, without the rules that it does not use.
  std::string finish(std::string_view root_body) const;

  /// About how many bytes of a grammar's limit the rules take.
  std::size_t size() const { return size_; }
  /// True once one more schema might take the grammar past the matcher's limits.
  bool is_full() const { return size_ > (std::size_t{3} << 19) || copies_ > (1U << 18); }

  /// The steps that automata have taken for all the schemas in this grammar, which share a limit.
  std::int64_t effort = 0;
  /// The `size` at which the latest schema began.
  std::size_t schema_start = 0;

 private:
  struct Rule {
    std::string body;
    /// From 1, in the order of definition.
    std::size_t rank = 0;
  };

  std::map<std::string, Rule, std::less<>> rules_;
  std::map<std::string, std::string> name_by_body_;
  std::map<std::string, std::string> made_;
  std::map<std::string, int> uses_by_stem_;
  std::size_t defined_ = 0;
  std::size_t size_ = 0;
  std::size_t copies_ = 0;
};

/// The GBNF literal, quotes included, for UTF-8 text.
std::string gbnf_literal(std::string_view text);

}  // namespace baton
