#include "chat/argument_reader.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "chat/literal_reader.h"

namespace baton {

ArgumentReader::ArgumentReader(const CallFormat& format, const ToolSchema& tool)
    : format_(&format), tool_(&tool) {
  if (format.syntax != ArgumentSyntax::kTagged) return;
  phase_ = Phase::kMembers;
  waits_for_all_ =
      format.text_type.empty() && format.quote.empty() && has_union_of_arguments(tool.schema);
  const std::string& start = format.parameter_start;
  const std::string stops = key_stops(start.substr(start.find("$key") + 4));
  for (const std::string& key : tool.keys) {
    if (key.find_first_of(stops) != std::string::npos) odd_keys_.push_back(key);
  }
}

std::string ArgumentReader::read(std::string_view& text, bool is_last) {
  rest_ = text;
  is_last_ = is_last;
  while (!rest_.empty() && step()) {
  }
  text = std::exchange(rest_, {});
  return std::exchange(json_, {});
}

std::string ArgumentReader::finish() {
  if (phase_ == Phase::kStart || (phase_ == Phase::kMembers && open_.size() == 1)) {
    close();
  } else if (phase_ != Phase::kDone && !streams_ && (keys_.empty() || waits_for_all_)) {
    json_ = "{";
  }
  return std::exchange(json_, {});
}

std::string_view ArgumentReader::take(std::size_t length) {
  while (length < rest_.size() && is_continuation(rest_[length])) ++length;
  const std::string_view taken = rest_.substr(0, length);
  rest_.remove_prefix(taken.size());
  return taken;
}

bool ArgumentReader::step() {
  switch (phase_) {
    case Phase::kStart:
      return read_start();
    case Phase::kJson:
      return read_json();
    case Phase::kBare:
      return read_bare();
    case Phase::kMembers:
      return read_member();
    case Phase::kValueStart:
      return start_value();
    case Phase::kValue:
      return read_value();
    case Phase::kDone:
      break;
  }
  return false;
}

bool ArgumentReader::read_start() {
  if (is_blank(rest_[0])) {
    take(1);
  } else if (format_->syntax == ArgumentSyntax::kBareKeys && rest_[0] == '{') {
    phase_ = Phase::kBare;
  } else if (rest_[0] == '{' || rest_[0] == '"') {
    // Some models put the JSON inside a string.
    streams_ = rest_[0] == '{';
    phase_ = Phase::kJson;
  } else {
    close();
  }
  return true;
}

bool ArgumentReader::read_json() {
  std::string& held = open_.back().text;
  (streams_ ? json_ : held) += take(scanner_.scan(rest_));
  if (!scanner_.is_done()) return true;
  if (!streams_) {
    const Json inside = Json::parse(held, nullptr, false);
    json_ += inside.is_string() ? inside.get<std::string>() : held;
  }
  phase_ = Phase::kDone;
  return true;
}

bool ArgumentReader::read_bare() {
  std::string& held = open_.back().text;
  const Fit fit = held.ends_with('}') ? match(format_->tail).fit : Fit::kNo;
  if (fit == Fit::kMaybe) return false;
  if (fit == Fit::kYes) {
    if (const Literal literal = read_literal(held, format_->quote); !literal.is_cut_short) {
      json_ += literal.json.empty() ? held : literal.json;
      phase_ = Phase::kDone;
      return true;
    }
  }
  held += take(1);
  return true;
}

std::string ArgumentReader::with_key(const std::string& pattern, const std::string& key) const {
  return replaced(pattern, "$key", literal_pattern(format_->spell_key(key)));
}

std::string ArgumentReader::parameter_end() const {
  const std::string& key = open_.back().key;
  return std::ranges::binary_search(odd_keys_, key) ? with_key(format_->parameter_end, key)
                                                    : format_->parameter_end;
}

PatternMatch ArgumentReader::match_parameter(std::string& key) const {
  const std::string start = "(~" + format_->parameter_separator + ")" + format_->parameter_start;
  for (const std::string& odd : odd_keys_) {
    key = odd;
    if (const PatternMatch found = match(with_key(start, key)); found.fit != Fit::kNo) return found;
  }
  const PatternMatch found = match(start);
  key = format_->read_key(found.key);
  return found;
}

bool ArgumentReader::read_member() {
  std::string key;
  const PatternMatch found = match_parameter(key);
  if (found.fit == Fit::kMaybe) return false;
  if (found.fit == Fit::kYes && open_.size() < kMaxJsonDepth / 2) {
    open_.push_back({std::move(key)});
    if (!found.type.empty()) open_.back().is_text = found.type == format_->text_type;
    take(found.length);
    phase_ = Phase::kValueStart;
  } else if (open_.size() == 1) {
    close();
  } else {
    const PatternMatch end = match("~" + parameter_end());
    if (end.fit == Fit::kMaybe) return false;
    if (end.fit == Fit::kYes) take(end.length);
    end_member();
  }
  return true;
}

bool ArgumentReader::start_value() {
  TaggedValue& value = open_.back();
  if (!format_->quote.empty()) {
    const PatternMatch quote = match(literal_pattern(format_->quote));
    if (quote.fit == Fit::kMaybe) return false;
    value.is_text = quote.fit == Fit::kYes;
    if (quote.fit == Fit::kYes) take(quote.length);
  }
  const bool goes_out = open_.size() == 2 && !waits_for_all_ && !keys_.contains(value.key);
  const std::optional<bool> is_text =
      value.is_text || !goes_out ? value.is_text : is_text_argument(tool_->schema, value.key);
  if (!format_->item_key.empty() && is_text != true) {
    const Fit fit = match(format_->parameter_start).fit;
    if (fit == Fit::kYes) phase_ = Phase::kMembers;
    if (fit != Fit::kNo) return fit == Fit::kYes;
  }
  may_be_text_ = is_text != false;
  streams_ = goes_out && is_text == true;
  if (streams_) {
    add_key(value.key);
    json_ += '"';
  }
  endings_ = format_->value_endings(may_be_text_);
  if (const std::string before_next = endings_.front(); contains(before_next, "$key")) {
    for (const std::string& key : odd_keys_) endings_.push_back(with_key(before_next, key));
  }
  std::ranges::move(format_->sloppy_endings(), std::back_inserter(endings_));
  phase_ = Phase::kValue;
  return true;
}

bool ArgumentReader::read_value() {
  std::string& text = open_.back().text;
  // The reply may stop after a closing tag.
  const PatternMatch last = is_last_ ? match(parameter_end() + "~") : PatternMatch();
  bool ends = last.fit == Fit::kYes && last.length == rest_.size() && format_->quote.empty();
  for (auto ending = endings_.begin(); ending != endings_.end() && !ends; ++ending) {
    const Fit fit = match(*ending).fit;
    if (fit == Fit::kMaybe) return false;
    ends = fit == Fit::kYes;
  }
  // A string inside an array or an object may hold any marker.
  if (ends && (may_be_text_ || !read_literal(text).is_cut_short)) {
    std::string end = (may_be_text_ ? literal_pattern(format_->quote) : "") + parameter_end();
    if (end.starts_with('\n') && !rest_.starts_with('\n')) end.erase(0, 1);
    const PatternMatch found = match(end);
    if (found.fit == Fit::kMaybe) return false;
    take(found.length);
    end_member();
  } else if (streams_) {
    const std::string quoted = serialize(take(1));
    json_.append(quoted, 1, quoted.size() - 2);
  } else {
    text += take(1);
  }
  return true;
}

void ArgumentReader::add_key(const std::string& key) {
  json_ += (keys_.empty() ? "{" : ", ") + serialize(key) + ": ";
  keys_.insert(key);
}

/// Of an argument that is written twice, the first counts.
void ArgumentReader::end_member() {
  TaggedValue value = std::move(open_.back());
  open_.pop_back();
  phase_ = Phase::kMembers;
  if (std::exchange(streams_, false)) {
    json_ += '"';
  } else if (open_.size() > 1 || (waits_for_all_ && keys_.insert(value.key).second)) {
    open_.back().members.push_back(std::move(value));
  } else if (!keys_.contains(value.key)) {
    add_key(value.key);
    json_ += argument_json(value, tool_->schema, *format_);
  }
}

void ArgumentReader::close() {
  if (waits_for_all_) {
    json_ += arguments_json(open_.front(), tool_->schema, *format_);
  } else {
    json_ += keys_.empty() ? "{}" : "}";
  }
  phase_ = Phase::kDone;
}

}  // namespace baton
