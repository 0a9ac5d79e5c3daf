// /v1/machines

#include "base/fail.h"
#include "baton/join.h"
#include "http/apis.h"
#include "http/errors.h"

namespace baton::http {
namespace {

JoinServer& join_server_of(const ServerOptions& options) {
  if (!options.join_server) {
    fail(ErrorKind::kInvalidArgument,
         "no machine can join this server; start it with --cluster-key and --cluster-listen");
  }
  return *options.join_server;
}

}  // namespace

Reply list_machines(const ServerOptions& options, const Incoming& /*incoming*/) {
  Json body = {{"object", "list"}, {"data", Json::array()}, {"join_address", nullptr}};
  body["may_invite"] = options.join_server && options.allows_invites;
  if (options.join_server) {
    body["join_address"] = options.join_server->address();
    for (const auto& [name, address, is_connected] : options.join_server->machines())
      body["data"].push_back({{"name", name}, {"address", address}, {"connected", is_connected}});
  }
  return {200, serialize(body)};
}

Reply invite_machine(const ServerOptions& options, const Incoming& /*incoming*/) {
  const JoinServer& server = join_server_of(options);
  if (!options.allows_invites) {
    fail(ErrorKind::kDenied,
         "a token gives the cluster key away, so clients get one only with --allow-invite; run "
         "`baton invite` on the head");
  }
  return {200, serialize({{"token", server.invite()}, {"expires_in", kTokenLifetime.count()}})};
}

Reply remove_machine(const ServerOptions& options, const Incoming& incoming) try {
  const std::string name = incoming.path.substr(incoming.path.rfind('/') + 1);
  join_server_of(options).remove(name);
  return {200, serialize({{"name", name}, {"deleted", true}})};
} catch (const Error& error) {
  // That kind's code would say that a model is not found.
  if (error.kind() != ErrorKind::kNotFound) throw;
  return error_reply(incoming.path, 404, error.what());
}

}  // namespace baton::http
