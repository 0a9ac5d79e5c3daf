#include "worker/enrollment.h"

#include "base/event_count.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/join_token.h"
#include "base/json.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/sha256.h"
#include "base/text.h"
#include "rpc/join_wire.h"
#include "rpc/transport.h"

namespace baton {
namespace {

/// For a head that is being started at the same moment.
constexpr std::chrono::seconds kPatienceWithHead{10};

std::filesystem::path record_path(const std::filesystem::path& cache_dir) {
  return cache_dir_or_default(cache_dir) / "joined" / "v1" / "head.json";
}

Socket dial_to_enroll(const Address& head) {
  for (const Clock::time_point deadline = Clock::now() + kPatienceWithHead;;
       sleep_for(std::chrono::milliseconds(200))) {
    try {
      return dial_head(head, {Preamble::Purpose::kEnroll, draw_number()}, {});
    } catch (const Error& error) {
      if (Clock::now() < deadline) continue;
      fail(ErrorKind::kUnavailable,
           "{}; it must run with --cluster-listen, and let that port through its firewall",
           error.what());
    }
  }
}

/// The secret is sent only over TLS, to the holder of the certificate that the token names.
ClusterKey fetch_key(const JoinToken& token, std::uint64_t machine) {
  const std::string head = token.head.to_string();
  Socket socket = dial_to_enroll(token.head);
  const std::optional<std::string> frame =
      socket.receive(kCertificateFrameBytes, kPatienceWithHead, {});
  if (!frame) {
    fail(
        ErrorKind::kUnavailable,
        "what listens at {} takes in no machines; the token must have the port of --cluster-listen",
        head);
  }
  ClusterKey key{.certificate = frame->substr(0, frame->find('\0'))};
  if (!token.names(key.certificate)) {
    fail(ErrorKind::kDenied,
         "the token is another cluster's: the head at {} has another key than it was made with",
         head);
  }
  wire::Application application;
  *application.mutable_version() = this_version();
  application.set_token(token.to_string());
  application.set_machine(machine);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kPatienceWithHead);
  wire::Enrollment answer;
  const grpc::Status status = wire::Head::NewStub(channel_over(std::move(socket), {key}))
                                  ->Enroll(&context, application, &answer);
  if (!status.ok()) {
    fail(ErrorKind::kDenied, "cannot join the head at {}: {:.500}", head, status.error_message());
  }
  key.private_key = answer.private_key();
  return key;
}

}  // namespace

std::optional<Enrollment> Enrollment::read(const std::filesystem::path& cache_dir) try {
  if (!std::filesystem::exists(record_path(cache_dir))) return std::nullopt;
  const Json record = Json::parse(read_bytes(record_path(cache_dir)), nullptr, false);
  return Enrollment{Address::parse(record.at("head").get<std::string>()),
                    {record.at("private_key"), record.at("certificate")},
                    record.at("machine"),
                    record.at("token_digest")};
} catch (const std::exception& error) {
  fail(ErrorKind::kInvalidArgument, "cannot read {}: {}; remove it, and join with a new token",
       record_path(cache_dir).string(), error.what());
}

Enrollment Enrollment::obtain(const std::filesystem::path& cache_dir, const std::string& token) {
  const JoinToken parsed = JoinToken::parse(token);
  const std::string digest = sha256(parsed.to_string());
  const std::optional<Enrollment> earlier = read(cache_dir);
  if (earlier && earlier->token_digest == digest) return *earlier;
  // So that no token is spent on a folder that cannot be written.
  File::append_to(lock_path(cache_dir));
  // A machine that joins its cluster again, as when the head has a new address, stays who it is.
  const std::uint64_t machine =
      earlier && parsed.names(earlier->key.certificate) ? earlier->machine : draw_number();
  Enrollment made{parsed.head, fetch_key(parsed, machine), machine, digest};
  replace_privately(record_path(cache_dir), serialize({{"head", made.head.to_string()},
                                                       {"private_key", made.key.private_key},
                                                       {"certificate", made.key.certificate},
                                                       {"machine", made.machine},
                                                       {"token_digest", digest}}));
  log::info("this machine has joined the head at {}; from now on `baton worker --rejoin` is enough",
            made.head.to_string());
  return made;
}

Enrollment Enrollment::require(const std::filesystem::path& cache_dir) {
  if (std::optional<Enrollment> earlier = read(cache_dir)) return *earlier;
  fail(
      ErrorKind::kInvalidArgument,
      "with this --cache-dir the machine has joined no head, or has been removed; use --join, with "
      "a token from `baton invite`");
}

LinkTimes Enrollment::time_link_to_head() const {
  const std::optional<LinkTimes> link = time_both_ways(
      channel_over(dial_head(head, {Preamble::Purpose::kCall, draw_number()}, {}), {key}));
  if (link) return *link;
  fail(ErrorKind::kUnavailable, "what listens at {} has another key, or does not answer in time",
       head.to_string());
}

void Enrollment::forget(const std::filesystem::path& cache_dir) {
  if (std::error_code error; !std::filesystem::remove(record_path(cache_dir), error) && error)
    log::warning("cannot remove {}: {}", record_path(cache_dir).string(), error.message());
}

std::filesystem::path Enrollment::lock_path(const std::filesystem::path& cache_dir) {
  return record_path(cache_dir).replace_filename("lock");
}

}  // namespace baton
