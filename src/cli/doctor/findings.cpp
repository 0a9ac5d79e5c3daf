#include "cli/doctor/findings.h"

#include <array>

#include "base/fail.h"
#include "base/text.h"
#include "base/types.h"

namespace baton::cli {

void Findings::begin_section(std::string title) {
  if (!as_json_) out_ << (section_.empty() ? "" : "\n") << title << '\n';
  section_ = std::move(title);
}

void Findings::add(const Finding& finding) {
  constexpr auto kWords = std::to_array<std::string_view>({"ok", "note", "problem"});
  const std::string_view verdict = kWords.at(raw(finding.verdict));
  if (finding.verdict == Finding::Verdict::kProblem) ++problems_;
  all_.push_back({{"section", section_},
                  {"subject", finding.subject},
                  {"verdict", verdict},
                  {"summary", finding.summary},
                  {"remedy", finding.remedy},
                  {"figures", finding.figures}});
  if (as_json_) return;
  out_ << fmt::format("  {:<8} {}: {}\n", verdict, printable(finding.subject),
                      printable(finding.summary));
  if (!finding.remedy.empty()) out_ << fmt::format("{:11}{}\n", "", printable(finding.remedy));
  out_.flush();
}

bool Findings::conclude() {
  if (as_json_) {
    out_ << serialize({{"ok", problems_ == 0}, {"findings", all_}}) << '\n';
  } else if (problems_ == 0) {
    out_ << "\nAll is well.\n";
  } else {
    out_ << fmt::format("\n{} problem{}.\n", problems_, problems_ == 1 ? "" : "s");
  }
  return problems_ == 0;
}

}  // namespace baton::cli
