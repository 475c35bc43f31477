#include "server/server.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <functional>
#include <thread>
#include <utility>

#include "base/bits.h"
#include "base/log.h"
#include "base/status.h"
#include "base/system/resources.h"
#include "client/tls.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "hotrow/v1/shard.grpc.pb.h"
#include "server/metrics/metrics.h"
#include "server/metrics/metrics_endpoint.h"
#include "server/metrics/slow_log.h"
#include "server/protocols/embeddings_protocol.h"
#include "server/protocols/grpc_peers.h"
#include "server/protocols/inference_service.h"
#include "server/protocols/introspection.h"
#include "server/protocols/shard_protocol.h"
#include "server/rpc/call.h"
#include "server/rpc/grpc_setup.h"
#include "server/rpc/health.h"
#include "server/rpc/lookup_call.h"
#include "server/rpc/probe_server.h"

namespace hotrow {
namespace {

// gRPC's advice for throughput.
constexpr size_t kThreadsPerQueue = 2;

// The most events that a thread takes in before it starts on the requests among them.
constexpr int kMaxBurst = 64;

// How long connections stay open after the last reply has been handed to the kernel.
constexpr Duration kLinger = std::chrono::seconds(1);

// A caller looks for new replicas only when a connection ends.
constexpr Duration kShardedConnectionAge = std::chrono::minutes(5);

// A part repeats an input's ids for each table that it feeds, so it can outgrow its request.
constexpr size_t kPartGrowth = 8;

using EmbeddingsService = v1::Embeddings::WithRawMethod_Lookup<
    v1::Embeddings::WithRawMethod_Score<v1::Embeddings::WithAsyncMethod_Describe<
        v1::Embeddings::WithAsyncMethod_Stats<v1::Embeddings::Service>>>>;

using ShardService =
    v1::Shard::WithRawMethod_LookupPart<v1::Shard::WithRawMethod_LookupParts<v1::Shard::Service>>;

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFor(
    const ServerOptions& options) {
  if (!options.tls) return grpc::InsecureServerCredentials();

  const auto warn = [](const absl::Status& refusal) {
    Log(LogLevel::kWarning, "the last good TLS files stay in use", {{"error", Message(refusal)}});
  };
  HOTROW_ASSIGN_OR_RETURN(const auto supply,
                          WithContext("tls", client::WatchTlsFiles(*options.tls, warn)));
  grpc::experimental::TlsServerCredentialsOptions credentials(nullptr);
  supply(credentials);
  credentials.set_cert_request_type(options.client_auth == ClientAuth::kRequired
                                        ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                        : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  return grpc::experimental::TlsServerCredentials(credentials);
}

ScoringOptions ScoringOptionsOf(const ServerOptions& options) {
  ScoringOptions scoring{options.scoring_threads.value_or(options.threads),
                         options.max_scored_samples, options.engine.batching.max_queued_requests};
  // A limit of as many CPUs as the process can run on is never reached.
  if (const auto limit = ReadCgroupLimits().cpus; limit < static_cast<double>(UsableCpus({})))
    scoring.cpu_limit = limit;
  return scoring;
}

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
  GrpcServer(const ServerOptions& options, const ModelNames& models, const Backends& backends)
      : options_(options),
        metrics_(sharded()),
        slow_log_(options.slow_request_log),
        peers_(metrics_),
        engine_(options.engine, models, backends, SystemClock(), *this, &peers_),
        ranker_(ScoringOptionsOf(options), engine_, SystemClock(),
                std::bind_front(&GrpcServer::AnswerOnPoller, this)) {}

  ~GrpcServer() override {
    if (server_) Drain();
    for (const auto& queue : queues_) {
      queue->Shutdown();
      if (pollers_.empty()) Poll(*queue, engine_);
    }
  }

  absl::Status Listen() {
    HOTROW_RETURN_IF_ERROR(CheckCanListen(options_.listen));
    HOTROW_ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(options_));
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    HOTROW_RETURN_IF_ERROR(
        peers_.Connect(options_.shards, options_.shard, options_.tls, Configure(builder)));
    HOTROW_ASSIGN_OR_RETURN(
        metrics_endpoint_,
        WithContext("metrics", MetricsEndpoint::Start(options_.metrics_listen, metrics_, engine_)));
    if (options_.health_listen) {
      HOTROW_ASSIGN_OR_RETURN(probes_,
                              WithContext("health", ProbeServer::Start(*options_.health_listen)));
      healths_.push_back(&probes_->health());
    }
    HOTROW_RETURN_IF_ERROR(CheckCanListen(options_.listen));  // It might be one of those.
    builder.AddListeningPort(options_.listen.ToString(), credentials, &port_);
    server_ = builder.BuildAndStart();
    if (!server_) return Unavailable("cannot listen on {}", options_.listen.ToString());

    for (const auto& queue : queues_) {
      const auto accept = [&](const auto& method) {
        acceptors_.Add(*queue, kThreadsPerQueue, [&method] { return method.NewCall(); });
      };
      accept(lookup_);
      accept(score_);
      accept(describe_);
      accept(stats_);
      if (sharded()) {
        accept(lookup_part_);
        acceptors_.Add(*queue, kThreadsPerQueue,
                       [this] { return lookup_part_.NewStream(lookup_parts_); });
      }
      inference_.Accept(*queue, kThreadsPerQueue, acceptors_);
      health_.Accept(*queue, acceptors_);
    }
    for (size_t i = 0; i < options_.threads; ++i) {
      pollers_.emplace_back(Poll, std::ref(*queues_[i / kThreadsPerQueue]), std::ref(engine_));
    }
    return absl::OkStatus();
  }

  Engine& engine() override { return engine_; }

  ConfigStatus& config_status() override { return metrics_.config_status(); }

  Address address() const override { return {options_.listen.host, static_cast<uint16_t>(port_)}; }

  Address metrics_address() const override { return metrics_endpoint_->address(); }

  std::optional<Address> health_address() const override {
    return probes_ ? std::optional(probes_->address()) : std::nullopt;
  }

 private:
  bool sharded() const { return options_.shards.size() > 1; }

  // Each reply wakes a polling thread, which on a shared core interrupts the scoring thread that
  // sent it. For small requests that would cost as much as the rest of their work.
  void AnswerOnPoller(absl::AnyInvocable<void()> answer) {
    Post(*queues_[next_queue_++ % queues_.size()], std::move(answer));
  }

  std::unique_ptr<ModelObserver> NewModelObserver(const std::string& model) override {
    return std::make_unique<ModelMetrics>(model, sharded());
  }

  void OnReadiness(bool ready) override {
    if (std::exchange(ready_, ready) == ready) return;
    for (Health* health : healths_) health->SetReady(ready);
    Log(LogLevel::kInfo, ready ? "ready" : "not ready");
  }

  void OnDeviceFault(const absl::Status& fault) override {
    if (probes_) probes_->health().Fail();
    if (health_.Fail()) {
      Log(LogLevel::kError, "liveness is off; restart the process", {{"error", Message(fault)}});
    }
  }

  // Returns the queues.
  std::vector<grpc::CompletionQueue*> Configure(grpc::ServerBuilder& builder) {
    const Limits& limits = engine_.limits();
    const size_t largest =
        std::min<size_t>(MaxRequestBytes(limits) * (sharded() ? kPartGrowth : 1), INT_MAX);
    HardenServer(builder, largest, std::max(limits.max_in_flight_size, 2 * largest));
    const auto set = [&](const char* argument, Duration time) {
      builder.AddChannelArgument(argument, static_cast<int>(std::clamp<int64_t>(
                                               time / std::chrono::milliseconds(1), 1, INT_MAX)));
    };
    set(GRPC_ARG_MAX_CONNECTION_AGE_MS,
        options_.max_connection_age.value_or(sharded() ? kShardedConnectionAge : Duration::max()));
    // Cancelling frees nothing that is stuck in the socket of a frozen client, but hanging up does.
    set(GRPC_ARG_KEEPALIVE_TIME_MS, options_.send_timeout);
    set(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options_.send_timeout);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.RegisterService(&embeddings_);
    builder.RegisterService(&inference_.service());
    builder.RegisterService(&health_.service());
    if (sharded()) builder.RegisterService(&shard_);
    std::vector<grpc::CompletionQueue*> queues(CeilDiv(options_.threads, kThreadsPerQueue));
    for (auto*& queue : queues) queue = queues_.emplace_back(builder.AddCompletionQueue()).get();
    return queues;
  }

  void Drain() {
    const bool was_ready = ready_;
    OnReadiness(false);
    if (was_ready) std::this_thread::sleep_for(options_.drain_delay);
    ranker_.Drain();
    engine_.Drain();
    // Shutdown() would wait for the replies too, but also for every idle client to answer a ping.
    const TimePoint give_up = SystemClock().Now() + options_.drain_timeout;
    while (engine_.in_flight_bytes() > 0 && SystemClock().Now() < give_up) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    health_.EndWatches();
    server_->Shutdown(std::chrono::system_clock::now() + kLinger);
    acceptors_.AwaitNoCalls();
  }

  const ServerOptions options_;
  bool ready_ = false;  // Only the thread that changes the models, and then Drain(), use it.
  Metrics metrics_;
  SlowLog slow_log_;
  SendWatchdog send_watchdog_{options_.send_timeout};
  Health health_;
  std::unique_ptr<ProbeServer> probes_;
  std::vector<Health*> healths_ = {&health_};
  GrpcPeers peers_;
  Engine engine_;
  Ranker ranker_;
  std::unique_ptr<MetricsEndpoint> metrics_endpoint_;

  EmbeddingsService embeddings_;
  ShardService shard_;
  const LookupMethod lookup_ = {std::bind_front(&EmbeddingsService::RequestLookup, &embeddings_),
                                NewEmbeddingsCodec,
                                Origin::kClient,
                                MaxRequestBytes(options_.engine.limits),
                                &engine_,
                                &ranker_,
                                &metrics_,
                                &slow_log_,
                                &send_watchdog_};
  const LookupMethod score_ =
      lookup_.With(std::bind_front(&EmbeddingsService::RequestScore, &embeddings_), NewScoreCodec);
  const LookupMethod lookup_part_ = {std::bind_front(&ShardService::RequestLookupPart, &shard_),
                                     NewPartCodec,
                                     Origin::kPeer,
                                     SIZE_MAX,
                                     &engine_,
                                     &ranker_,
                                     &metrics_,
                                     &slow_log_,
                                     &send_watchdog_};
  const StreamMethod lookup_parts_ = std::bind_front(&ShardService::RequestLookupParts, &shard_);
  InferenceService inference_{lookup_, health_};
  const ImmediateMethod<v1::DescribeRequest, v1::DescribeResponse> describe_ = {
      std::bind_front(&EmbeddingsService::RequestDescribe, &embeddings_),
      [this](const v1::DescribeRequest&) { return Describe(engine_); }};
  const ImmediateMethod<v1::StatsRequest, v1::StatsResponse> stats_ = {
      std::bind_front(&EmbeddingsService::RequestStats, &embeddings_),
      [this](const v1::StatsRequest&) { return Stats(engine_); }};

  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::atomic<size_t> next_queue_ = 0;
  Acceptors acceptors_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::jthread> pollers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const ModelNames& models,
                                                      const Backends& backends) {
  auto server = std::make_unique<GrpcServer>(options, models, backends);
  HOTROW_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace hotrow
