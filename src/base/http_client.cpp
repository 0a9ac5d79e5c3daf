#include "base/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>

#include "base/fail.h"
#include "base/machine.h"

namespace baton {
namespace {

struct Transfer {
  const HttpCall& request;
  CURL* handle;
  std::exception_ptr error;

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }
};

std::size_t receive(const char* data, std::size_t /*one*/, std::size_t count, void* user) noexcept {
  Transfer& transfer = *static_cast<Transfer*>(user);
  try {
    if (transfer.status() / 100 == 2) {
      transfer.request.on_data(transfer.status(), {data, count});
    } else if (std::string* const refusal = transfer.request.refusal;
               refusal != nullptr && refusal->empty()) {
      refusal->assign(data, std::min<std::size_t>(count, 2000));
    }
    return count;
  } catch (...) {
    transfer.error = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

int ask_whether_to_stop(void* user, curl_off_t /*to_get*/, curl_off_t /*got*/,
                        curl_off_t /*to_send*/, curl_off_t /*sent*/) noexcept {
  return static_cast<Transfer*>(user)->request.should_stop() ? 1 : 0;
}

}  // namespace

long http_call(const HttpCall& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(),
                                                                  &curl_easy_cleanup);
  CURL* const curl = owner.get();
  if (curl == nullptr) fail(ErrorKind::kInternal, "libcurl could not start");
  Transfer transfer{request, curl, nullptr};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton/" BATON_VERSION);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 30L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 300L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.should_stop) {
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &ask_whether_to_stop);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  }
  if (request.first_byte > 0 || request.end_byte > 0) {
    const std::string last = request.end_byte > 0 ? std::to_string(request.end_byte - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last).c_str());
  }
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), &curl_slist_free_all);
  if (!request.body.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.c_str());
  }
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  // The curl program honours these, and so users expect it; the library does not.
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    if (const auto file = environment_variable(name))
      curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK) {
    fail(ErrorKind::kUnavailable, "cannot get {}: {}", request.url,
         detail[0] != '\0' ? detail.data() : curl_easy_strerror(result));
  }
  if (curl_header* header = nullptr; request.headers != nullptr) {
    const bool is_there = curl_easy_header(curl, "Link", 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    *request.headers = {is_there ? header->value : "", seconds};
  }
  return transfer.status();
}

}  // namespace baton
