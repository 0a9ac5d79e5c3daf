#include "chat/reply_parser.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/json_scanner.h"
#include "base/text.h"
#include "chat/pattern.h"

namespace baton {

/// Every decision waits until no further text could change it, which is why cuts do not matter.
class ReplyParser::State {
 public:
  explicit State(ReplyShape shape) : shape_(std::make_shared<const ReplyShape>(std::move(shape))) {
    if (shape_->starts_in_reasoning) phase_ = Phase::kReasoning;
    has_begun_ = shape_->starts_in_content;
    if (shape_->format != nullptr && !shape_->tools.empty()) add_markers(*shape_->format);
    if (shape_->framing != nullptr) add_markers(*shape_->framing);
  }

  std::vector<ReplyPiece> push(std::string_view text, bool is_last) {
    held_ += text;
    rest_ = held_;
    is_last_ = is_last;
    while (!rest_.empty() && step()) {
    }
    held_ = std::string(std::exchange(rest_, {}));
    if (is_last) end();
    return std::exchange(pieces_, {});
  }

 private:
  using Kind = ReplyPiece::Kind;

  enum class Phase { kContent, kReasoning, kArguments, kJson, kParameters, kValue, kTail };
  enum class Action { kCall, kReason, kDrop };
  enum class Where { kAnywhere, kAtStart, kAfterCall };

  struct Marker {
    std::string pattern;
    Action action;
    Where where;
  };

  void add_marker(std::string_view pattern, Action action, Where where) {
    if (!pattern.empty()) markers_.push_back({std::string(pattern), action, where});
  }

  void add_markers(const CallFormat& format) {
    for (const std::string_view head : format.leading_heads)
      add_marker(head, Action::kCall, Where::kAtStart);
    for (const std::string_view head : format.heads) {
      add_marker(std::string(format.separator).append(head), Action::kCall, Where::kAfterCall);
      add_marker(std::string(format.open).append(head), Action::kCall, Where::kAnywhere);
    }
    for (const std::string_view head : format.sloppy_heads)
      add_marker(head, Action::kCall, head.starts_with('<') ? Where::kAnywhere : Where::kAtStart);
    add_marker(format.close, Action::kDrop, Where::kAfterCall);
  }

  void add_markers(const Framing& framing) {
    // With a bridge, a reply is a row of messages of any kind, each closed by `end`.
    const bool has_messages = !framing.bridge.empty();
    const Where where = has_messages ? Where::kAnywhere : Where::kAtStart;
    add_marker(framing.start, Action::kReason, where);
    add_marker(framing.content_start, Action::kDrop, where);
    add_marker(framing.bridge, Action::kDrop, where);
    if (has_messages) add_marker(framing.end, Action::kDrop, where);
    for (const std::string_view noise : framing.noise)
      add_marker(noise, Action::kDrop, Where::kAnywhere);
  }

  PatternMatch match(std::string_view pattern) const {
    return match_pattern(pattern, rest_, is_last_);
  }

  std::string_view take(std::size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_character() {
    std::size_t length = 1;
    while (is_inside_character(length)) ++length;
    return take(length);
  }

  bool is_inside_character(std::size_t at) const {
    return at < rest_.size() && is_continuation(rest_[at]);
  }

  void emit(Kind kind, std::string_view text) {
    const bool is_call = kind == Kind::kCall || kind == Kind::kArguments;
    if (text.empty() || (is_call && shape_->has_one_call && calls_ > 1)) return;
    if (kind == Kind::kCall || pieces_.empty() || pieces_.back().kind != kind)
      pieces_.push_back({kind, ""});
    pieces_.back().text += text;
  }

  /// White space next to a marker belongs to the marker, so it waits for the text that follows.
  void emit_character(Kind kind) {
    if (is_blank(rest_[0])) {
      blanks_ += take(1);
      return;
    }
    emit_blanks(kind);
    emit(kind, take_character());
    follows_marker_ = false;
  }

  void emit_blanks(Kind kind) {
    if (!follows_marker_) emit(kind, blanks_);
    blanks_.clear();
  }

  void pass_marker(std::size_t length, bool is_shown = false) {
    if (is_shown) emit_blanks(Kind::kContent);
    const std::string_view marker = take(length);
    if (is_shown) emit(Kind::kContent, marker);
    blanks_.clear();
    follows_marker_ = !is_shown;
  }

  /// False if it has to wait for more text.
  bool step() {
    switch (phase_) {
      case Phase::kContent:
        return read_content();
      case Phase::kReasoning:
        return read_reasoning();
      case Phase::kArguments:
        return begin_arguments();
      case Phase::kJson:
        return read_json();
      case Phase::kParameters:
        return read_parameter();
      case Phase::kValue:
        return read_value();
      case Phase::kTail:
        break;
    }
    return read_tail();
  }

  bool read_content() {
    for (const Marker& marker : markers_) {
      if (marker.where == Where::kAtStart && has_begun_) continue;
      if (marker.where == Where::kAfterCall && !follows_call_) continue;
      const PatternMatch found = match(marker.pattern);
      if (found.fit == Fit::kMaybe) return false;
      if (found.fit == Fit::kYes && act(marker.action, found)) return true;
    }
    if (!is_blank(rest_[0])) {
      has_begun_ = true;
      follows_call_ = false;
    }
    emit_character(Kind::kContent);
    return true;
  }

  bool act(Action action, const PatternMatch& found) {
    if (action == Action::kCall && !begin_call(found)) return false;
    if (action == Action::kReason) phase_ = Phase::kReasoning;
    pass_marker(found.length, action == Action::kReason && !shape_->separates_reasoning);
    return true;
  }

  bool read_reasoning() {
    const PatternMatch found = match(shape_->framing->end);
    if (found.fit == Fit::kYes) {
      pass_marker(found.length, !shape_->separates_reasoning);
      phase_ = Phase::kContent;
    } else if (found.fit == Fit::kNo) {
      emit_character(shape_->separates_reasoning ? Kind::kReasoning : Kind::kContent);
    }
    return found.fit != Fit::kMaybe;
  }

  bool begin_call(const PatternMatch& found) {
    const auto tool = std::ranges::find(shape_->tools, found.name, &ToolSchema::name);
    if (tool == shape_->tools.end()) return false;
    tool_ = &*tool;
    ++calls_;
    has_begun_ = true;
    follows_call_ = true;
    keys_.clear();
    emit(Kind::kCall, found.name);
    emit(Kind::kArguments, found.json);
    phase_ = found.json.empty() ? Phase::kArguments : Phase::kTail;
    return true;
  }

  bool begin_arguments() {
    if (shape_->format->syntax == ArgumentSyntax::kTagged) {
      phase_ = Phase::kParameters;
    } else if (is_blank(rest_[0])) {
      take(1);
    } else if (shape_->format->syntax == ArgumentSyntax::kBareKeys && rest_[0] == '{') {
      streams_value_ = false;
      phase_ = Phase::kValue;
    } else if (rest_[0] == '{' || rest_[0] == '"') {
      // Some models put the JSON inside a string.
      streams_value_ = rest_[0] == '{';
      scanner_ = {};
      phase_ = Phase::kJson;
    } else {
      close_arguments();
    }
    return true;
  }

  bool read_json() {
    const std::string_view part = take(scanner_.scan(rest_));
    streams_value_ ? emit(Kind::kArguments, part) : static_cast<void>(value_ += part);
    if (!scanner_.is_done()) return true;
    if (!streams_value_) {
      const Json inside = Json::parse(value_, nullptr, false);
      emit(Kind::kArguments, inside.is_string() ? inside.get<std::string>() : value_);
      value_.clear();
    }
    phase_ = Phase::kTail;
    return true;
  }

  bool read_parameter() {
    const PatternMatch found = match(shape_->format->parameter_start);
    if (found.fit == Fit::kNo) close_arguments();
    if (found.fit != Fit::kYes) return found.fit == Fit::kNo;
    parameter_ = tool_->find(found.key);
    const bool is_only_text =
        parameter_ != nullptr && parameter_->may_be_text() && parameter_->types.size() == 1;
    const std::string key = (keys_.empty() ? "{" : ", ") + serialize(found.key) + ": ";
    is_repeated_ = !keys_.emplace(found.key).second;
    streams_value_ =
        !is_repeated_ && (found.quoted.empty() ? is_only_text : found.quoted == "true");
    if (!is_repeated_) emit(Kind::kArguments, streams_value_ ? key + '"' : key);
    take(found.length);
    phase_ = Phase::kValue;
    return true;
  }

  bool read_value() {
    const CallFormat& format = *shape_->format;
    const bool is_tagged = format.syntax == ArgumentSyntax::kTagged;
    PatternMatch found = match(is_tagged ? format.parameter_end : format.tail);
    for (const std::string_view end : format.sloppy_ends) {
      if (found.fit == Fit::kNo) found = {match(end).fit, literal_start(end).size()};
    }
    if (found.fit == Fit::kMaybe) return false;
    if (found.fit == Fit::kNo && streams_value_) {
      const std::string quoted = serialize(take_character());
      emit(Kind::kArguments, std::string_view(quoted).substr(1, quoted.size() - 2));
    } else if (found.fit == Fit::kNo) {
      value_ += take_character();
    } else {
      take(found.length);
      if (!is_tagged) {
        emit(Kind::kArguments, bare_keys_to_json(value_));
      } else if (!is_repeated_) {
        emit(Kind::kArguments, streams_value_ ? "\"" : tagged_to_json(value_, parameter_));
      }
      value_.clear();
      phase_ = is_tagged ? Phase::kParameters : Phase::kContent;
    }
    return true;
  }

  void close_arguments() {
    emit(Kind::kArguments, keys_.empty() ? "{}" : "}");
    phase_ = Phase::kTail;
  }

  /// Takes as much of the tail as the model wrote.
  bool read_tail() {
    PatternMatch found = match(shape_->format->tail);
    if (found.fit == Fit::kMaybe) return false;
    while (is_inside_character(found.length)) --found.length;
    take(found.length);
    phase_ = Phase::kContent;
    return true;
  }

  /// A value that was cut short stays unclosed, so that nobody takes half a file for a whole one.
  void end() {
    if (phase_ == Phase::kArguments || phase_ == Phase::kParameters) close_arguments();
    if (phase_ == Phase::kContent || !shape_->separates_reasoning) emit_blanks(Kind::kContent);
  }

  std::shared_ptr<const ReplyShape> shape_;
  std::vector<Marker> markers_;

  std::string held_;
  /// While in `push`: what is left of `held_`, and what has been made of the rest.
  std::string_view rest_;
  bool is_last_ = false;
  std::vector<ReplyPiece> pieces_;

  Phase phase_ = Phase::kContent;
  std::string blanks_;
  bool follows_marker_ = shape_->starts_in_reasoning;
  /// There has been content or a call.
  bool has_begun_ = false;
  bool follows_call_ = false;
  int calls_ = 0;

  // The call in progress.
  const ToolSchema* tool_ = nullptr;
  JsonScanner scanner_;
  std::set<std::string> keys_;
  const ToolSchema::Parameter* parameter_ = nullptr;
  bool is_repeated_ = false;
  /// If not, it gathers in `value_`.
  bool streams_value_ = false;
  std::string value_;
};

ReplyParser make_reply_parser(ReplyShape shape) {
  if (shape.framing == nullptr && shape.tools.empty()) return {};
  return ReplyParser(std::make_unique<ReplyParser::State>(std::move(shape)));
}

ReplyParser::ReplyParser() = default;

ReplyParser::ReplyParser(std::unique_ptr<State> state) : state_(std::move(state)) {}

ReplyParser::ReplyParser(const ReplyParser& other)
    : state_(other.state_ ? std::make_unique<State>(*other.state_) : nullptr) {}

ReplyParser::ReplyParser(ReplyParser&& other) noexcept = default;

ReplyParser& ReplyParser::operator=(ReplyParser other) noexcept {
  state_ = std::move(other.state_);
  return *this;
}

ReplyParser::~ReplyParser() = default;

std::vector<ReplyPiece> ReplyParser::push(std::string_view text) {
  if (state_) return state_->push(text, false);
  if (text.empty()) return {};
  return {{ReplyPiece::Kind::kContent, std::string(text)}};
}

std::vector<ReplyPiece> ReplyParser::finish() {
  return state_ ? state_->push("", true) : std::vector<ReplyPiece>();
}

}  // namespace baton
