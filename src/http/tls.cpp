#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>
#include <string>

#include "base/fail.h"
#include "base/log.h"
#include "base/text_file.h"

namespace baton::http {
namespace {

using PemReader = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using PrivateKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

/// The text must outlive the reader.
PemReader pem_reader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), &BIO_free};
}

Certificate next_certificate(const PemReader& reader) {
  return {PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr), &X509_free};
}

[[noreturn]] void fail_with_openssl_reason(const std::filesystem::path& file) {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  fail(ErrorKind::kInvalidArgument, "OpenSSL refuses {}: {}", file.string(),
       reason != nullptr ? reason : "it gives no reason");
}

PrivateKey read_private_key(const std::filesystem::path& file) {
  const std::string text = read_edited_text(file);
  bool is_encrypted = false;
  const auto on_passphrase = [](char* /*out*/, int /*size*/, int /*writing*/, void* asked) {
    *static_cast<bool*>(asked) = true;
    return -1;
  };
  PrivateKey key(
      PEM_read_bio_PrivateKey(pem_reader(text).get(), nullptr, on_passphrase, &is_encrypted),
      &EVP_PKEY_free);
  if (is_encrypted) {
    fail(ErrorKind::kInvalidArgument,
         "the key in {0} is encrypted; decrypt it with `openssl pkey -in {0} -out plain.pem`",
         file.string());
  }
  if (!key) {
    fail(ErrorKind::kInvalidArgument, "{} holds no private key in PEM form; check --ssl-key-file",
         file.string());
  }
  return key;
}

}  // namespace

void load_tls_identity(ssl_ctx_st* context, const std::filesystem::path& certificate_file,
                       const std::filesystem::path& key_file) {
  if (certificate_file.empty() || key_file.empty())
    fail(ErrorKind::kInvalidArgument, "HTTPS needs both --ssl-cert-file and --ssl-key-file");
  const std::string text = read_edited_text(certificate_file);
  const PemReader chain = pem_reader(text);
  const Certificate own = next_certificate(chain);
  if (!own) {
    fail(ErrorKind::kInvalidArgument, "{} holds no certificate in PEM form; check --ssl-cert-file",
         certificate_file.string());
  }
  const PrivateKey key = read_private_key(key_file);
  if (X509_check_private_key(own.get(), key.get()) != 1) {
    fail(ErrorKind::kInvalidArgument,
         "the key in {} does not belong to the first certificate in {}", key_file.string(),
         certificate_file.string());
  }
  if (SSL_CTX_use_certificate(context, own.get()) != 1) fail_with_openssl_reason(certificate_file);
  if (SSL_CTX_use_PrivateKey(context, key.get()) != 1) fail_with_openssl_reason(key_file);
  while (const Certificate issuer = next_certificate(chain)) {
    if (SSL_CTX_add1_chain_cert(context, issuer.get()) != 1)
      fail_with_openssl_reason(certificate_file);
  }
  if (X509_cmp_current_time(X509_get0_notAfter(own.get())) < 0)
    log::warning("the certificate in {} has expired", certificate_file.string());
  ERR_clear_error();
}

}  // namespace baton::http
