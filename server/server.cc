#include "server/server.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/system/resources.h"
#include "client/tls.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "server/heap_trimmer.h"
#include "server/metrics/metrics.h"
#include "server/metrics/metrics_endpoint.h"
#include "server/protocols/embeddings_protocol.h"
#include "server/protocols/grpc_peers.h"
#include "server/protocols/services.h"
#include "server/rpc/poller.h"
#include "server/rpc/rpc_server.h"

namespace hotrow {
namespace {

// A client looks for new replicas only when a connection ends.
constexpr Duration kShardedConnectionAge = std::chrono::minutes(5);

// How long before its port closes a stopping server first asks its clients to reconnect.
constexpr Duration kNoticeOfClosing = std::chrono::seconds(3);

// Clients get this long at shutdown, even if drain_timeout is 0.
constexpr Duration kTimeToDisconnect = std::chrono::seconds(1);

// A part repeats an input's ids for each table that it feeds, so it can outgrow its request.
constexpr size_t kPartGrowth = 8;

bool IsSharded(const ServerOptions& options) { return options.shards.size() > 1; }

// A shard has as much again for its peers' calls.
size_t MostBytesInFlight(const ServerOptions& options) {
  constexpr size_t kLargest = size_t{1} << 60;  // gRPC counts in signed numbers.
  return std::min(options.engine.limits.max_in_flight_size, kLargest) *
         (IsSharded(options) ? 2 : 1);
}

absl::StatusOr<ServerTls> TlsOf(const ServerOptions& options) {
  if (!options.tls) return std::nullopt;

  const auto warn = [](const absl::Status& refusal) {
    Log(LogLevel::kWarning, "the last good TLS files stay in use", {{"error", Message(refusal)}});
  };
  HOTROW_ASSIGN_OR_RETURN(const client::TlsFiles files,
                          WithContext("tls", client::WatchTlsFiles(*options.tls, warn)));
  grpc::experimental::TlsServerCredentialsOptions tls = files.ForServer();
  tls.set_cert_request_type(options.client_auth == ClientAuth::kRequired
                                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  return tls;
}

RpcOptions RpcOptionsOf(const ServerOptions& options) {
  const bool sharded = IsSharded(options);
  return {.listener = {.max_connections = options.max_connections,
                       .descriptor_share = 0.5,
                       .min_idle = std::chrono::milliseconds(250),
                       .send_timeout = options.send_timeout},
          .threads = options.threads,
          .max_request_bytes = MaxRequestBytes(options.engine.limits) * (sharded ? kPartGrowth : 1),
          .buffer_bytes = BufferQuota::kFixedBytes + MostBytesInFlight(options),
          .max_pending_calls = 10'000,
          .idle_call_bytes = 32 * kMiB,
          .max_connection_age = options.max_connection_age.value_or(sharded ? kShardedConnectionAge
                                                                            : Duration::max())};
}

EngineOptions EngineOptionsOf(const ServerOptions& options) {
  EngineOptions engine = options.engine;
  engine.request_overhead = kCallBytes;
  return engine;
}

ScoringOptions ScoringOptionsOf(const ServerOptions& options) {
  ScoringOptions scoring{options.scoring_threads.value_or(options.threads),
                         options.max_scored_samples, options.engine.batching.max_queued_requests};
  // A limit of as many CPUs as the process can run on is never reached.
  if (const auto limit = ReadCgroupLimits().cpus; limit < static_cast<double>(UsableCpus({})))
    scoring.cpu_limit = limit;
  return scoring;
}

class GrpcServer final : public Server, private Observer {
 public:
  GrpcServer(const ServerOptions& options, const ModelNames& models, const Backends& backends)
      : options_(options),
        metrics_(sharded()),
        rpc_(RpcOptionsOf(options)),
        peers_(metrics_),
        engine_(EngineOptionsOf(options), models, backends, SystemClock(), *this, &peers_),
        ranker_(ScoringOptionsOf(options), engine_, SystemClock(),
                std::bind_front(&GrpcServer::AnswerOnPoller, this)),
        quota_(rpc_, engine_, MostBytesInFlight(options)),
        lookups_({options.threads, MaxRequestBytes(options.engine.limits), options.send_timeout,
                  options.slow_request_log},
                 engine_, ranker_, metrics_, quota_) {}

  ~GrpcServer() override {
    if (is_listening_) Drain();
    health_.EndWatches();
    ranker_.Drain();
    engine_.Drain();
    rpc_.Stop();
  }

  absl::Status Listen() {
    HOTROW_ASSIGN_OR_RETURN(ListeningSockets sockets, ListenOn(options_.listen));
    HOTROW_ASSIGN_OR_RETURN(const ServerTls tls, TlsOf(options_));
    HOTROW_RETURN_IF_ERROR(peers_.Connect(options_.shards, options_.shard, options_.tls, queues_));
    const auto collect = [this] { return metrics_.Collect(engine_); };
    HOTROW_ASSIGN_OR_RETURN(
        metrics_endpoint_,
        WithContext("metrics", MetricsEndpoint::Start(options_.metrics_listen, collect)));
    if (options_.health_listen) HOTROW_RETURN_IF_ERROR(WithContext("health", ListenForProbes()));

    const ServiceParts parts{engine_, lookups_, slow_queries_, health_};
    AddEmbeddingsService(rpc_, parts);
    AddInferenceService(rpc_, parts);
    if (sharded()) AddShardService(rpc_, parts);
    health_.AddTo(rpc_);
    HOTROW_RETURN_IF_ERROR(rpc_.Start(std::move(sockets), tls,
                                      [this](auto& queue) { PollForEngine(queue, engine_); }));
    is_listening_ = true;
    return absl::OkStatus();
  }

  Engine& engine() override { return engine_; }

  ConfigStatus& config_status() override { return metrics_.config_status(); }

  Address address() const override { return rpc_.address(); }

  Address metrics_address() const override { return metrics_endpoint_->address(); }

  std::optional<Address> health_address() const override {
    return probes_ ? std::optional(probes_->address()) : std::nullopt;
  }

 private:
  bool sharded() const { return IsSharded(options_); }

  // Opens a plaintext port that answers only the health service, for probes that cannot speak TLS.
  absl::Status ListenForProbes() {
    HOTROW_ASSIGN_OR_RETURN(ListeningSockets sockets, ListenOn(*options_.health_listen));
    health_.AddTo(probes_.emplace(RpcOptions()));
    return probes_->Start(std::move(sockets));
  }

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
    health_.SetReady(ready);
    Log(LogLevel::kInfo, ready ? "ready" : "not ready");
  }

  void OnDeviceFault(const absl::Status& fault) override {
    if (health_.Fail()) {
      Log(LogLevel::kError, "liveness is off; restart the process", {{"error", Message(fault)}});
    }
  }

  void Drain() {
    const bool was_ready = ready_;
    OnReadiness(false);
    if (was_ready && options_.drain_delay > Duration::zero()) {
      // Clients look the servers' name up again while this one still answers. That is late in the
      // delay, by when DNS and balancers know that it is leaving.
      const Duration notice = std::min(options_.drain_delay * 3 / 4, kNoticeOfClosing);
      std::this_thread::sleep_for(options_.drain_delay - notice);
      rpc_.AskClientsToReconnect();
      std::this_thread::sleep_for(notice);
    }
    health_.EndWatches();
    engine_.StopDelaying();
    rpc_.Drain(SystemClock().Now() + options_.drain_timeout + kTimeToDisconnect,
               [this] { return engine_.in_flight_bytes() > 0; });
  }

  const ServerOptions options_;
  bool is_listening_ = false;
  bool ready_ = false;  // Only the thread that changes the models, and then Drain(), use it.
  Metrics metrics_;
  Health health_{{kEmbeddingsService, kInferenceService}};
  std::optional<RpcServer> probes_;
  RpcServer rpc_;
  const std::vector<grpc::CompletionQueue*> queues_ = rpc_.queues();
  std::atomic<size_t> next_queue_ = 0;
  GrpcPeers peers_;
  Engine engine_;
  Ranker ranker_;
  BufferQuota quota_;
  LookupCalls lookups_;
  SlowQueries slow_queries_;
  HeapTrimmer heap_trimmer_;
  std::unique_ptr<MetricsEndpoint> metrics_endpoint_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const ModelNames& models,
                                                      const Backends& backends) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server = std::make_unique<GrpcServer>(options, models, backends);
  HOTROW_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace hotrow
