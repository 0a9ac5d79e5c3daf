#pragma once

#include <string>

namespace baton::cli {

struct TerminalChatSettings {
  std::string url = "http://127.0.0.1:9337";
  std::string model;
  std::string api_key;
  std::string system;
};

/// Holds a conversation on standard input and output, until `/exit` or the input's end. Throws if
/// no server answers, and, unless the input is a terminal, if a request fails.
void chat_in_terminal(const TerminalChatSettings& settings);

}  // namespace baton::cli
