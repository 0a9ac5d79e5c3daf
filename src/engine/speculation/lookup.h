#pragma once

#include <deque>
#include <span>
#include <vector>

#include "engine/speculation/acceptance_stats.h"
#include "schedule/prefix_tree.h"

namespace baton {

/// Proposes that a text goes on as it did the last time: it continues the longest suffix that also
/// stands earlier in the request, or in one of its tenant's latest requests.
class Lookup {
 public:
  /// A grade stands for the length of the match.
  static constexpr Chances kChances = {0.15F, 0.3F, 0.45F, 0.55F, 0.65F, 0.75F, 0.85F, 0.9F, 0.95F};

  /// `width` draft tokens, or fewer where an earlier request ended.
  std::vector<GradedToken> propose(const Tenant& tenant, std::span<const Token> tokens,
                                   int width) const;
  /// Keeps a request that has ended, within a bounded memory.
  void remember(const Tenant& tenant, std::span<const Token> tokens);

 private:
  struct Text {
    Tenant tenant;
    std::vector<Token> tokens;
  };

  /// Newest first.
  std::deque<Text> texts_;
};

}  // namespace baton
