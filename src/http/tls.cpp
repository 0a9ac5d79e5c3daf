#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <string>

#include "base/fail.h"
#include "base/log.h"
#include "base/pem.h"
#include "base/text_file.h"

namespace baton::http {
namespace {

[[noreturn]] void fail_with_openssl_reason(const std::filesystem::path& file) {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  fail(ErrorKind::kInvalidArgument, "OpenSSL refuses {}: {}", file.string(),
       reason != nullptr ? reason : "it gives no reason");
}

PrivateKey read_private_key(const std::filesystem::path& file) {
  const std::string text = read_edited_text(file);
  PemReader reader(text);
  PrivateKey key = reader.private_key();
  if (reader.has_met_encryption()) {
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
  PemReader chain(text);
  const Certificate own = chain.certificate();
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
  while (const Certificate issuer = chain.certificate()) {
    if (SSL_CTX_add1_chain_cert(context, issuer.get()) != 1)
      fail_with_openssl_reason(certificate_file);
  }
  // At the text's end, OpenSSL finds no start of a block. Any other reason is damage.
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    fail(ErrorKind::kInvalidArgument, "the chain in {} is damaged or incomplete; copy it again",
         certificate_file.string());
  }
  if (X509_cmp_current_time(X509_get0_notAfter(own.get())) < 0)
    log::warning("the certificate in {} has expired", certificate_file.string());
  ERR_clear_error();
}

}  // namespace baton::http
