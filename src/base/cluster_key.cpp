#include "base/cluster_key.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/fail.h"
#include "base/file.h"
#include "base/pem.h"
#include "base/text.h"
#include "base/text_file.h"

namespace baton {
namespace {

/// The first line of a key's file is this and then the format's version. The two PEM blocks follow.
constexpr std::string_view kKeyFileTitle = "baton cluster key ";
constexpr std::string_view kKeyFileVersion = "1";
constexpr std::uintmax_t kLargestKeyFile = 16 << 10;

/// gRPC's threads may still be in OpenSSL when it would free its state at the exit. It must be told
/// not to before its first use, which may be the application's.
[[maybe_unused]] const int kOpenSslOutlivesMain =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

void require_of_openssl(bool has_worked) {
  if (!has_worked) fail(ErrorKind::kInternal, "OpenSSL cannot make or write a key");
}

template <typename Write>
std::string to_pem(const Write& write) {
  const Owned<BIO, BIO_free> buffer(BIO_new(BIO_s_mem()));
  require_of_openssl(buffer && write(buffer.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(buffer.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

ClusterKey to_cluster_key(const EVP_PKEY* key, const X509* certificate) {
  return {to_pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key, nullptr, nullptr, 0, nullptr, nullptr);
          }),
          to_pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); })};
}

[[noreturn]] void reject_key(const std::filesystem::path& path, std::string_view problem) {
  fail(ErrorKind::kInvalidArgument, "cannot use the cluster key {}: {}", path.string(), problem);
}

}  // namespace

ClusterKey ClusterKey::generate() {
  const PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  require_of_openssl(key && certificate);
  X509* const made = certificate.get();
  const Owned<X509_EXTENSION, X509_EXTENSION_free> alternative_name(X509V3_EXT_conf_nid(
      nullptr, nullptr, NID_subject_alt_name, fmt::format("DNS:{}", kName).c_str()));
  X509_NAME* const name = X509_get_subject_name(made);
  // The certificate is always valid, so that a machine whose clock is wrong is not locked out.
  require_of_openssl(
      alternative_name && X509_set_version(made, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(made), 1) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(made), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(made), "99991231235959Z") == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(kName), -1, -1, 0) == 1 &&
      X509_set_issuer_name(made, name) == 1 && X509_set_pubkey(made, key.get()) == 1 &&
      X509_add_ext(made, alternative_name.get(), -1) == 1 &&
      X509_sign(made, key.get(), EVP_sha256()) > 0);
  return to_cluster_key(key.get(), made);
}

ClusterKey ClusterKey::read(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) reject_key(path, error.message() + "; make one with `baton key FILE`");
  const std::string text = size <= kLargestKeyFile ? read_edited_text(path) : "";
  const std::string_view start = trim(text);
  if (!start.starts_with(kKeyFileTitle))
    reject_key(path, "it is not such a key; make one with `baton key FILE`");
  if (trim(start.substr(0, start.find('\n')).substr(kKeyFileTitle.size())) != kKeyFileVersion)
    reject_key(path, "its format is of another release of Baton; run one release everywhere");

  const PrivateKey key = PemReader(text).private_key();
  const Certificate certificate = PemReader(text).certificate();
  const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> halves(key ? EVP_PKEY_CTX_new(key.get(), nullptr)
                                                          : nullptr);
  const bool is_sound = halves && certificate && EVP_PKEY_check(halves.get()) == 1 &&
                        X509_check_private_key(certificate.get(), key.get()) == 1 &&
                        X509_verify(certificate.get(), key.get()) == 1;
  ERR_clear_error();
  if (!is_sound) reject_key(path, "it is damaged or incomplete; copy it again");
  return to_cluster_key(key.get(), certificate.get());
}

std::optional<ClusterKey> ClusterKey::read_if_given(const std::filesystem::path& path) {
  return path.empty() ? std::nullopt : std::optional(read(path));
}

void ClusterKey::require_for_joining(const std::filesystem::path& path) {
  if (!path.empty()) return;
  fail(ErrorKind::kInvalidArgument,
       "joining needs --cluster-key, with a file from `baton key FILE`");
}

void ClusterKey::write(const std::filesystem::path& path) const {
  const std::string text =
      fmt::format("{}{}\n{}{}", kKeyFileTitle, kKeyFileVersion, private_key, certificate);
  const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  int error = file < 0 ? errno : 0;
  if (error == EEXIST) {
    fail(ErrorKind::kInvalidArgument,
         "{} exists, and a key is never overwritten; remove it, or choose another name",
         path.string());
  }
  if (file >= 0) {
    // A write that is cut short sets no error.
    errno = ENOSPC;
    if (::write(file, text.data(), text.size()) != std::ssize(text) || ::fsync(file) != 0) {
      error = errno;
      ::unlink(path.c_str());
    }
    ::close(file);
  }
  if (error == 0) return;
  fail(ErrorKind::kUnavailable, "cannot create {}: {}", path.string(),
       std::generic_category().message(error));
}

}  // namespace baton
