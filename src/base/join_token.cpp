#include "base/join_token.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <array>

#include "base/base64.h"
#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

/// After this, in base64url: a checksum, the secret, the fingerprint, the id, the expiry in seconds
/// with the high byte first, and the head's address as text.
constexpr std::string_view kTokenPrefix = "baton1_";
constexpr std::size_t kChecksumBytes = 4;
constexpr std::size_t kSecretBytes = 16;
constexpr std::size_t kFingerprintBytes = 20;
constexpr std::size_t kIdBytes = 8;
constexpr std::size_t kTimeBytes = 5;

using DigestBytes = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

const unsigned char* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

std::string short_digest(std::string_view bytes, std::size_t size) {
  DigestBytes digest{};
  SHA256(unsigned_data(bytes), bytes.size(), digest.data());
  return {digest.begin(), digest.begin() + size};
}

std::string signed_part(const JoinToken& token) {
  std::string bytes = token.fingerprint + token.id;
  for (std::size_t i = kTimeBytes; i-- > 0;)
    bytes += static_cast<char>(token.expires_at.time_since_epoch().count() >> (8 * i));
  return bytes + token.head.to_string();
}

std::string secret_of(const JoinToken& token, const ClusterKey& key) {
  const std::string message = std::string(kTokenPrefix) + signed_part(token);
  DigestBytes code{};
  if (HMAC(EVP_sha256(), key.private_key.data(), static_cast<int>(key.private_key.size()),
           unsigned_data(message), message.size(), code.data(), nullptr) == nullptr) {
    fail(ErrorKind::kInternal, "OpenSSL cannot sign a token");
  }
  return {code.begin(), code.begin() + kSecretBytes};
}

}  // namespace

JoinToken JoinToken::make(const Address& head, const ClusterKey& key,
                          std::chrono::sys_seconds expires_at) {
  std::array<unsigned char, kIdBytes> id{};
  if (RAND_bytes(id.data(), id.size()) != 1) fail(ErrorKind::kInternal, "OpenSSL has no entropy");
  JoinToken token{
      head, short_digest(key.certificate, kFingerprintBytes), {id.begin(), id.end()}, expires_at};
  token.secret = secret_of(token, key);
  return token;
}

JoinToken JoinToken::parse(std::string_view text) {
  text = trim(text);
  if (!text.starts_with(kTokenPrefix) || text.size() > 1000) {
    fail(ErrorKind::kInvalidArgument,
         "that is no token of this release, which starts with {}; get one with `baton invite`",
         kTokenPrefix);
  }
  const std::string bytes = decode_base64(text.substr(kTokenPrefix.size())).value_or("");
  std::string_view rest = bytes;
  const auto take = [&rest](std::size_t size) {
    const std::string_view part = rest.substr(0, size);
    rest.remove_prefix(part.size());
    return std::string(part);
  };
  if (const std::string checksum = take(kChecksumBytes);
      checksum == short_digest(rest, kChecksumBytes)) {
    JoinToken token{.secret = take(kSecretBytes)};
    token.fingerprint = take(kFingerprintBytes);
    token.id = take(kIdBytes);
    std::int64_t seconds = 0;
    for (const char byte : take(kTimeBytes))
      seconds = (seconds << 8) | static_cast<std::uint8_t>(byte);
    token.expires_at = std::chrono::sys_seconds(std::chrono::seconds(seconds));
    token.head = Address::parse(rest);
    if (token.to_string() == text) return token;
  }
  fail(ErrorKind::kInvalidArgument, "the token has been altered or cut short; copy it again");
}

std::string JoinToken::to_string() const {
  const std::string body = secret + signed_part(*this);
  const std::string text = encode_base64(short_digest(body, kChecksumBytes) + body);
  return std::string(kTokenPrefix) +
         replaced(replaced(replaced(text, "+", "-"), "/", "_"), "=", "");
}

bool JoinToken::names(std::string_view certificate) const {
  return fingerprint == short_digest(certificate, kFingerprintBytes);
}

bool JoinToken::was_made_with(const ClusterKey& key) const {
  return secret.size() == kSecretBytes &&
         CRYPTO_memcmp(secret.data(), secret_of(*this, key).data(), kSecretBytes) == 0;
}

}  // namespace baton
