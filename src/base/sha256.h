#pragma once

#include <memory>
#include <span>
#include <string>

struct evp_md_ctx_st;

namespace baton {

class Sha256 {
 public:
  Sha256();
  void update(std::span<const char> bytes);
  /// Ends the digest, and returns it in lower-case hexadecimal.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string sha256(std::span<const char> bytes);

}  // namespace baton
