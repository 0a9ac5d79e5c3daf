#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_scanner.h"
#include "chat/argument_types.h"
#include "chat/pattern.h"
#include "chat/tool_schema.h"

namespace baton {

/// Turns one call's arguments into JSON as they arrive. Every decision waits until no further text
/// could change it.
class ArgumentReader {
 public:
  /// The arguments must outlive it.
  ArgumentReader(const CallFormat& format, const ToolSchema& tool);

  /// Takes what it can off the start of `text`, and returns more of the JSON.
  std::string read(std::string_view& text, bool is_last);
  bool is_done() const { return phase_ == Phase::kDone; }
  /// The rest of the JSON, once the reply has ended. A value that was cut short stays unclosed, so
  /// that nobody takes half a file for a whole one.
  std::string finish();

 private:
  enum class Phase { kStart, kJson, kBare, kMembers, kValueStart, kValue, kDone };

  /// These are false if they have to wait for more text.
  bool step();
  bool read_start();
  bool read_json();
  bool read_bare();
  bool read_member();
  bool start_value();
  bool read_value();

  PatternMatch match(std::string_view pattern) const {
    return match_pattern(pattern, rest_, is_last_);
  }
  std::string with_key(const std::string& pattern, const std::string& key) const;
  /// The pattern that ends the innermost open value.
  std::string parameter_end() const;
  PatternMatch match_parameter(std::string& key) const;
  std::string_view take(std::size_t length);
  void add_key(const std::string& key);
  void end_member();
  void close();

  const CallFormat* format_;
  const ToolSchema* tool_;
  /// Declared keys with characters that would end any other key, in order.
  std::vector<std::string> odd_keys_;
  Phase phase_ = Phase::kStart;

  // While in `read`.
  std::string_view rest_;
  bool is_last_ = false;
  std::string json_;

  /// The value goes out as it comes. If not, it gathers in the last of `open_`.
  bool streams_ = false;
  JsonScanner scanner_;
  /// Nothing goes out until the call has ended.
  bool waits_for_all_ = false;
  /// All the arguments, and then the values that the text is inside of.
  std::vector<TaggedValue> open_{1};
  std::set<std::string> keys_;
  bool may_be_text_ = false;
  std::vector<std::string> endings_;
};

}  // namespace baton
