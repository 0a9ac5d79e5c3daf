#pragma once

#include <openssl/pem.h>

#include <memory>
#include <string_view>

namespace baton {

template <auto Free>
struct Freeing {
  void operator()(auto* object) const { Free(object); }
};

/// An object of OpenSSL's, with the function that frees it.
template <typename Object, auto Free>
using Owned = std::unique_ptr<Object, Freeing<Free>>;

using Certificate = Owned<X509, X509_free>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;

/// Reads the blocks of a PEM text in order, passing over those of other kinds. The text must
/// outlive it.
class PemReader {
 public:
  explicit PemReader(std::string_view text)
      : text_(BIO_new_mem_buf(text.data(), static_cast<int>(text.size()))) {}

  /// Null if there is no more, or the next is damaged.
  Certificate certificate() {
    return Certificate(PEM_read_bio_X509(text_.get(), nullptr, give_no_passphrase, this));
  }
  /// Null too if it is encrypted.
  PrivateKey private_key() {
    return PrivateKey(PEM_read_bio_PrivateKey(text_.get(), nullptr, give_no_passphrase, this));
  }
  bool has_met_encryption() const { return has_met_encryption_; }

 private:
  /// OpenSSL would ask for one at the terminal.
  static int give_no_passphrase(char* /*out*/, int /*size*/, int /*writing*/, void* reader) {
    static_cast<PemReader*>(reader)->has_met_encryption_ = true;
    return -1;
  }

  Owned<BIO, BIO_free> text_;
  bool has_met_encryption_ = false;
};

}  // namespace baton
