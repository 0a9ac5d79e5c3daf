#include "rpc/polled_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/fail.h"
#include "base/pem.h"

namespace baton {
namespace {

constexpr std::size_t kBufferBytes = 256 << 10;

/// It shows the cluster's certificate, and trusts no other.
SSL* start_tls(const ClusterKey& key, bool has_dialled) {
  const Certificate certificate = PemReader(key.certificate).certificate();
  const PrivateKey secret = PemReader(key.private_key).private_key();
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  const bool is_set =
      certificate && secret && context &&
      SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) == 1 &&
      SSL_CTX_use_certificate(context.get(), certificate.get()) == 1 &&
      SSL_CTX_use_PrivateKey(context.get(), secret.get()) == 1 &&
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), certificate.get()) == 1;
  SSL* const tls = is_set ? SSL_new(context.get()) : nullptr;
  if (tls == nullptr) fail(ErrorKind::kInternal, "OpenSSL cannot use the cluster key");
  SSL_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_set_num_tickets(tls, 0);
  SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  has_dialled ? SSL_set_connect_state(tls) : SSL_set_accept_state(tls);
  return tls;
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

PolledStream::PolledStream(Socket socket, const std::optional<ClusterKey>& key, bool has_dialled,
                           std::chrono::milliseconds silence)
    : socket_(std::move(socket)),
      tls_(key ? start_tls(*key, has_dialled) : nullptr, SSL_free),
      buffer_(kBufferBytes, '\0') {
  socket_.end_after_silence(silence);
}

void PolledStream::write(std::string_view bytes) { (tls_ ? unencrypted_ : outgoing_) += bytes; }

bool PolledStream::pump_tls(std::string_view arrived, std::string& received) {
  SSL* const tls = tls_.get();
  std::size_t count = 0;
  ERR_clear_error();
  if (!arrived.empty()) BIO_write_ex(SSL_get_rbio(tls), arrived.data(), arrived.size(), &count);
  // Reading also takes the handshake forward.
  while (SSL_read_ex(tls, buffer_.data(), buffer_.size(), &count) == 1)
    received.append(buffer_.data(), count);
  if (SSL_get_error(tls, 0) != SSL_ERROR_WANT_READ) return false;
  if (!unencrypted_.empty() && SSL_is_init_finished(tls) == 1) {
    if (SSL_write_ex(tls, unencrypted_.data(), unencrypted_.size(), &count) != 1) return false;
    unencrypted_.clear();
  }
  while (BIO_read_ex(SSL_get_wbio(tls), buffer_.data(), buffer_.size(), &count) == 1)
    outgoing_.append(buffer_.data(), count);
  return true;
}

bool PolledStream::pump(std::string& received) {
  const ssize_t count = ::recv(socket_.descriptor(), buffer_.data(), buffer_.size(), 0);
  if (count == 0 || (count < 0 && !would_block())) return false;
  const std::string_view arrived(buffer_.data(), count > 0 ? count : 0);
  if (!tls_) {
    received += arrived;
  } else if ((count > 0 || !unencrypted_.empty()) && !pump_tls(arrived, received)) {
    return false;
  }
  if (outgoing_.empty()) return true;
  const ssize_t sent =
      ::send(socket_.descriptor(), &outgoing_[sent_], outgoing_.size() - sent_, MSG_NOSIGNAL);
  if (sent < 0) return would_block();
  sent_ += static_cast<std::size_t>(sent);
  if (sent_ == outgoing_.size()) outgoing_.resize(sent_ = 0);
  return true;
}

}  // namespace baton
