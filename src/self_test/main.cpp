// baton_self_test FILE
//
// The build runs this to show that Baton works on the llama.cpp that it was linked with, since it
// relies on more of that than its headers promise. It writes a small model to the file, splits it
// in three, and compares the logits with those of libllama alone. Then it restores its KV cache.

#include <array>
#include <filesystem>
#include <iostream>

#include "base/fail.h"
#include "llama/runtime.h"
#include "llama/versions.h"
#include "model/sample_model.h"
#include "stage/verifier.h"

namespace baton {
namespace {

void test(const std::filesystem::path& path) {
  const LlamaGuard guard;
  write_sample_model(path);
  const ModelFile model(path);
  CutChecker checker(model, Verifier::kStepRows);
  const std::array slices = {checker.slice({0, 1}), checker.slice({1, 2}), checker.slice({2, 3})};
  const Verifier verifier(model, Verifier::kStepRows + 8, 2);
  for (const bool kernels : {false, true}) {
    if (const float drift = verifier.drift(slices, kernels);
        !(drift <= (kernels ? Verifier::kDriftOfRounding : 0))) {
      fail(ErrorKind::kInternal, "a split's logits on {} kernels are off by {:.2g} of the largest",
           kernels ? "Baton's" : "llama.cpp's", drift);
    }
  }
  if (!verifier.restores_exactly(slices))
    fail(ErrorKind::kInternal, "saving and restoring the KV cache changes the logits");
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: baton_self_test FILE");
  baton::test(std::filesystem::absolute(argv[1]));
} catch (const std::exception& error) {
  std::cerr << "error: the self-test fails on llama.cpp " << baton::llama_build() << ": "
            << error.what() << '\n';
  return 1;
}
