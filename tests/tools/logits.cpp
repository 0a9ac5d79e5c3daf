// baton_logits MODEL on|off < TOKEN_IDS > LOGITS
//
// Writes the logits after each token as F32, with Baton's kernels on or off, for the tests that
// compare them with other implementations.

#include <iostream>

#include "model/model_file.h"
#include "stage/llama_stage.h"

int main(int argc, char** argv) try {
  using namespace baton;
  if (argc != 3) throw std::invalid_argument("usage: baton_logits MODEL on|off");
  Step step;
  for (Token token = 0; std::cin >> token;) {
    step.rows.push_back({SequenceId{0}, Position{static_cast<int>(step.rows.size())}, true});
    step.tokens.push_back(token);
  }
  const int count = static_cast<int>(step.rows.size());
  const ModelFile model(argv[1]);
  LlamaStage stage(model, {.context_tokens = count, .sequences = 1, .step_rows = count},
                   {.gpu_layers = 0, .kernels = std::string_view(argv[2]) == "on"});
  stage.run(step);
  std::cout.write(reinterpret_cast<const char*>(step.values.data()),
                  static_cast<std::streamsize>(step.values.size() * sizeof(float)));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
