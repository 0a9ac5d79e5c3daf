#include "engine/speculation/lookup.h"

#include <algorithm>
#include <array>

namespace baton {
namespace {

/// A longer match tells no more.
constexpr int kLongestMatch = 48;
/// Every search reads all of its tenant's texts, at about a nanosecond a token.
constexpr std::size_t kTokensPerTenant = 1 << 17;
constexpr std::size_t kTokensInAll = 1 << 22;
constexpr std::size_t kMostTexts = 256;

int grade_of(int match) {
  constexpr std::array<int, kGrades - 1> kShortest = {2, 3, 4, 5, 7, 11, 17, 32};
  return static_cast<int>(std::ranges::upper_bound(kShortest, match) - kShortest.begin());
}

struct Match {
  int length = 0;
  /// What came after it.
  std::span<const Token> rest;
};

/// Replaces `best` with any longer match of the end of `tokens` in `text`; the latest of equals.
void search(std::span<const Token> text, std::span<const Token> tokens, Match& best) {
  if (text.size() < 2) return;
  for (auto end = text.rbegin() + 1; best.length < kLongestMatch; ++end) {
    end = std::find(end, text.rend(), tokens.back());
    if (end == text.rend()) return;
    const auto most = std::min<std::ptrdiff_t>(kLongestMatch, std::ssize(tokens));
    const auto differs = std::mismatch(end, text.rend(), tokens.rbegin(), tokens.rbegin() + most);
    const int length = static_cast<int>(differs.first - end);
    if (length > best.length) best = {length, {end.base(), text.end()}};
  }
}

}  // namespace

std::vector<GradedToken> Lookup::propose(const Tenant& tenant, std::span<const Token> tokens,
                                         int width) const {
  Match best;
  search(tokens, tokens, best);
  const int own = best.length;
  for (const Text& text : texts_) {
    if (text.tenant == tenant) search(text.tokens, tokens, best);
  }
  // A match in the request itself runs on into its own draft tokens, and so repeats.
  const int available = own > 0 && best.length == own ? width : static_cast<int>(best.rest.size());
  std::vector<GradedToken> draft_tokens(std::min(width, available));
  for (std::size_t i = 0; i < draft_tokens.size(); ++i) {
    draft_tokens[i] = {best.rest[i % best.rest.size()],
                       grade_of(best.length + static_cast<int>(i))};
  }
  return draft_tokens;
}

void Lookup::remember(const Tenant& tenant, std::span<const Token> tokens) {
  if (!tenant) return;
  const auto kept = tokens.last(std::min(tokens.size(), kTokensPerTenant));
  std::deque<Text> texts = {{tenant, {kept.begin(), kept.end()}}};
  std::size_t own = kept.size();
  std::size_t all = kept.size();
  for (Text& text : texts_) {
    if (text.tenant == tenant) {
      // Each turn of a conversation holds the turns before it.
      if (std::ranges::mismatch(text.tokens, kept).in1 == text.tokens.end()) continue;
      own += text.tokens.size();
      if (own > kTokensPerTenant) continue;
    }
    all += text.tokens.size();
    if (all > kTokensInAll || texts.size() == kMostTexts) break;
    texts.push_back(std::move(text));
  }
  texts_ = std::move(texts);
}

}  // namespace baton
