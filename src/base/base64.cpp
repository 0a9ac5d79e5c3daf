#include "base/base64.h"

#include <openssl/evp.h>

#include <algorithm>
#include <utility>

#include "base/types.h"

namespace baton {

std::string encode_base64(std::span<const char> bytes) {
  std::string text(4 * divide_up<std::size_t>(bytes.size(), 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  digits.erase(digits.find_last_not_of('=') + 1);
  const std::size_t count = digits.size();
  if (count % 4 == 1 || digits.find('=') != std::string::npos || !std::in_range<int>(count + 4))
    return std::nullopt;
  // OpenSSL reads whole groups, and counts their padding as bytes.
  digits.resize(round_up<std::size_t>(count, 4), 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  const int written = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                      reinterpret_cast<const unsigned char*>(digits.data()),
                                      static_cast<int>(digits.size()));
  if (std::cmp_not_equal(written, bytes.size())) return std::nullopt;
  bytes.resize(count * 3 / 4);
  return bytes;
}

}  // namespace baton
