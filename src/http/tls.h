#pragma once

#include <filesystem>

struct ssl_ctx_st;

namespace baton::http {

/// Gives the context a certificate, its chain and its key, from PEM files that may be the same.
/// Throws `kInvalidArgument` with the file and what is wrong with it. It asks for no passphrase.
void load_tls_identity(ssl_ctx_st* context, const std::filesystem::path& certificate_file,
                       const std::filesystem::path& key_file);

}  // namespace baton::http
