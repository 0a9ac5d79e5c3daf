#pragma once

#include <string>
#include <vector>

namespace baton::cli {

struct LoadSettings {
  std::string url = "http://127.0.0.1:9337";
  std::string workload = "chat";
  int clients = 8;
  int rounds = 1;
  std::string model;
  std::string api_key;
  bool ignore_eos = true;
  bool as_json = false;
};

std::vector<std::string> workload_names();

/// Runs the clients on fresh prompts, and returns the report. Throws if any request fails.
std::string run_load_test(const LoadSettings& settings);

}  // namespace baton::cli
