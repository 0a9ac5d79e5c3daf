#pragma once

#include "base/address.h"
#include "base/fail.h"

namespace baton {

/// Whether anyone could use a worker that listens there. Throws if so, unless it `may_be`.
inline bool check_exposure(const Address& address, bool has_key, bool may_be) {
  const bool is_exposed = !has_key && !address.is_loopback();
  if (is_exposed && !may_be) {
    fail(ErrorKind::kInvalidArgument,
         "anyone who reaches {} could use this worker and read its traffic, so beyond loopback it "
         "needs --cluster-key, with a file from `baton key FILE`; or say --insecure",
         address.to_string());
  }
  return is_exposed;
}

}  // namespace baton
