// gRPC's health service, on any number of ports. Thread-safe.
//
// gRPC's built-in one reports SERVING from the moment the port opens, cannot be called through
// reflection, and starts threads of its own that compete for the sockets.

#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "base/threads/mutex.h"
#include "grpc/health/v1/health.pb.h"
#include "server/limits/idle_calls.h"
#include "server/rpc/rpc_server.h"

namespace hotrow {

class Health {
 public:
  // `services` are the names that stand for readiness, as "" does.
  explicit Health(std::vector<std::string> services) : services_(std::move(services)) {}

  // Call this before `server` starts. This object must outlive the server.
  void AddTo(RpcServer& server);

  bool live();
  bool ready();

  // The server starts out live but not ready.
  void SetReady(bool ready);

  // Turns liveness off for good, and readiness with it. Returns false if it was off already.
  bool Fail();

  // Ends every Watch, present and future, since a client keeps its connection while one is open.
  void EndWatches();

 private:
  class Watch;
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  absl::StatusOr<Response> Check(const Request& request);
  Response::ServingStatus StatusOf(const std::string& service) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateWatches() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<std::string> services_;
  std::deque<IdleCalls> watch_limits_;  // One for each port.

  Mutex mutex_;
  bool live_ ABSL_GUARDED_BY(mutex_) = true;
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<Watch*> watches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
