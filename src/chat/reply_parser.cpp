#include "chat/reply_parser.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/types.h"
#include "chat/argument_reader.h"
#include "chat/text_stream.h"

namespace baton {

/// Every decision waits until no further text could change it, which is why cuts do not matter.
class ReplyParser::State {
 public:
  explicit State(ReplyShape shape) : shape_(std::make_shared<const ReplyShape>(std::move(shape))) {
    if (shape_->starts_in_reasoning) phase_ = Phase::kReasoning;
    has_begun_ = shape_->starts_in_content;
    if (shape_->format && !shape_->tools.empty()) add_markers(*shape_->format);
    if (shape_->framing) add_markers(*shape_->framing);
  }

  std::vector<ReplyPiece> push(std::string_view text, bool is_last) {
    held_ += text;
    rest_ = held_;
    is_last_ = is_last;
    while (!rest_.empty() && !answer_.stopped() && step()) {
    }
    held_ = std::string(std::exchange(rest_, {}));
    if (is_last) end();
    return std::exchange(pieces_, {});
  }

  void stop_at(std::vector<std::string> stops) {
    stops_at_blank_ = std::ranges::any_of(
        stops, [](const std::string& stop) { return !stop.empty() && is_blank(stop.back()); });
    answer_ = TextStream(std::move(stops));
  }

  const std::string& stop_text() const { return answer_.stop_text(); }

 private:
  using Kind = ReplyPiece::Kind;

  enum class Phase { kContent, kReasoning, kArguments, kTail };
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
      add_marker(std::string(format.open).append(head), Action::kCall, Where::kAtStart);
    for (const std::string_view head : format.heads) {
      add_marker(std::string(format.separator).append(head), Action::kCall, Where::kAfterCall);
      add_marker(std::string(format.open).append(head), Action::kCall, Where::kAnywhere);
    }
    for (const std::string_view head : format.sloppy_heads)
      add_marker(head, Action::kCall, head.starts_with('<') ? Where::kAnywhere : Where::kAtStart);
    add_marker(format.close, Action::kDrop, Where::kAfterCall);
    add_marker(literal_pattern(format.stop), Action::kDrop, Where::kAfterCall);
  }

  void add_markers(const Framing& framing) {
    // With a bridge, a reply is a row of messages of any kind, each closed by `end`.
    const bool has_messages = !framing.bridge.empty();
    const Where where = has_messages ? Where::kAnywhere : Where::kAtStart;
    add_marker(framing.start, Action::kReason, where);
    add_marker(framing.content_start, Action::kDrop, where);
    add_marker(framing.bridge, Action::kDrop, where);
    if (has_messages || framing.may_only_close) add_marker(framing.end, Action::kDrop, where);
    add_marker(framing.content_end, Action::kDrop, Where::kAnywhere);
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
    if (answer_.stopped()) return;
    if (kind == Kind::kContent && phase_ == Phase::kContent) return add(kind, answer_.push(text));
    add(Kind::kContent, answer_.finish());
    add(kind, text);
  }

  void add(Kind kind, std::string_view text) {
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
      if (stops_at_blank_ && has_begun_ && phase_ == Phase::kContent) stop_if_in_blanks();
      return;
    }
    emit_blanks(kind);
    emit(kind, take_character());
    follows_marker_ = false;
  }

  /// A stop text that ends in white space does not wait for more.
  void stop_if_in_blanks() {
    constexpr std::size_t kMostTriedBlanks = 1024;
    if (blanks_.size() > kMostTriedBlanks) return;
    TextStream trial = answer_;
    trial.push(blanks_);
    if (trial.stopped() && !follows_marker_) emit_blanks(Kind::kContent);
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
        return read_arguments();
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
    const PatternMatch found = match(present(shape_->framing).end);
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
    arguments_.emplace(present(shape_->format), *tool);
    ++calls_;
    has_begun_ = true;
    follows_call_ = true;
    emit(Kind::kCall, found.name);
    emit(Kind::kArguments, found.json);
    phase_ = found.json.empty() ? Phase::kArguments : Phase::kTail;
    return true;
  }

  bool read_arguments() {
    emit(Kind::kArguments, present(arguments_).read(rest_, is_last_));
    if (!present(arguments_).is_done()) return false;
    phase_ = Phase::kTail;
    return true;
  }

  /// Takes as much of the tail as the model wrote.
  bool read_tail() {
    PatternMatch found = match(present(shape_->format).tail);
    if (found.fit == Fit::kMaybe) return false;
    while (is_inside_character(found.length)) --found.length;
    take(found.length);
    phase_ = Phase::kContent;
    return true;
  }

  void end() {
    if (phase_ == Phase::kArguments) emit(Kind::kArguments, present(arguments_).finish());
    if (phase_ == Phase::kContent || !shape_->separates_reasoning) emit_blanks(Kind::kContent);
    add(Kind::kContent, answer_.finish());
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

  /// Those of the latest call.
  std::optional<ArgumentReader> arguments_;
  /// The content outside the reasoning goes through this.
  TextStream answer_{{}};
  bool stops_at_blank_ = false;
};

ReplyParser make_reply_parser(ReplyShape shape) {
  if (!shape.framing && shape.tools.empty()) return {};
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

std::string ReplyParser::stop_text() const { return state_ ? state_->stop_text() : ""; }

void ChatTurn::stop_answer_at(std::vector<std::string> stops) {
  check_stops(stops);
  if (!parser.state_) {
    std::ranges::move(stops, std::back_inserter(request.stop));
  } else if (!stops.empty()) {
    parser.state_->stop_at(std::move(stops));
    request.stopping_parser = std::make_shared<const ReplyParser>(parser);
  }
}

}  // namespace baton
