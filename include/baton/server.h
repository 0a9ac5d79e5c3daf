#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/models.h"

namespace baton {

/// What a request gets where it says nothing itself.
struct RequestDefaults {
  /// A setting that is left as it is gives way to what the model's files recommend.
  SamplingOptions sampling;
  std::optional<int> max_tokens;
  /// A JSON object of variables for the chat template, or empty. A request's own win, one by one.
  std::string template_arguments;
  /// Whether the model reasons before it answers. Absent: as its template has it.
  std::optional<bool> thinking;
  /// The most tokens of reasoning. Absent: no limit.
  std::optional<int> reasoning_budget;
  /// False leaves reasoning in the content, with its markers.
  bool separate_reasoning = true;
  /// False makes a last message of the assistant's a whole turn, rather than the start of the
  /// reply.
  bool prefill_assistant = true;
  /// A JSON object of fields that every request is taken to have unless it gives its own, or empty.
  std::string fields;
};

struct RouteOptions {
  RequestDefaults defaults;
  /// The model's name in replies. Empty: its own.
  std::string alias;
  /// Each request's deadline.
  std::optional<std::chrono::milliseconds> request_timeout;
  /// A stream that has been silent for this long gets an empty chunk. 0: never.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(10);
  /// The header that gives `RequestIds::agent_session`.
  std::string agent_session_header = "x-agent-session-id";
  /// Such as "/llm". Every route is also served under it.
  std::string path_prefix;
};

/// Who may come in, and the limits on them.
struct DoorOptions {
  /// With none, every request is let in.
  std::vector<std::string> api_keys;
  /// PEM files. With them the server speaks only HTTPS.
  std::filesystem::path certificate_file;
  std::filesystem::path private_key_file;
  /// The web pages that may call the API, as `--cors-origins` takes them.
  std::vector<std::string> cors_origins;
  /// Before and after decompression.
  std::uint64_t max_body_bytes = std::uint64_t{32} << 20;
  /// Above the most requests that can run and wait.
  int max_connections = 4608;
  /// How long a client may stall while it sends a request or reads a reply.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
  /// Between requests. Longer than clients' pools keep a connection, so that they close it first.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(120);

  bool uses_tls() const { return !certificate_file.empty() || !private_key_file.empty(); }
};
using AccessOptions = DoorOptions;

struct ServerOptions {
  std::string host = "127.0.0.1";
  /// 0 takes any free port.
  int port = 9337;
  RouteOptions routes;
  DoorOptions door;
  /// In place of `routes`, for the models of those names. Their alias, header and prefix are not
  /// used.
  std::map<std::string, RouteOptions> model_routes;
  /// Whether clients may download models into Baton's own cache, and delete them there.
  bool allows_pull = false;
  /// Its machines are listed on the dashboard, and can be removed there. May be null.
  std::shared_ptr<JoinServer> join_server;
  /// Whether clients may make tokens for it, and so get the cluster key.
  bool allows_invites = false;
};

struct ServerStatus {
  /// What it waits for. Absent once it has an engine.
  std::optional<Progress> starting;
  /// Replies that are being made or streamed.
  int open_replies = 0;
};

/// The HTTP API and the dashboard. It listens from construction until destruction, and so can take
/// its port before the model is loaded: a port in use is found at once, and clients are told what
/// the wait is for. For any thread.
class Server {
 public:
  /// Throws if it cannot listen.
  explicit Server(ServerOptions options);
  /// Ends the requests in progress with a 503, and waits for their threads.
  ~Server();

  /// Such as "http://127.0.0.1:9337", with the real port.
  std::string url() const;
  ServerStatus status() const;

  /// What the 503 says that every request gets until `serve` is called.
  void report(const Progress& progress);
  /// Call one of these, once.
  void serve(std::shared_ptr<Engine> engine);
  void serve_models(std::shared_ptr<ModelPool> models);
  /// Has the engines refuse new requests, and waits until the others have had their replies. False
  /// if some have not within `patience`.
  bool drain(std::chrono::milliseconds patience);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
