#include <grpcpp/impl/client_unary_call.h>

#include <fstream>

#include "base/file.h"
#include "support/raw_head.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

std::string failure_of(const wire::Report& report) { return report.failure().message(); }

/// Answers every greeting as a worker of another release would, if it did not mind the head's.
class OtherRelease : public wire::Worker::Service {
  grpc::Status Session(grpc::ServerContext* /*context*/,
                       grpc::ServerReaderWriter<wire::Report, wire::Order>* stream) override {
    wire::Report report;
    *report.mutable_welcome()->mutable_version() = this_version();
    report.mutable_welcome()->mutable_version()->set_llama_build("b1");
    report.mutable_welcome()->mutable_version()->set_protocol(6);
    for (wire::Order order; stream->Read(&order); stream->Write(report))
      EXPECT_TRUE(order.has_hello());
    return grpc::Status::OK;
  }
};

TEST(Worker, OfAnotherReleaseIsRefusedWithItsAddressAndBothVersions) {
  OtherRelease service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", server_credentials({}), &port)
                          .RegisterService(&service)
                          .BuildAndStart();
  EngineOptions options = plain_engine("llama");
  options.workers = {"127.0.0.1:" + std::to_string(port)};
  EXPECT_THAT([&] { Engine{options}; },
              testing::ThrowsMessage<Error>(AllOf(HasSubstr(options.workers[0]),
                                                  HasSubstr("protocol 6, llama.cpp b1,"),
                                                  HasSubstr(describe(this_version())))));
}

TEST(Worker, RefusesAHeadOfAnotherProtocol) {
  const Worker worker(small_worker());
  wire::Version old = this_version();
  old.set_protocol(1);
  EXPECT_THAT(failure_of(RawHead(worker).greet(old)),
              AllOf(HasSubstr(describe(old)), HasSubstr(describe(this_version()))));
}

TEST(Worker, TakesASliceFromAnotherBuildOnlyIfItsGraphIsTheSame) {
  const ScratchFolder folder;
  WorkerOptions options = small_worker();
  options.cache_dir = folder.path;
  const Worker worker(options);
  const OrderedSlice source("llama", 2);
  const auto answer_to = [&](const std::string& fingerprint) {
    wire::Version version = this_version();
    version.set_llama_build("b1");
    wire::Load load = source.load;
    load.set_llama_build("b1");
    load.set_fingerprint(fingerprint);
    RawHead head(worker);
    EXPECT_TRUE(head.greet(version).has_welcome());
    return head.load(load, source);
  };
  EXPECT_THAT(
      failure_of(answer_to(OrderedSlice("qwen2", 2).slice.fingerprint)),
      AllOf(HasSubstr("llama.cpp b1,"), HasSubstr(std::string(llama_build()) + " computes")));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path));
  EXPECT_TRUE(answer_to(source.slice.fingerprint).has_loaded());
}

class LoadedWorker : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(head.greet().has_welcome());
    ASSERT_TRUE(head.load(source.load, source).has_loaded());
    ASSERT_EQ(head.connect(OrderedSlice::kTicket), 0);
  }

  OrderedSlice source{"llama", 2};
  Worker worker{small_worker()};
  RawHead head{worker};
};

TEST_F(LoadedWorker, SaysWhatItIsDoing) {
  EXPECT_EQ(Worker(small_worker()).state(), WorkerState::kFree);
  EXPECT_EQ(worker.state(), WorkerState::kServing);
  EXPECT_FALSE(worker.drain({}));
  EXPECT_EQ(worker.state(), WorkerState::kDraining);
}

TEST_F(LoadedWorker, GoesOnInANewCallWithoutRepeatingOrLosingAStep) {
  head.send(source.step(0, 0, 3));
  const wire::Step first = head.receive().value_or(wire::Step());

  RawHead again(worker);
  EXPECT_EQ(again.greet().welcome().ticket(), OrderedSlice::kTicket);
  EXPECT_EQ(again.connect(OrderedSlice::kTicket), 1);
  // Computing the same rows twice would be an error.
  again.send(source.step(0, 0, 3));
  EXPECT_EQ(again.receive().value_or(wire::Step()).SerializeAsString(), first.SerializeAsString());
  again.send(source.step(1, 3, 1));
  EXPECT_EQ(again.receive().value_or(wire::Step()).number(), 1);
}

TEST_F(LoadedWorker, IgnoresTheStepsOfAnOldEpoch) {
  head.send(source.step(0, 0, 3));
  const std::string values = head.receive().value_or(wire::Step()).values();
  source.load.set_ticket(5);
  ASSERT_TRUE(head.load(source.load, source).has_loaded());
  head.send(source.step(1, 3, 1));
  EXPECT_FALSE(head.receive());
  EXPECT_FALSE(RawHead(worker).connect(OrderedSlice::kTicket));

  RawHead next(worker);
  ASSERT_EQ(next.connect(5), 0);
  next.send(source.step(0, 0, 3));
  EXPECT_EQ(next.receive().value_or(wire::Step()).values(), values);
}

TEST_F(LoadedWorker, HoldsOnlySoManyStepsThatHaveNotReturned) {
  wire::Step step = source.step(0, 0, 0);
  while (step.number() < 5000 && head.send(step)) step.set_number(step.number() + 1);
  EXPECT_THAT(failure_of(head.next_report()), HasSubstr("more steps were sent than may be"));
}

TEST(Worker, RefusesAShareBeyondItsMemoryBeforeFetchingAny) {
  const ScratchFolder folder;
  WorkerOptions options = small_worker();
  options.cache_dir = folder.path;
  const Worker worker(options);
  const OrderedSlice source("llama", 2);
  std::vector<wire::Load> loads(2, source.load);
  loads[0].set_slice_bytes(std::uint64_t{1} << 40);
  loads[1].set_context_tokens(1 << 20);
  for (const wire::Load& load : loads) {
    RawHead head(worker);
    head.greet();
    EXPECT_THAT(failure_of(head.load(load, source)), HasSubstr("it lends only 256.0 MiB"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path));
}

/// 1 is SERVING and 2 NOT_SERVING. Our `Version` has the layout of the health service's answer.
std::optional<int> health_of(const std::string& address, const Dialer& dialer = {}) {
  const auto channel = open_channel(Address::parse(address), dialer);
  grpc::ClientContext context;
  wire::Version answer;
  // What a generated stub does. The generic one has only callbacks, across threads.
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      channel.get(), {"/grpc.health.v1.Health/Check", grpc::internal::RpcMethod::NORMAL_RPC},
      &context, wire::Ready(), &answer);
  return status.ok() ? std::optional<int>(answer.protocol()) : std::nullopt;
}

TEST(Worker, WithAKeyAnswersStrangersOnlyOnItsHealthPort) {
  const ScratchFolder folder;
  const ClusterKey key = ClusterKey::generate();
  WorkerOptions options = small_worker();
  key.write(options.cluster_key = folder.path / "key");
  options.health_listen = "127.0.0.1:0";
  Worker worker(options);

  // This one trusts the worker, so it is the worker that must refuse.
  ClusterKey other = ClusterKey::generate();
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(ClusterKey::kName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  for (const ClusterKey& own : {key, other, ClusterKey()}) {
    const auto stub = wire::Worker::NewStub(grpc::CreateCustomChannel(
        "ipv4:" + worker.address(),
        grpc::SslCredentials({key.certificate, own.private_key, own.certificate}), arguments));
    grpc::ClientContext context;
    wire::Payload reply;
    EXPECT_EQ(stub->Echo(&context, {}, &reply).ok(), own.certificate == key.certificate);
  }
  EXPECT_FALSE(RawHead(worker).greet().has_welcome());
  EXPECT_EQ(health_of(worker.address()), std::nullopt);
  EXPECT_EQ(health_of(worker.address(), {key}), 1);

  EXPECT_EQ(health_of(worker.health_address()), 1);
  EXPECT_EQ(time_link(open_channel(Address::parse(worker.health_address()), {})), std::nullopt);
  EXPECT_TRUE(worker.drain(1s));
  EXPECT_EQ(health_of(worker.health_address()), 2);
}

}  // namespace
}  // namespace baton
