#include "engine/hook_runner.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"

namespace baton {
namespace {

void add_uncertainty(std::span<const float> logits, Moment& moment) {
  float best = -std::numeric_limits<float>::infinity();
  float second = best;
  for (const float logit : logits) {
    second = std::max(second, std::min(best, logit));
    best = std::max(best, logit);
  }
  double total = 0;
  double weighted = 0;
  for (const float logit : logits) {
    const double weight = std::exp(logit - best);
    total += weight;
    if (weight > 0) weighted += weight * (best - logit);
  }
  moment.entropy = static_cast<float>(std::log(total) + (weighted / total));
  moment.margin = best - second;
}

float repetition_in(std::span<const Token> output) {
  constexpr std::size_t kRun = 3;
  constexpr std::size_t kJudged = 32;
  constexpr std::size_t kRemembered = 256;
  output = output.last(std::min(output.size(), kRemembered));
  float repeats = 0;
  for (std::size_t end = output.size(); end > kRun && end + kJudged > output.size(); --end) {
    if (!std::ranges::search(output.first(end - 1), output.subspan(end - kRun, kRun)).empty())
      ++repeats;
  }
  return repeats / kJudged;
}

}  // namespace

void HookRunner::consult(Moment moment, std::span<const float> logits) {
  const bool is_first = moment.output.empty();
  if (!is_first && (!hooks_.before_token || stops_ || !injected_.empty())) return;
  add_uncertainty(logits, moment);
  moment.repetition = repetition_in(moment.output);
  const auto ask = [&](const std::function<Steering(const Moment&)>& hook) {
    if (!hook || stops_ || !injected_.empty()) return;
    const Steering steering = hook(moment);
    stops_ = steering.stop;
    if (steering.inject.empty()) return;
    const std::vector<Token> tokens = vocabulary_.tokenize_as_output(steering.inject, false);
    injected_.assign(tokens.begin(), tokens.end());
  };
  try {
    if (is_first) ask(hooks_.after_prefill);
    ask(hooks_.before_token);
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    fail(ErrorKind::kInternal, "a hook threw something that is no std::exception");
  }
}

std::optional<Token> HookRunner::take_injected(Grammar* grammar) {
  if (!injected_.empty() && grammar != nullptr && !grammar->allows(injected_.front()))
    injected_.clear();
  if (injected_.empty()) return std::nullopt;
  const Token token = injected_.front();
  injected_.pop_front();
  return token;
}

}  // namespace baton
