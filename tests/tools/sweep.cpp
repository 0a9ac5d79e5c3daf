// baton_sweep MODEL
//
// Tries every cut of a model in two, and for each also the most even legal split in three that
// starts with it. Prints a line for each: the cuts, then the logits' drift or why it is refused.

#include <fmt/ranges.h>

#include <iostream>

#include "stage/survey.h"
#include "stage/verifier.h"

namespace baton {
namespace {

void sweep(const ModelFile& model) {
  constexpr int kTokens = 36;
  const int layers = model.main_layers();
  if (model.kind() != ModelKind::kDecoder) return;
  survey_slice(Slice(model, Verifier::kStepRows));
  const Verifier verifier(model, kTokens, 1);
  CutChecker checker(model, Verifier::kStepRows);
  const auto attempt = [&](std::vector<int> cuts, bool tells_refusal) {
    const std::string name = fmt::format("{}", fmt::join(cuts, ","));
    if (const auto reason = checker.objection(cuts.back())) {
      if (tells_refusal) std::cout << name << " refused " << *reason << '\n';
      return false;
    }
    cuts.push_back(layers);
    std::vector<CheckedSlice> slices;
    slices.reserve(cuts.size());
    for (int begin = 0; const int end : cuts)
      slices.push_back(checker.slice({std::exchange(begin, end), end}));
    std::cout << name << " drift " << verifier.drift(slices) << '\n';
    return true;
  };
  for (int cut = 1; cut < layers; ++cut) {
    if (!attempt({cut}, true)) continue;
    const int middle = (cut + layers) / 2;
    for (int i = 0; i <= layers; ++i) {
      const int second = middle + (i % 2 == 0 ? -i / 2 : (i + 1) / 2);
      if (second > cut && second < layers && attempt({cut, second}, false)) break;
    }
  }
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: baton_sweep MODEL");
  baton::sweep(baton::ModelFile(argv[1]));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
