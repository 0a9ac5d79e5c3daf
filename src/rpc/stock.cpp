#include "rpc/stock.h"

#include "base/fail.h"
#include "rpc/transport.h"

namespace baton {

std::uint64_t take_stock(const std::filesystem::path& cache_dir,
                         std::span<const std::string> digests, bool removes) {
  std::uint64_t bytes = 0;
  for (const std::string& digest : digests) {
    if (!is_digest(digest)) continue;
    const std::filesystem::path path = layer_folder(cache_dir) / digest;
    std::error_code absent;
    const std::uint64_t size = std::filesystem::file_size(path, absent);
    if (!absent && (!removes || std::filesystem::remove(path, absent))) bytes += size;
  }
  return bytes;
}

std::uint64_t take_stock(const Address& worker, const Dialer& dialer,
                         std::span<const std::string> digests, bool removes) {
  wire::StockOrder order;
  order.mutable_sha256()->Add(digests.begin(), digests.end());
  order.set_removes(removes);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + (removes ? 6 : 1) * dialer.silence);
  wire::Stock stock;
  if (!wire::Worker::NewStub(open_channel(worker, dialer))
           ->TakeStock(&context, order, &stock)
           .ok()) {
    fail(ErrorKind::kUnavailable, "the worker {} does not answer, or has another key or release",
         worker.to_string());
  }
  return stock.bytes();
}

}  // namespace baton
