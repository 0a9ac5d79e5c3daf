#include "stage/groups/kv_shares.h"

#include "base/fail.h"

namespace baton {
namespace {

std::size_t bytes_of_values(const PieceFormat& format, std::int64_t values) {
  if (values % ggml_blck_size(format.type) != 0)
    fail(ErrorKind::kInvalidArgument, "a share of the KV cache ends within a quantized block");
  return ggml_row_size(format.type, values);
}

/// Calls `copy(offset in the whole piece, offset in the member's, bytes)` for all that it has.
void for_each_shared_run(const PieceFormat& format, int rank, std::size_t cells, const auto& copy) {
  const std::size_t rows = format.is_transposed ? 1 : cells;
  const std::size_t times = format.is_transposed ? cells : 1;
  const std::size_t row_bytes = bytes_of_values(format, format.shares->width);
  for (std::size_t row = 0, at = 0; row < rows; ++row) {
    for (const Extent& run : format.shares->runs.at(rank)) {
      const std::size_t bytes = times * bytes_of_values(format, run.count);
      copy((row * row_bytes) + (times * bytes_of_values(format, run.begin)), at, bytes);
      at += bytes;
    }
  }
}

std::size_t own_cell_bytes(const PieceFormat& format, int rank) {
  return bytes_of_values(format, total_of(format.shares->runs.at(rank)));
}

void expect_size(bool holds) {
  if (!holds) fail(ErrorKind::kInvalidArgument, "a piece of KV does not fit the group's shares");
}

}  // namespace

std::string narrow_piece(const PieceFormat& format, std::string_view whole, int rank) {
  const std::size_t cell_bytes = bytes_of_values(format, format.shares->width);
  expect_size(whole.size() % cell_bytes == 0);
  const std::size_t cells = whole.size() / cell_bytes;
  std::string own(cells * own_cell_bytes(format, rank), '\0');
  for_each_shared_run(format, rank, cells,
                      [&](std::size_t from, std::size_t to, std::size_t bytes) {
                        whole.copy(&own[to], bytes, from);
                      });
  return own;
}

std::string widen_piece(const PieceFormat& format, std::span<const std::string_view> parts) {
  const std::size_t cells = parts.front().size() / own_cell_bytes(format, 0);
  std::string whole(cells * bytes_of_values(format, format.shares->width), '\0');
  for (int rank = 0; const std::string_view part : parts) {
    expect_size(part.size() == cells * own_cell_bytes(format, rank));
    for_each_shared_run(format, rank++, cells,
                        [&](std::size_t to, std::size_t from, std::size_t bytes) {
                          part.copy(&whole[to], bytes, from);
                        });
  }
  return whole;
}

}  // namespace baton
