// A gRPC server on one port, with the threads that poll it. Build it, Add() its methods and Start()
// it on one thread, and stop it on one thread. The rest is thread-safe.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "base/clock.h"
#include "base/threads/mutex.h"
#include "grpcpp/resource_quota.h"
#include "server/net/listener.h"
#include "server/rpc/call.h"
#include "server/rpc/credentials.h"

namespace grpc {
class Server;
class ServerBuilder;
}  // namespace grpc

namespace hotrow {

// The defaults suit a port for health probes.
struct RpcOptions {
  ListenerOptions listener;
  size_t threads = 1;
  size_t max_request_bytes = kKiB;

  // The most that gRPC may hold for calls and requests. Requests that are still
  // arriving get a part of it.
  size_t buffer_bytes = 4 * kMiB;

  int max_pending_calls = 1000;       // The limit of PendingCalls.
  size_t idle_call_bytes = 4 * kMiB;  // The limit of IdleCalls.
  Duration max_connection_age = Duration::max();
};

// How long a client may go without reading, while others are being refused for overload.
inline constexpr Duration kSendTimeoutInOverload = std::chrono::seconds(2);

class RpcServer {
 public:
  explicit RpcServer(const RpcOptions& options);
  ~RpcServer();

  // `service` is a full name, such as "grpc.health.v1.Health".
  void Add(std::string_view service, std::string_view method, CallFactory make_call);

  // Each thread calls `poll`, which must handle the queue's events until it is shut down.
  absl::Status Start(ListeningSockets sockets, const ServerTls& tls = std::nullopt,
                     const std::function<void(grpc::CompletionQueue&)>& poll = HandleEvents);

  // Others may use these too, from the construction until Stop().
  std::vector<grpc::CompletionQueue*> queues() const;

  const Address& address() const { return listener_->address(); }
  size_t connection_count() { return listener_->connections().count(); }

  // Changes RpcOptions::buffer_bytes.
  void SetBufferBytes(size_t bytes);

  // Sends GOAWAY on every connection. Its calls go on, and so do any that cross with the GOAWAY.
  // For later calls its client connects again, and looks up the server's name again.
  void AskClientsToReconnect();

  // Closes the port, asks the clients to leave, and hangs up once none is active and `is_busy` is
  // false, or at `deadline`. Calls are served as usual until then.
  void Drain(TimePoint deadline, const std::function<bool()>& is_busy);

  // Waits for every call to end, and stops the threads. No one else may be using the queues.
  void Stop();

 private:
  class Service;

  absl::Status Admit(std::string_view path);
  void ResizeQuota();
  void RecountConnections();

  const RpcOptions options_;
  std::atomic<size_t> buffer_bytes_ = options_.buffer_bytes;
  std::atomic<size_t> known_connections_ = 0;
  Mutex quota_mutex_;  // So that the last to resize the quota uses the latest figures.
  grpc::ResourceQuota quota_;
  CallHost host_;

  // gRPC serves these itself, so none is ever seen to be taken, and the limit is for each second.
  PendingCalls reflection_calls_{1000};

  const std::unique_ptr<grpc::ServerBuilder> builder_;
  std::map<std::string, std::unique_ptr<Service>, std::less<>> services_;
  std::set<std::string, std::less<>> paths_;  // Of all their methods.
  CallFilter filter_ = std::bind_front(&RpcServer::Admit, this);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::deque<Acceptor> acceptors_;  // A deque, because calls point to its elements.
  std::unique_ptr<grpc::Server> server_;
  std::optional<Listener> listener_;
  std::vector<std::jthread> pollers_;
  std::unique_ptr<Alarm> idle_call_alarm_;
  std::unique_ptr<Alarm> recount_alarm_;
};

}  // namespace hotrow
