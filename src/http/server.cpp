#include "http/server.h"

// A burst of clients must not overflow the queue of connections that wait to be accepted.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/text.h"
#include "http/errors.h"

namespace baton::http {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;
/// Above the most requests that can run and wait.
constexpr std::size_t kMaxConnections = 4608;

/// In a burst, the library's own pool can leave a connection queued behind streams that never end.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  /// False closes the connection.
  bool enqueue(std::function<void()> serve) override {
    std::erase_if(threads_, [](const auto& thread) {
      return thread.wait_for(0s) == std::future_status::ready;
    });
    if (threads_.size() >= kMaxConnections) return false;
    try {
      threads_.push_back(std::async(std::launch::async, std::move(serve)));
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void shutdown() override { threads_.clear(); }

 private:
  std::vector<std::future<void>> threads_;
};

void send(Reply reply, httplib::Response& response) {
  response.status = reply.status;
  if (reply.status == 429) response.set_header("Retry-After", "1");
  if (!reply.stream) {
    response.set_content(std::move(reply.body), reply.content_type);
    return;
  }
  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Accel-Buffering", "no");
  response.set_chunked_content_provider(
      "text/event-stream",
      [stream = std::move(reply.stream)](std::size_t /*offset*/, httplib::DataSink& sink) {
        stream([&sink](std::string_view bytes) { return sink.write(bytes.data(), bytes.size()); });
        sink.done();
        return true;
      });
}

std::string api_key(const httplib::Request& request) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string authorization = request.get_header_value("Authorization");
  if (authorization.empty()) return request.get_header_value("x-api-key");
  const bool is_bearer = lower_case(authorization).starts_with(kScheme);
  return std::string(trim(std::string_view(authorization).substr(is_bearer ? kScheme.size() : 0)));
}

/// Gives the refusals of the library itself OpenAI's envelope too.
httplib::Server::HandlerResponse explain(const httplib::Request& request,
                                         httplib::Response& response) {
  if (!response.body.empty()) return httplib::Server::HandlerResponse::Unhandled;
  std::string message = httplib::status_message(response.status);
  if (response.status == 404)
    message = fmt::format("there is no route {} {:.200}", request.method, request.path);
  if (response.status == 413)
    message = fmt::format("the body is larger than {}", format_bytes(kMaxBodyBytes));
  send(error_reply(request.path, response.status, message), response);
  return httplib::Server::HandlerResponse::Handled;
}

}  // namespace

class Server::Impl {
 public:
  Impl(Address address, RouteOptions options)
      : address_(std::move(address)), options_(std::move(options)) {
    server_.new_task_queue = [] { return new ThreadPerConnection; };
    server_.set_tcp_nodelay(true);
    server_.set_payload_max_length(kMaxBodyBytes);
    server_.set_read_timeout(60s);
    server_.set_write_timeout(60s);
    server_.set_keep_alive_timeout(30s);
    server_.set_keep_alive_max_count(1'000'000);
    // The default is SO_REUSEPORT, with which two servers would share a port in silence.
    server_.set_socket_options(
        [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    server_.set_error_handler(httplib::Server::HandlerWithResponse(explain));
    for (const Route& route : routes()) add(route);

    address_.check_free("choose another with --host or --port");
    if (address_.port == 0) {
      address_.port = server_.bind_to_any_port(address_.host);
    } else if (!server_.bind_to_port(address_.host, address_.port)) {
      address_.port = -1;
    }
    if (address_.port < 0) fail(ErrorKind::kUnavailable, "cannot listen on {}", address_.host);
    listener_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }

  ~Impl() {
    stopping_ = true;
    server_.stop();
  }

  const Address& address() const { return address_; }

  void set_state(std::shared_ptr<Engine> engine, std::string reason) {
    const std::scoped_lock lock(mutex_);
    engine_ = std::move(engine);
    not_ready_ = std::move(reason);
  }

 private:
  void add(const Route& route) {
    const std::string path(route.path);
    if (route.method == "GET") {
      server_.Get(path,
                  [this, &route](const httplib::Request& request, httplib::Response& response) {
                    send(dispatch(route, request, ""), response);
                  });
      return;
    }
    // Read by hand: the library would parse, and limit, a body that `curl -d` calls a form.
    server_.Post(path, [this, &route](const httplib::Request& request, httplib::Response& response,
                                      const httplib::ContentReader& read) {
      std::string body;
      const auto collect = [&body](const char* data, std::size_t size) {
        body.append(data, size);
        return body.size() <= kMaxBodyBytes;
      };
      const bool complete = request.is_multipart_form_data()
                                ? read([](const httplib::FormData&) { return true; }, collect)
                                : read(collect);
      if (body.size() > kMaxBodyBytes) response.status = 413;
      if (complete) send(dispatch(route, request, std::move(body)), response);
    });
  }

  Reply dispatch(const Route& route, const httplib::Request& request, std::string body) {
    const auto client_gone = [this, closed = request.is_connection_closed] {
      if (stopping_) fail(ErrorKind::kUnavailable, "the server is shutting down");
      return closed();
    };
    try {
      return route.handle({ready_engine(), options_},
                          {request.path, std::move(body), "", api_key(request), client_gone});
    } catch (const std::exception& error) {
      return error_reply(request.path, to_error(error));
    }
  }

  Engine& ready_engine() {
    const std::scoped_lock lock(mutex_);
    if (!engine_) fail(ErrorKind::kUnavailable, "the server is starting: {}", not_ready_);
    return *engine_;
  }

  Address address_;
  RouteOptions options_;
  std::mutex mutex_;
  std::shared_ptr<Engine> engine_;
  std::string not_ready_ = "Loading the model";
  std::atomic<bool> stopping_{false};
  httplib::Server server_;
  std::jthread listener_;
};

Server::Server(const Address& address, RouteOptions options)
    : impl_(std::make_unique<Impl>(address, std::move(options))) {}

Server::~Server() = default;

const Address& Server::address() const { return impl_->address(); }

void Server::set_not_ready(std::string reason) { impl_->set_state(nullptr, std::move(reason)); }

void Server::serve(std::shared_ptr<Engine> engine) { impl_->set_state(std::move(engine), ""); }

}  // namespace baton::http
