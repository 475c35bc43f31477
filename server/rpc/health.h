// gRPC's health service, on the server's own queues. Thread-safe.
//
// gRPC's built-in one reports SERVING from the moment the port opens, cannot be called through
// reflection, and starts threads of its own that compete for the sockets.

#pragma once

#include <memory>
#include <set>
#include <string>

#include "base/threads/mutex.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/call.h"

namespace hotrow {

class Health {
 public:
  Health();

  grpc::Service& service() { return service_; }
  void Accept(grpc::ServerCompletionQueue& queue, Acceptors& acceptors);

  bool live();
  bool ready();

  // The server starts out live but not ready.
  void SetReady(bool ready);

  // Turns liveness off for good, and readiness with it. Returns false if it was off already.
  bool Fail();

  // Ends every Watch, present and future, since a server cannot shut down while one is open.
  void EndWatches();

 private:
  class Watch;
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  Response::ServingStatus StatusOf(const std::string& service) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsLive() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateWatches() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  grpc::health::v1::Health::AsyncService service_;
  ImmediateMethod<Request, Response> check_;

  Mutex mutex_;
  bool live_ ABSL_GUARDED_BY(mutex_) = true;
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<Watch*> watches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
