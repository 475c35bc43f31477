// A plaintext port that answers only gRPC's health service, for probes that cannot speak TLS.

#pragma once

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "base/system/address.h"
#include "grpcpp/server.h"
#include "server/rpc/call.h"
#include "server/rpc/health.h"

namespace hotrow {

class ProbeServer {
 public:
  static absl::StatusOr<std::unique_ptr<ProbeServer>> Start(const Address& address);
  ~ProbeServer();

  Health& health() { return health_; }

  // It has the port that was chosen, if port 0 was asked for.
  const Address& address() const { return address_; }

 private:
  Address address_;
  Health health_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Acceptors acceptors_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread poller_;
};

}  // namespace hotrow
