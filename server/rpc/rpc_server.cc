#include "server/rpc/rpc_server.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "grpcpp/impl/rpc_service_method.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/grpc_setup.h"

namespace hotrow {
namespace {

// gRPC's advice for throughput.
constexpr size_t kThreadsPerQueue = 2;

// How many calls of each method wait on each queue.
constexpr size_t kWaitingCalls = 2;

// A connection that has carried nothing for this long, with no call being served, is taken to be
// unused. Its client may not read the GOAWAY until it makes its next call.
constexpr Duration kQuiet = std::chrono::seconds(1);

constexpr Duration kDrainInterval = std::chrono::milliseconds(20);

// An idle call is ended at most one tick after its timeout.
constexpr int kTicksInTimeout = 16;
constexpr Duration kShortestTick = std::chrono::milliseconds(20);

// A connection that has read a large request keeps up to this much of gRPC's quota, used or not.
constexpr size_t kQuotaOfConnection = kMiB;

// gRPC's buffers also hold calls and whole requests, and it slows all clients as they fill.
size_t PartialRequestLimit(size_t buffer_bytes) { return buffer_bytes / 3; }

}  // namespace

// Takes the place of a generated service, in which each method has its declared types.
class RpcServer::Service final : public grpc::Service {
 public:
  void Add(std::string path, CallFactory make_call) {
    const Method& method = methods_.emplace_back(Method{std::move(path), std::move(make_call)});
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
  }

  void AddAcceptors(CallHost& host, grpc::ServerCompletionQueue* queue,
                    std::deque<Acceptor>& acceptors) {
    for (int i = 0; i < std::ssize(methods_); ++i) {
      const auto request_rpc = [=, this](grpc::ServerContext& context, ByteStream& stream,
                                         Event& accepted) {
        RequestAsyncBidiStreaming(i, &context, &stream, queue, queue, &accepted);
      };
      acceptors.push_back({&host, methods_[i].make_call, request_rpc});
    }
  }

 private:
  struct Method {
    std::string path;
    CallFactory make_call;
  };

  std::deque<Method> methods_;  // A deque, because gRPC points to the paths.
};

RpcServer::RpcServer(const RpcOptions& options)
    : options_(options),
      host_{PendingCalls(options.max_pending_calls),
            IdleCalls([this] { return options_.idle_call_bytes; }),
            PartialRequests(PartialRequestLimit(options.buffer_bytes), options.max_request_bytes,
                            SystemClock()),
            [this] { listener_->HangUpStalled(kSendTimeoutInOverload); }},
      builder_(std::make_unique<grpc::ServerBuilder>()) {
  HardenServer(*builder_, quota_, options.buffer_bytes, options.max_pending_calls,
               options.listener.send_timeout);
  builder_->SetMaxReceiveMessageSize(
      static_cast<int>(std::min<size_t>(options.max_request_bytes, INT_MAX)));
  builder_->AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               WholeMilliseconds(options.max_connection_age));
  queues_.resize(CeilDiv(options.threads, kThreadsPerQueue));
  for (auto& queue : queues_) queue = builder_->AddCompletionQueue();
}

RpcServer::~RpcServer() { Stop(); }

void RpcServer::Add(std::string_view service, std::string_view method, CallFactory make_call) {
  std::unique_ptr<Service>& known = services_[std::string(service)];
  if (!known) known = std::make_unique<Service>();
  const std::string path = fmt::format("/{}/{}", service, method);
  paths_.insert(path);
  known->Add(path, std::move(make_call));
}

absl::Status RpcServer::Admit(std::string_view path) {
  bool has_room = false;
  if (paths_.contains(path)) {
    has_room = kGrpcLimitsPendingCalls || host_.pending_calls.Admit();
  } else if (path.starts_with("/grpc.reflection.")) {
    has_room = reflection_calls_.Admit();
  } else {
    return absl::UnimplementedError("the server has no such method");
  }
  return has_room ? absl::OkStatus() : Unavailable("overloaded: too many calls wait to be read");
}

absl::Status RpcServer::Start(ListeningSockets sockets, const ServerTls& tls,
                              const std::function<void(grpc::CompletionQueue&)>& poll) {
  for (const auto& [name, service] : services_) builder_->RegisterService(service.get());
  const auto credentials = NewCredentials(tls, filter_);
  const std::function<void(int)> serve = ServeAcceptedSockets(*builder_, credentials);
  server_ = builder_->BuildAndStart();
  if (!server_) return Internal("gRPC could not start on {}", sockets.address.ToString());
  listener_.emplace(std::move(sockets), options_.listener);

  for (const auto& queue : queues_) {
    for (const auto& [name, service] : services_)
      service->AddAcceptors(host_, queue.get(), acceptors_);
  }
  // The threads come first, since without one no call could be let go of.
  for (size_t i = 0; i < options_.threads; ++i)
    pollers_.emplace_back(poll, std::ref(*queues_[i / kThreadsPerQueue]));
  for (const Acceptor& acceptor : acceptors_) {
    for (size_t i = 0; i < kWaitingCalls; ++i) acceptor.Arm();
  }
  idle_call_alarm_ = SystemClock().NewAlarm([this] {
    const Duration timeout = options_.listener.send_timeout;
    const Duration tick = std::max(timeout / kTicksInTimeout, kShortestTick);
    host_.idle_calls.Tick(CeilDiv(timeout.count(), tick.count()));
    return SystemClock().Now() + tick;
  });
  idle_call_alarm_->RingBy(SystemClock().Now());
  recount_alarm_ = SystemClock().NewAlarm([this] {
    host_.pending_calls.ForgetDropped();
    reflection_calls_.ForgetDropped();
    RecountConnections();
    return SystemClock().Now() + std::chrono::seconds(1);
  });
  recount_alarm_->RingBy(SystemClock().Now());
  listener_->Start([this, serve](int socket, const sockaddr& client, socklen_t size) {
    host_.partial_requests.AddConnection(socket, PeerName(client, size));
    RecountConnections();
    serve(socket);
  });
  return absl::OkStatus();
}

std::vector<grpc::CompletionQueue*> RpcServer::queues() const {
  std::vector<grpc::CompletionQueue*> queues;
  queues.reserve(queues_.size());
  for (const auto& queue : queues_) queues.push_back(queue.get());
  return queues;
}

void RpcServer::SetBufferBytes(size_t bytes) {
  buffer_bytes_ = bytes;
  host_.partial_requests.SetLimit(PartialRequestLimit(bytes));
  ResizeQuota();
}

void RpcServer::ResizeQuota() {
  const MutexLock lock(quota_mutex_);
  quota_.Resize(buffer_bytes_ + known_connections_ * kQuotaOfConnection);
}

void RpcServer::RecountConnections() {
  known_connections_ = connection_count();
  ResizeQuota();
}

void RpcServer::AskClientsToReconnect() { SendGoaways(*server_); }

// gRPC's own Shutdown() sends GOAWAY too, but it cancels every call that crosses with it.
void RpcServer::Drain(TimePoint deadline, const std::function<bool()>& is_busy) {
  listener_->Close();
  Connections& connections = listener_->connections();
  do {
    AskClientsToReconnect();  // Again and again, for connections that were still in a handshake.
    std::this_thread::sleep_for(kDrainInterval);
    connections.Prune();
  } while ((is_busy() || !connections.AreQuiet(kQuiet)) && SystemClock().Now() < deadline);
  connections.HangUpAll();
}

void RpcServer::Stop() {
  idle_call_alarm_.reset();
  recount_alarm_.reset();
  if (listener_) {
    listener_->Close();
    listener_->connections().HangUpAll();  // So that their calls are UNAVAILABLE, not CANCELLED.
  }
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
  while (const size_t live = host_.live_calls) host_.live_calls.wait(live);
  for (const auto& queue : queues_) queue->Shutdown();
  pollers_.clear();
  for (const auto& queue : queues_) HandleEvents(*queue);
  server_.reset();
  queues_.clear();
}

}  // namespace hotrow
