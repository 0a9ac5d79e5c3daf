#include "baton/server.h"

#include "http/idle_wait.h"

// A burst of clients must not overflow the queue of connections that wait to be accepted.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// Browsers send the cookies of every program on localhost, and proxies add tokens.
#define CPPHTTPLIB_HEADER_MAX_LENGTH 32768
// Between requests the library would wake each connection a hundred times a second, to see whether
// the server has stopped. It has no hook there but this interval, which it reads before each wait.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND \
  baton::http::IdleWait::wait(sock, keep_alive_timeout_sec)
#include <httplib.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "base/address.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "base/types.h"
#include "http/access_control.h"
#include "http/dashboard.h"
#include "http/errors.h"
#include "http/routes.h"
#include "http/tls.h"

namespace baton::http {
namespace {

using namespace std::chrono_literals;
using Handling = httplib::Server::HandlerResponse;

/// In a burst, the library's own pool can leave a connection queued behind streams that never end.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  ThreadPerConnection(std::size_t limit, IdleWait& idle) : limit_(limit), idle_(idle) {}

  /// False closes the connection.
  bool enqueue(std::function<void()> serve) override {
    std::erase_if(threads_, [](const auto& thread) {
      return thread.wait_for(0s) == std::future_status::ready;
    });
    if (threads_.size() >= limit_) return false;
    try {
      threads_.push_back(std::async(std::launch::async, [this, serve = std::move(serve)] {
        idle_.adopt_thread();
        serve();
      }));
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void shutdown() override {
    idle_.end_all();
    threads_.clear();
  }

 private:
  std::size_t limit_;
  IdleWait& idle_;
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
      reply.content_type,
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

/// Without the prefix, and without the slashes that a base URL which ends in one leads to.
std::string plain_path(std::string path, const std::string& prefix) {
  const auto doubled =
      std::ranges::unique(path, [](char a, char b) { return a == '/' && b == '/'; });
  path.erase(doubled.begin(), doubled.end());
  if (prefix.size() > 1 && (path + '/').starts_with(prefix + '/')) path.erase(0, prefix.size());
  if (path.ends_with('/')) path.pop_back();
  return path.empty() ? "/" : path;
}

/// Steers the library, which hands its own request to handlers as a constant.
void tidy(const httplib::Request& constant, const std::string& prefix) {
  auto& request = const_cast<httplib::Request&>(constant);
  request.path = plain_path(std::move(request.path), prefix);
  // httplib would take the connection's next request for the body of a bare DELETE or POST.
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    request.set_header("Content-Length", "0");
  if (request.get_header_value("Content-Encoding") == "identity")
    request.headers.erase("Content-Encoding");
  request.ranges.clear();
}

/// The library decodes `%41` in every header, so the keys must be decoded to match.
AccessOptions with_decoded_keys(AccessOptions options) {
  for (std::string& key : options.api_keys) key = httplib::decode_path_component(key);
  return options;
}

std::unique_ptr<httplib::Server> make_listener(const AccessOptions& options) {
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

class Listener {
 public:
  explicit Listener(ServerOptions options)
      : address_{options.host, options.port},
        options_(std::move(options)),
        access_(with_decoded_keys(options_.door)),
        server_(make_listener(access_.options())) {
    check_range("the port", address_.port, 0, 65535);
    options_.routes.path_prefix = plain_path("/" + options_.routes.path_prefix, "");
    set_limits(access_.options());
    set_hooks();
    for (const Route& route : routes()) add(route);
    for (const DashboardFile& file : dashboard_files()) add(file);

    address_.check_free("choose another with --host or --port");
    if (address_.port == 0) {
      address_.port = server_->bind_to_any_port(address_.host);
    } else if (!server_->bind_to_port(address_.host, address_.port)) {
      address_.port = -1;
    }
    if (address_.port < 0) fail(ErrorKind::kUnavailable, "cannot listen on {}", address_.host);
    if (access_.options().api_keys.empty() && !address_.is_loopback()) {
      log::warning("anyone who can reach {} can use this server; set --api-key or --api-key-file",
                   address_.to_string());
    }
    listener_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
  }

  ~Listener() {
    stopping_ = true;
    server_->stop();
  }

  std::string url() const {
    return (access_.options().uses_tls() ? "https://" : "http://") + address_.to_string();
  }

  ServerStatus status() const {
    const std::scoped_lock lock(mutex_);
    return {models_ ? std::nullopt : std::optional(progress_), open_replies_};
  }

  ModelPool* models() const {
    const std::scoped_lock lock(mutex_);
    return models_.get();
  }

  void report(const Progress& progress) {
    const std::scoped_lock lock(mutex_);
    progress_ = progress;
  }

  void serve(std::shared_ptr<ModelPool> models) {
    const std::scoped_lock lock(mutex_);
    if (models_ || !models)
      fail(ErrorKind::kInvalidArgument, "a server takes one engine or pool, once");
    models_ = std::move(models);
    site_ = std::make_unique<Site>(Site{*models_, options_, responses_});
  }

 private:
  void set_limits(const AccessOptions& limits) {
    server_->new_task_queue = [this, &limits] {
      return new ThreadPerConnection(limits.max_connections, idle_);
    };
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
      tidy(request, options_.routes.path_prefix);
      stamp(request, response);
      return is_turned_away(request, response) ? Handling::Handled : Handling::Unhandled;
    });
    // The next two handlers also see the requests that the library refuses before it routes them.
    server_->set_error_handler(
        httplib::Server::HandlerWithResponse([this](const Request& request, Response& response) {
          if (response.body.empty())
            send(access_.explain(head_of(request), response.status), response);
          return Handling::Handled;
        }));
    server_->set_post_routing_handler(
        [this](const Request& request, Response& response) { stamp(request, response); });
  }

  bool is_turned_away(const httplib::Request& request, httplib::Response& response) const {
    std::optional<Reply> answer = access_.screen(head_of(request));
    if (answer) send(std::move(*answer), response);
    return answer.has_value();
  }

  void stamp(const httplib::Request& request, httplib::Response& response) const {
    if (response.has_header(kRequestIdHeader)) return;
    for (const auto& [name, value] : access_.reply_headers(head_of(request)))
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
      const std::uint64_t limit = access_.options().max_body_bytes;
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

  void add(const DashboardFile& file) {
    server_->Get(file.path,
                 [&file](const httplib::Request& /*request*/, httplib::Response& response) {
                   response.set_header("Content-Security-Policy", kDashboardPolicy);
                   response.set_header("X-Content-Type-Options", "nosniff");
                   response.set_header("Cache-Control", "no-cache");
                   response.set_content(file.text.data(), file.text.size(), file.content_type);
                 });
  }

  void dispatch(const Route& route, const httplib::Request& request, std::string body,
                httplib::Response& response) {
    const auto client_gone = [this, closed = request.is_connection_closed, tls = request.ssl] {
      if (stopping_) fail(ErrorKind::kUnavailable, "the server is shutting down");
      return closed() || said_goodbye(tls);
    };
    const std::optional<std::string> key = access_.accepted_key(head_of(request));
    // An open route's reason can name a model or a worker.
    const Error vague(ErrorKind::kUnavailable,
                      "the server is not ready; send an API key to learn why");
    if (const std::optional<Progress> progress = status().starting;
        progress && route.handle_early == nullptr) {
      return send(key ? starting_reply(request.path, *progress) : error_reply(request.path, vague),
                  response);
    }
    RequestIds ids = AccessControl::ids_of(head_of(request), options_.routes.agent_session_header);
    ids.request = response.get_header_value(kRequestIdHeader);
    try {
      ++open_replies_;
      const std::shared_ptr<void> open(nullptr, [this](void* /*nothing*/) { --open_replies_; });
      const Incoming incoming{.path = request.path,
                              .body = std::move(body),
                              .query = request.params,
                              .ids = std::move(ids),
                              .api_key = key.value_or(""),
                              .client_gone = client_gone};
      Reply reply = route.handle_early != nullptr ? route.handle_early(options_, incoming)
                                                  : route.handle(*site_, incoming);
      if (reply.stream) {
        reply.stream = [open, stream = std::move(reply.stream)](const auto& write) {
          stream(write);
        };
      }
      send(std::move(reply), response);
    } catch (const std::exception& failure) {
      send(error_reply(request.path, key ? to_error(failure) : vague), response);
    }
  }

  Address address_;
  ServerOptions options_;
  AccessControl access_;
  ResponseStore responses_;
  mutable std::mutex mutex_;
  /// Set once, and never changed.
  std::shared_ptr<ModelPool> models_;
  std::unique_ptr<Site> site_;
  Progress progress_{"Loading the model"};
  std::atomic<bool> stopping_{false};
  std::atomic<int> open_replies_{0};
  IdleWait idle_;
  std::unique_ptr<httplib::Server> server_;
  std::jthread listener_;
};

}  // namespace baton::http

namespace baton {

class Server::Impl : public http::Listener {
  using Listener::Listener;
};

Server::Server(ServerOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Server::~Server() = default;

std::string Server::url() const { return impl_->url(); }

ServerStatus Server::status() const { return impl_->status(); }

void Server::report(const Progress& progress) { impl_->report(progress); }

void Server::serve(std::shared_ptr<Engine> engine) {
  serve_models(std::make_shared<ModelPool>(std::move(engine)));
}

void Server::serve_models(std::shared_ptr<ModelPool> models) { impl_->serve(std::move(models)); }

bool Server::drain(std::chrono::milliseconds patience) {
  using namespace std::chrono_literals;
  const Clock::time_point deadline = Clock::now() + std::min<decltype(patience)>(patience, 8760h);
  if (ModelPool* const models = impl_->models(); models != nullptr && !models->drain(patience))
    return false;
  for (; status().open_replies > 0; std::this_thread::sleep_for(10ms)) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

}  // namespace baton
