#include "http/server.h"

// A burst of clients must not overflow the queue of connections that wait to be accepted.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// Browsers send the cookies of every program on localhost, and proxies add tokens.
#define CPPHTTPLIB_HEADER_MAX_LENGTH 32768
#include <httplib.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "http/errors.h"
#include "http/tls.h"

namespace baton::http {
namespace {

using namespace std::chrono_literals;
using Handling = httplib::Server::HandlerResponse;

/// In a burst, the library's own pool can leave a connection queued behind streams that never end.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  explicit ThreadPerConnection(std::size_t limit) : limit_(limit) {}

  /// False closes the connection.
  bool enqueue(std::function<void()> serve) override {
    std::erase_if(threads_, [](const auto& thread) {
      return thread.wait_for(0s) == std::future_status::ready;
    });
    if (threads_.size() >= limit_) return false;
    try {
      threads_.push_back(std::async(std::launch::async, std::move(serve)));
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void shutdown() override { threads_.clear(); }

 private:
  std::size_t limit_;
  std::vector<std::future<void>> threads_;
};

void send(Reply reply, httplib::Response& response) {
  response.status = reply.status;
  if (reply.status == 429 || reply.status == 503) response.set_header("Retry-After", "1");
  if (reply.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (!reply.warning.empty()) response.set_header("x-baton-warning", header_text(reply.warning));
  if (!reply.stream) {
    if (!reply.body.empty()) response.set_content(std::move(reply.body), reply.content_type);
    return;
  }
  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Accel-Buffering", "no");
  response.set_chunked_content_provider(
      "text/event-stream",
      [stream = std::move(reply.stream)](std::size_t /*offset*/, httplib::DataSink& sink) {
        try {
          stream([&sink](std::string_view part) { return sink.write(part.data(), part.size()); });
        } catch (const std::exception& error) {
          // The library would leave the socket open, and the client waiting.
          log::error("a stream failed: {}", error.what());
          return false;
        }
        sink.done();
        return true;
      });
}

RequestHead head_of(const httplib::Request& request) {
  return {request.method, request.path,
          [&request](const char* name) { return request.get_header_value(name); }};
}

/// Steers the library, which hands its own request to handlers as a constant.
void tidy(const httplib::Request& constant) {
  auto& request = const_cast<httplib::Request&>(constant);
  // It would take the connection's next request for the body of a bare DELETE or POST.
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    request.set_header("Content-Length", "0");
  if (request.get_header_value("Content-Encoding") == "identity")
    request.headers.erase("Content-Encoding");
  request.ranges.clear();
}

/// The library decodes `%41` in every header, so the keys must be decoded to match.
DoorOptions with_decoded_keys(DoorOptions options) {
  for (std::string& key : options.api_keys) key = httplib::decode_path_component(key);
  return options;
}

std::unique_ptr<httplib::Server> make_listener(const DoorOptions& options) {
  if (!options.uses_tls()) return std::make_unique<httplib::Server>();
  auto server = std::make_unique<httplib::SSLServer>([](httplib::tls::ctx_t) { return true; });
  if (!server->is_valid()) fail(ErrorKind::kInternal, "OpenSSL could not start");
  load_tls_identity(static_cast<SSL_CTX*>(server->tls_context()), options.certificate_file,
                    options.private_key_file);
  return server;
}

/// A TLS client says goodbye before it closes, and those bytes make its socket look alive.
bool said_goodbye(const void* tls_session) {
  auto* const session = static_cast<SSL*>(const_cast<void*>(tls_session));
  return session != nullptr && httplib::tls::is_peer_closed(session, SSL_get_fd(session));
}

}  // namespace

class Server::Impl {
 public:
  Impl(Address address, RouteOptions options, DoorOptions door)
      : address_(std::move(address)),
        options_(std::move(options)),
        door_(with_decoded_keys(std::move(door))),
        server_(make_listener(door_.options())) {
    set_limits(door_.options());
    set_hooks();
    for (const Route& route : routes()) add(route);

    address_.check_free("choose another with --host or --port");
    if (address_.port == 0) {
      address_.port = server_->bind_to_any_port(address_.host);
    } else if (!server_->bind_to_port(address_.host, address_.port)) {
      address_.port = -1;
    }
    if (address_.port < 0) fail(ErrorKind::kUnavailable, "cannot listen on {}", address_.host);
    if (door_.options().api_keys.empty() && !address_.is_loopback()) {
      log::warning("anyone who can reach {} can use this server; set --api-key or --api-key-file",
                   address_.to_string());
    }
    listener_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
  }

  ~Impl() {
    stopping_ = true;
    server_->stop();
  }

  const Address& address() const { return address_; }
  bool uses_tls() const { return door_.options().uses_tls(); }

  bool has_open_replies() const { return open_replies_ > 0; }

  void set_state(std::shared_ptr<Engine> engine, std::string reason) {
    const std::scoped_lock lock(mutex_);
    engine_ = std::move(engine);
    not_ready_ = std::move(reason);
  }

 private:
  void set_limits(const DoorOptions& limits) {
    server_->new_task_queue = [&limits] { return new ThreadPerConnection(limits.max_connections); };
    server_->set_tcp_nodelay(true);
    server_->set_payload_max_length(limits.max_body_bytes);
    server_->set_read_timeout(limits.stall_timeout);
    server_->set_write_timeout(limits.stall_timeout);
    server_->set_keep_alive_timeout(std::chrono::ceil<std::chrono::seconds>(limits.idle_timeout));
    server_->set_keep_alive_max_count(1'000'000);
    // The default is SO_REUSEPORT, with which two servers would share a port in silence.
    server_->set_socket_options(
        [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  }

  void set_hooks() {
    using httplib::Request;
    using httplib::Response;
    server_->set_expect_100_continue_handler([this](const Request& request, Response& response) {
      return is_turned_away(request, response) ? response.status : 100;
    });
    server_->set_pre_routing_handler([this](const Request& request, Response& response) {
      tidy(request);
      stamp(request, response);
      return is_turned_away(request, response) ? Handling::Handled : Handling::Unhandled;
    });
    // These two also see the requests that the library refuses before it routes them.
    server_->set_error_handler(
        httplib::Server::HandlerWithResponse([this](const Request& request, Response& response) {
          if (response.body.empty())
            send(door_.explain(head_of(request), response.status), response);
          return Handling::Handled;
        }));
    server_->set_post_routing_handler(
        [this](const Request& request, Response& response) { stamp(request, response); });
  }

  bool is_turned_away(const httplib::Request& request, httplib::Response& response) const {
    std::optional<Reply> answer = door_.screen(head_of(request));
    if (answer) send(std::move(*answer), response);
    return answer.has_value();
  }

  void stamp(const httplib::Request& request, httplib::Response& response) const {
    if (response.has_header(kRequestIdHeader)) return;
    for (const auto& [name, value] : door_.reply_headers(head_of(request)))
      response.set_header(name, value);
  }

  void add(const Route& route) {
    const std::string path(route.path);
    if (route.method == "GET") {
      server_->Get(path,
                   [this, &route](const httplib::Request& request, httplib::Response& response) {
                     dispatch(route, request, "", response);
                   });
      return;
    }
    // Read by hand: the library would parse, and limit, a body that `curl -d` calls a form.
    const auto handle = [this, &route](const httplib::Request& request, httplib::Response& response,
                                       const httplib::ContentReader& read) {
      const std::uint64_t limit = door_.options().max_body_bytes;
      std::string body;
      const auto collect = [&body, limit](const char* data, std::size_t size) {
        body.append(data, size);
        return body.size() <= limit;
      };
      const bool complete = request.is_multipart_form_data()
                                ? read([](const httplib::FormData&) { return true; }, collect)
                                : read(collect);
      if (body.size() > limit) response.status = 413;
      if (complete) dispatch(route, request, std::move(body), response);
    };
    if (route.method == "DELETE") {
      server_->Delete(path, handle);
    } else {
      server_->Post(path, handle);
    }
  }

  void dispatch(const Route& route, const httplib::Request& request, std::string body,
                httplib::Response& response) {
    const auto client_gone = [this, closed = request.is_connection_closed, tls = request.ssl] {
      if (stopping_) fail(ErrorKind::kUnavailable, "the server is shutting down");
      return closed() || said_goodbye(tls);
    };
    const std::optional<std::string> key = door_.accepted_key(head_of(request));
    try {
      ++open_replies_;
      const std::shared_ptr<void> open(nullptr, [this](void* /*nothing*/) { --open_replies_; });
      Reply reply = route.handle({ready_engine(), options_},
                                 {.path = request.path,
                                  .body = std::move(body),
                                  .request_id = response.get_header_value(kRequestIdHeader),
                                  .api_key = key.value_or(""),
                                  .client_gone = client_gone});
      if (reply.stream) {
        reply.stream = [open, stream = std::move(reply.stream)](const auto& write) {
          stream(write);
        };
      }
      send(std::move(reply), response);
    } catch (const std::exception& failure) {
      const Error error = to_error(failure);
      // An open route's reason can name a model or a worker.
      const Error vague(error.kind(), "the server is not ready; send an API key to learn why");
      send(error_reply(request.path, key ? error : vague), response);
    }
  }

  Engine& ready_engine() {
    const std::scoped_lock lock(mutex_);
    if (!engine_) fail(ErrorKind::kUnavailable, "the server is starting: {}", not_ready_);
    return *engine_;
  }

  Address address_;
  RouteOptions options_;
  Door door_;
  std::mutex mutex_;
  std::shared_ptr<Engine> engine_;
  std::string not_ready_ = "Loading the model";
  std::atomic<bool> stopping_{false};
  std::atomic<int> open_replies_{0};
  std::unique_ptr<httplib::Server> server_;
  std::jthread listener_;
};

Server::Server(const Address& address, RouteOptions options, DoorOptions door)
    : impl_(std::make_unique<Impl>(address, std::move(options), std::move(door))) {}

Server::~Server() = default;

const Address& Server::address() const { return impl_->address(); }

std::string Server::url() const {
  return (impl_->uses_tls() ? "https://" : "http://") + address().to_string();
}

bool Server::wait_for_replies(std::chrono::steady_clock::time_point deadline) const {
  for (; impl_->has_open_replies(); std::this_thread::sleep_for(10ms)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
  }
  return true;
}

void Server::set_not_ready(std::string reason) { impl_->set_state(nullptr, std::move(reason)); }

void Server::serve(std::shared_ptr<Engine> engine) { impl_->set_state(std::move(engine), ""); }

}  // namespace baton::http
