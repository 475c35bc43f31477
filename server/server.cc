#include "server/server.h"

#include <atomic>
#include <deque>
#include <functional>
#include <thread>
#include <utility>

#include "base/bits.h"
#include "base/log.h"
#include "base/status.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "server/call.h"
#include "server/embeddings_protocol.h"
#include "server/health.h"
#include "server/introspection.h"
#include "server/lookup_call.h"
#include "server/metrics.h"
#include "server/slow_log.h"

namespace hotrow {
namespace {

// gRPC's advice for throughput.
constexpr size_t kThreadsPerQueue = 2;

// The most events that a thread takes in before it starts on the requests among them.
constexpr int kMaxBurst = 64;

// How long connections stay open after the last reply has been handed to the kernel.
constexpr Duration kLinger = std::chrono::seconds(1);

// Each open reflection stream takes one.
constexpr int kMaxReflectionThreads = 32;

constexpr int kMinPingMilliseconds = 10'000;

using EmbeddingsService =
    v1::Embeddings::WithRawMethod_Lookup<v1::Embeddings::WithAsyncMethod_Describe<
        v1::Embeddings::WithAsyncMethod_Stats<v1::Embeddings::Service>>>;

// Requests that have already arrived are all queued before any is run, which is how batches form
// without a timer. The thread that reads a short request also runs it and sends the reply.
void Poll(grpc::CompletionQueue& queue, Engine& engine) {
  const gpr_timespec no_wait = gpr_inf_past(GPR_CLOCK_MONOTONIC);
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) {
    int events = 0;
    do {
      (*static_cast<Event*>(tag))(ok);
    } while (engine.needs_dispatch() && ++events < kMaxBurst &&
             queue.AsyncNext(&tag, &ok, no_wait) == grpc::CompletionQueue::GOT_EVENT);
    if (engine.needs_dispatch()) engine.Dispatch();
  }
}

class GrpcServer final : public Server, private Observer {
 public:
  GrpcServer(const ServerOptions& options, const std::vector<std::string>& models, Backend& backend)
      : options_(options),
        unpublished_(models.size()),
        metrics_(models),
        slow_log_(options.slow_request_log, models),
        engine_(options.engine, models, backend, SystemClock(), *this) {}

  ~GrpcServer() override {
    if (server_) Drain();
    for (const auto& queue : queues_) {
      queue->Shutdown();
      if (pollers_.empty()) Poll(*queue, engine_);
    }
  }

  absl::Status Listen() {
    HOTROW_RETURN_IF_ERROR(CheckCanListen(options_.listen));
    HOTROW_ASSIGN_OR_RETURN(
        metrics_endpoint_,
        Within("metrics", MetricsEndpoint::Start(options_.metrics_listen, metrics_, engine_)));
    HOTROW_RETURN_IF_ERROR(CheckCanListen(options_.listen));  // The two might be the same.
    server_ = BuildServer();
    if (!server_) return Unavailable("cannot listen on {}", options_.listen.ToString());

    for (const auto& queue : queues_) {
      Accept(*queue, [this] { return lookup_.NewCall(); });
      Accept(*queue, [this] { return describe_.NewCall(); });
      Accept(*queue, [this] { return stats_.NewCall(); });
      Accept(*queue, [this] { return health_.NewCheckCall(); });
      Accept(*queue, [this] { return health_.NewWatchCall(); });
    }
    for (size_t i = 0; i < options_.threads; ++i) {
      pollers_.emplace_back(Poll, std::ref(*queues_[i / kThreadsPerQueue]), std::ref(engine_));
    }
    return absl::OkStatus();
  }

  void Publish(std::shared_ptr<const ModelVersion> version) override {
    engine_.Publish(std::move(version));
    if (--unpublished_ == 0) health_.SetReady(true);
  }

  Address address() const override { return {options_.listen.host, static_cast<uint16_t>(port_)}; }

  Address metrics_address() const override { return metrics_endpoint_->address(); }

 private:
  void OnBatch(size_t model, size_t requests, size_t ids) override {
    metrics_.RecordBatch(model, requests, ids);
  }

  void OnDeviceFault(const absl::Status& fault) override {
    if (health_.Fail()) {
      Log(LogLevel::kError, "liveness is off; restart the process", {{"error", Message(fault)}});
    }
  }

  std::unique_ptr<grpc::Server> BuildServer() {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(options_.listen.ToString(), grpc::InsecureServerCredentials(), &port_);
    // Or a second server on the same port would start, and silently get half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // By default gRPC hangs up on clients that send keepalive pings more than every five minutes.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kMinPingMilliseconds);
    builder.SetMaxReceiveMessageSize(static_cast<int>(MaxRequestBytes(engine_.limits())));
    // gRPC would inflate a message in full before checking its size.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxReflectionThreads));
    builder.RegisterService(&embeddings_);
    builder.RegisterService(&health_.service());
    for (size_t i = 0; i < CeilDiv(options_.threads, kThreadsPerQueue); ++i) {
      queues_.push_back(builder.AddCompletionQueue());
    }
    return builder.BuildAndStart();
  }

  void Drain() {
    health_.SetReady(false);
    if (unpublished_ == 0) std::this_thread::sleep_for(options_.drain_delay);
    engine_.Drain();
    // Shutdown() would wait for the replies too, but also for every idle client to answer a ping.
    const TimePoint give_up = SystemClock().Now() + options_.drain_timeout;
    while (engine_.in_flight_bytes() > 0 && SystemClock().Now() < give_up) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    health_.EndWatches();
    server_->Shutdown(std::chrono::system_clock::now() + kLinger);
    // A call may use its queue until it is gone.
    while (const size_t live = live_calls_) live_calls_.wait(live);
  }

  void Accept(grpc::ServerCompletionQueue& queue,
              std::function<std::unique_ptr<Call>()> make_call) {
    acceptors_.push_back({&queue, &live_calls_, std::move(make_call)});
    for (size_t i = 0; i < kThreadsPerQueue; ++i) acceptors_.back().Arm();
  }

  const ServerOptions options_;
  std::atomic<size_t> unpublished_;
  Metrics metrics_;
  SlowLog slow_log_;
  Health health_;
  Engine engine_;
  std::unique_ptr<MetricsEndpoint> metrics_endpoint_;

  EmbeddingsService embeddings_;
  const LookupMethod lookup_ = {std::bind_front(&EmbeddingsService::RequestLookup, &embeddings_),
                                NewEmbeddingsExchange, &engine_, &metrics_, &slow_log_};
  const ImmediateMethod<v1::DescribeRequest, v1::DescribeResponse> describe_ = {
      std::bind_front(&EmbeddingsService::RequestDescribe, &embeddings_),
      [this](const v1::DescribeRequest&) { return Describe(engine_); }};
  const ImmediateMethod<v1::StatsRequest, v1::StatsResponse> stats_ = {
      std::bind_front(&EmbeddingsService::RequestStats, &embeddings_),
      [this](const v1::StatsRequest&) { return Stats(engine_, metrics_); }};

  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::deque<Acceptor> acceptors_;  // Calls point to them.
  std::atomic<size_t> live_calls_ = 0;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::jthread> pollers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const std::vector<std::string>& models,
                                                      Backend& backend) {
  auto server = std::make_unique<GrpcServer>(options, models, backend);
  HOTROW_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace hotrow
