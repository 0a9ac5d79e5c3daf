#include "schedule/kv_store.h"

#include <functional>

#include "base/sha256.h"

namespace baton {
namespace {

BlockName::Digest digest_of(std::span<const char> first, std::span<const char> second) {
  Sha256 hash;
  hash.update(first);
  hash.update(second);
  BlockName::Digest digest{};
  hash.finish().copy(digest.data(), digest.size());
  return digest;
}

bool holds(const KvStore& store, const BlockName& name, bool may_wait) {
  return may_wait ? store.has(name) : store.has_written(name);
}

/// The longest tail that the store has of the start of `tokens`, with at least `least` of them.
std::optional<BlockName> find_tail(const KvStore& store, const BlockName::Digest& parent,
                                   std::span<const Token> tokens, int least, bool may_wait) {
  std::vector<int> lengths = store.tails_after(parent);
  std::ranges::sort(lengths, std::greater());
  for (const int length : lengths) {
    if (length < least || length > std::ssize(tokens)) continue;
    if (const BlockName name = BlockName::after(parent, tokens.first(length));
        holds(store, name, may_wait))
      return name;
  }
  return std::nullopt;
}

}  // namespace

BlockName BlockName::after(const Digest& parent, std::span<const Token> run) {
  return {parent, static_cast<int>(run.size()),
          digest_of(parent, {reinterpret_cast<const char*>(run.data()), run.size_bytes()})};
}

BlockName::Digest root_digest(const KvStore& store, std::string_view tenant) {
  return digest_of(store.model(), tenant);
}

StoredPrefix find_stored(const KvStore& store, std::string_view tenant,
                         std::span<const Token> tokens, int held, bool needs_tail, bool may_wait) {
  BlockName::Digest parent = root_digest(store, tenant);
  std::vector<BlockName> full;
  int end = 0;
  for (; end + kBlockTokens <= std::ssize(tokens); end += kBlockTokens) {
    const BlockName name = BlockName::after(parent, tokens.subspan(end, kBlockTokens));
    if (end + kBlockTokens > held) {
      if (!holds(store, name, may_wait)) break;
      full.push_back(name);
    }
    parent = name.digest;
  }
  for (;; end -= kBlockTokens) {
    if (const auto tail = find_tail(store, parent, tokens.subspan(end), held + 1 - end, may_wait)) {
      full.push_back(*tail);
      return {end + tail->tokens, std::move(full)};
    }
    if (full.empty()) return {};
    if (!needs_tail) return {end, std::move(full)};
    parent = full.back().parent;
    full.pop_back();
  }
}

}  // namespace baton
