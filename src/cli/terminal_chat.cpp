#include "cli/terminal_chat.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "base/machine.h"
#include "base/text.h"
#include "cli/chat_client.h"

namespace baton::cli {
namespace {

constexpr std::string_view kFence = R"(""")";
constexpr std::string_view kChatHelp =
    R"(/clear starts again, /exit leaves, Ctrl-C stops a reply, and """ encloses several lines.)";

std::atomic<bool> interrupted{false};

extern "C" void on_chat_interrupt(int /*signal*/) { interrupted = true; }

/// Keeps line ends and tabs. No other control character gets through.
std::string safe_for_terminal(std::string_view text) {
  std::string safe;
  while (true) {
    const std::size_t end = text.find_first_of("\n\t\r");
    safe += printable(text.substr(0, end));
    if (end == std::string_view::npos) return safe;
    if (text[end] != '\r') safe += text[end];
    text.remove_prefix(end + 1);
  }
}

/// Writes one reply as it comes. Reasoning is shown only on a terminal.
class ReplyPrinter {
 public:
  void print(const ChatClient::Piece& piece) {
    if (is_terminal_ && !piece.reasoning.empty()) {
      write(piece.reasoning, may_dim_);
      is_reasoning_ = true;
    }
    if (piece.text.empty()) return;
    if (std::exchange(is_reasoning_, false)) std::cout << (ends_line_ ? "\n" : "\n\n");
    write(piece.text, false);
  }

  void finish() const { std::cout << (ends_line_ ? "" : "\n") << std::flush; }

 private:
  void write(std::string_view text, bool is_dim) {
    const std::string safe = safe_for_terminal(text);
    // Reset after each piece, so that the terminal is left plain however the program ends.
    std::cout << (is_dim ? "\x1b[2m" + safe + "\x1b[0m" : safe) << std::flush;
    if (!std::cout) fail(ErrorKind::kUnavailable, "cannot write to standard output");
    if (!safe.empty()) ends_line_ = safe.back() == '\n';
  }

  bool is_terminal_ = ::isatty(STDOUT_FILENO) != 0;
  bool may_dim_ = !environment_variable("NO_COLOR") && environment_variable("TERM") != "dumb";
  bool is_reasoning_ = false;
  bool ends_line_ = true;
};

class TerminalChat {
 public:
  explicit TerminalChat(const TerminalChatSettings& settings)
      : client_(settings.url, settings.api_key, settings.model) {
    if (!settings.system.empty()) messages_.push_back({"system", valid_utf8(settings.system)});
    opening_messages_ = messages_.size();
  }

  void run() {
    if (is_interactive_) {
      // Without SA_RESTART, so that Ctrl-C also ends the reading of a line.
      struct sigaction action{};
      action.sa_handler = on_chat_interrupt;
      ::sigaction(SIGINT, &action, nullptr);
      std::cerr << "Talking to " << printable(client_.model()) << ".\n" << kChatHelp << '\n';
    }
    while (const std::optional<std::string> line = read_line("\n> ")) {
      const std::string_view input = trim(*line);
      if (input == "/exit" || input == "/quit") return;
      if (input == "/clear") {
        messages_.resize(opening_messages_);
        if (is_interactive_) std::cerr << "The conversation is forgotten.\n";
      } else if (interrupted || (is_interactive_ && input == "/help")) {
        std::cerr << kChatHelp << '\n';
      } else if (const std::string message = whole_message(input); !trim(message).empty()) {
        answer(message);
      }
    }
  }

 private:
  /// Nothing at the input's end. Ctrl-C gives an empty line, and sets `interrupted`.
  std::optional<std::string> read_line(std::string_view prompt) const {
    interrupted = false;
    if (is_interactive_) std::cerr << prompt;
    std::string line;
    if (std::getline(std::cin, line) && !interrupted) {
      if (line.ends_with('\r')) line.pop_back();
      return valid_utf8(line);
    }
    if (is_interactive_) std::cerr << '\n';
    if (!interrupted) return std::nullopt;
    std::cin.clear();
    std::clearerr(stdin);
    return "";
  }

  /// The line itself, or all up to the closing fence if it opens one.
  std::string whole_message(std::string_view first_line) const {
    if (!first_line.starts_with(kFence)) return std::string(first_line);
    std::string text(first_line.substr(kFence.size()));
    while (!text.ends_with(kFence)) {
      const std::optional<std::string> line = read_line(". ");
      if (interrupted) return "";
      text += line ? '\n' + *line : std::string(kFence);
    }
    return std::string(trim(std::string_view(text).substr(0, text.size() - kFence.size())));
  }

  void answer(const std::string& message) {
    messages_.push_back({"user", message});
    ReplyPrinter printer;
    std::string text;
    std::string note;
    const auto on_piece = [&](const ChatClient::Piece& piece) {
      text += piece.text;
      printer.print(piece);
      if (piece.hit_limit) note = "(cut off at the limit on tokens)";
    };
    try {
      client_.stream(messages_, on_piece, [] { return interrupted.load(); });
    } catch (const Error& error) {
      if (!is_interactive_) {
        printer.finish();
        throw;
      }
      note = interrupted ? "(stopped)" : "error: " + printable(error.what());
    }
    printer.finish();
    if (!note.empty()) std::cerr << note << '\n';
    // Many templates insist that the roles take turns.
    if (text.empty()) {
      messages_.pop_back();
    } else {
      messages_.push_back({"assistant", text});
    }
  }

  ChatClient client_;
  std::vector<ChatMessage> messages_;
  std::size_t opening_messages_ = 0;
  bool is_interactive_ = ::isatty(STDIN_FILENO) != 0;
};

}  // namespace

void chat_in_terminal(const TerminalChatSettings& settings) { TerminalChat(settings).run(); }

}  // namespace baton::cli
