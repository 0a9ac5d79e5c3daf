#pragma once

#include <llama.h>

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "schedule/kv_store.h"
#include "stage/cache_writes.h"
#include "stage/groups/kv_shares.h"

namespace baton {

/// Copies a sequence's KV out of one context's caches and back, layer by layer and in the order of
/// its tokens, wherever libllama has put them. So any split can load what any other has saved.
///
/// Nothing here is particular to an architecture. libllama tells where a sequence lies, and how
/// that grows with the sequence tells what kind of cache each tensor is.
class CacheRows {
 public:
  /// Has libllama decode blank rows, at those places of sequence 0.
  using AddBlankRows = std::function<void(int begin, int end)>;

  /// The context has the caches of `layers`. Its pieces are numbered from `first_layer` on.
  /// `kernels` may be null.
  CacheRows(llama_context& context, LayerRange layers, int first_layer, kernels::Kernels* kernels)
      : context_(context), layers_(layers), first_layer_(first_layer), writes_(kernels) {}

  /// For a member of a group, before `probe`, which still tells the whole model's shape. `division`
  /// must outlive this.
  void divide(const Division& division) { division_ = &division; }
  /// Nothing unless the piece is of one of these caches. The shares are null if it is not divided.
  std::optional<PieceFormat> format_of(const KvPiece& piece) const;

  /// See `CacheWrites::see`.
  bool see(ggml_tensor& node) { return writes_.see(node); }
  /// What `decode` gives libllama takes cells, and is not computed.
  void as_blank(const std::function<void()>& decode);

  /// Must come before the rest, on empty caches, and leaves rows in them. Nothing if some cache is
  /// of no known kind.
  std::optional<KvShape> probe(const AddBlankRows& add, bool can_truncate);

  /// Call whenever the caches' cells change, with the operation if there is one.
  void note_change(const CacheOp& op = {});

  /// False if the sequence does not have those tokens.
  bool save(const CacheOp& op, std::vector<KvPiece>& pieces);
  /// Takes this context's pieces out of `load`. Throws `kInvalidArgument` if they do not fit.
  void load(KvLoad& load);

 private:
  enum class Kind {
    /// A cell for each token.
    kTokens,
    /// A cell for each of the last tokens.
    kWindow,
    /// A cell for every few tokens, in order.
    kCompressed,
    /// Of a fixed size.
    kState,
  };

  struct Cache {
    ggml_tensor* tensor = nullptr;
    Kind kind = Kind::kState;
    int tokens_per_cell = 1;
    bool is_transposed = false;
  };

  /// A sequence's cells. All the caches of each of the first two kinds use the same.
  struct Location {
    SequenceId sequence{};
    std::map<const ggml_tensor*, std::vector<std::int64_t>> cells;
  };

  std::optional<Cache> classify(ggml_tensor& tensor, std::size_t bytes_of_one,
                                std::size_t bytes_of_many, bool may_be_window) const;
  const CacheShares* shares_of(const ggml_tensor& tensor) const;
  const ggml_tensor* guide_of(const Cache& cache) const;
  std::span<const std::int64_t> cells_of(const Cache& cache, SequenceId sequence);

  llama_context& context_;
  const LayerRange layers_;
  const int first_layer_;
  CacheWrites writes_;
  const Division* division_ = nullptr;
  int window_ = 0;
  /// Those that are held, by a piece's layer and cache.
  std::map<std::pair<int, int>, Cache> caches_;
  /// For the first two kinds, the cache whose cells are followed.
  std::map<Kind, const ggml_tensor*> guides_;
  std::optional<Location> located_;
};

}  // namespace baton
