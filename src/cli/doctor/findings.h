#pragma once

#include <ostream>
#include <string>

#include "base/json.h"

namespace baton::cli {

struct Finding {
  enum class Verdict { kOk, kNote, kProblem };

  /// What was looked at, such as "CUDA0, split".
  std::string subject;
  std::string summary;
  Verdict verdict = Verdict::kOk;
  /// What to do, unless all is well.
  std::string remedy;
  /// The same in numbers, for programs.
  Json figures = Json::object();
};

/// Text is written as it comes, so that a driver's crash leaves the report up to there.
class Findings {
 public:
  Findings(std::ostream& out, bool as_json) : out_(out), as_json_(as_json) {}

  void begin_section(std::string title);
  void add(const Finding& finding);
  /// Ends the report. True if there was no problem.
  bool conclude();

 private:
  std::ostream& out_;
  const bool as_json_;
  std::string section_;
  Json all_ = Json::array();
  int problems_ = 0;
};

}  // namespace baton::cli
