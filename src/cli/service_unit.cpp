#include "cli/service_unit.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"

namespace baton::cli {
namespace {

/// One word of a unit file, with no specifier or escape in it.
std::string systemd_word(std::string_view text) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains("-_./:=,+@", {&c, 1});
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "\"";
  for (const char c : text) {
    const bool is_control = static_cast<unsigned char>(c) < ' ';
    word += is_control || c == '\\' || c == '"' ? fmt::format("\\x{:02x}", static_cast<int>(c))
                                                : std::string(c == '%' ? 2 : 1, c);
  }
  return word + '"';
}

std::string plist_string(std::string_view text, std::string_view tag = "string") {
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n'; }))
    fail(ErrorKind::kInvalidArgument, "launchd cannot take the control character in '{}'", text);
  return fmt::format("<{0}>{1}</{0}>", tag,
                     replaced(replaced(replaced(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;"));
}

}  // namespace

std::string ServiceUnit::for_systemd() const {
  // This setting takes no quotes.
  const std::string folder = working_folder.string();
  if (printable(folder) != folder || trim(folder) != folder || folder.ends_with('\\'))
    fail(ErrorKind::kInvalidArgument, "systemd cannot run in the folder '{}'; use another", folder);
  std::vector<std::string> words(command.size());
  std::ranges::transform(command, words.begin(), systemd_word);
  std::string environment;
  for (const auto& [variable, value] : variables) {
    environment +=
        fmt::format("Environment={}\n", systemd_word(fmt::format("{}={}", variable, value)));
  }
  // The colon keeps systemd from expanding variables in the words.
  return fmt::format(
      R"([Unit]
Description={name}
{network}StartLimitIntervalSec=0

[Service]
ExecStart=:{words}
WorkingDirectory={folder}
{environment}Restart=on-failure
RestartSec=5
# Status 2 is for a mistake in the settings.
RestartPreventExitStatus=2
# A head needs its local workers while it drains.
KillMode=mixed
TimeoutStopSec={stop}

[Install]
WantedBy={target}
)",
      fmt::arg("name", name),
      fmt::arg("network",
               is_system ? "Wants=network-online.target\nAfter=network-online.target\n" : ""),
      fmt::arg("words", fmt::join(words, " ")), fmt::arg("folder", replaced(folder, "%", "%%")),
      fmt::arg("environment", environment), fmt::arg("stop", stop_timeout.count()),
      fmt::arg("target", is_system ? "multi-user.target" : "default.target"));
}

std::string ServiceUnit::for_launchd(const std::filesystem::path& log) const {
  std::string words;
  for (const std::string& word : command) words += fmt::format("    {}\n", plist_string(word));
  std::string environment;
  for (const auto& [variable, value] : variables)
    environment += fmt::format("    {}{}\n", plist_string(variable, "key"), plist_string(value));
  // Unless it is called interactive, launchd throttles its CPU and disk.
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key>{}
  <key>ProgramArguments</key>
  <array>
{}  </array>
  <key>WorkingDirectory</key>{}
  <key>EnvironmentVariables</key>
  <dict>
{}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{}</integer>
  <key>ProcessType</key><string>Interactive</string>
  <key>StandardErrorPath</key>{}
</dict>
</plist>
)",
                     plist_string(name), words, plist_string(working_folder.string()), environment,
                     stop_timeout.count(), plist_string(log.string()));
}

}  // namespace baton::cli
