// Settings of gRPC and of the process that every server here needs, in each of gRPC's releases.

#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/units.h"
#include "grpcpp/version_info.h"

namespace grpc {
class ResourceQuota;
class Server;
class ServerBuilder;
class ServerCredentials;
}  // namespace grpc

namespace hotrow {

// Whether gRPC itself applies HardenServer()'s `max_pending_calls`.
inline constexpr bool kGrpcLimitsPendingCalls =
    GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 62;

// Starts gRPC for the life of the process, and sends what it and Protobuf would print to our own
// log, at debug level: they report clients' mistakes as errors, without limit.
void SetUpGrpc();

// Replaces gRPC's unsafe defaults, and gives `quota` its size. A client is pinged after `patience`
// of silence, and has as long again to answer.
void HardenServer(grpc::ServerBuilder& builder, grpc::ResourceQuota& quota, size_t buffer_bytes,
                  int max_pending_calls, Duration patience);

// Returns a function that gives the server a socket that has been accepted, once it has started.
std::function<void(int socket)> ServeAcceptedSockets(
    grpc::ServerBuilder& builder, const std::shared_ptr<grpc::ServerCredentials>& credentials);

// Starts a graceful GOAWAY on each connection that has had none, and leaves the server running.
void SendGoaways(grpc::Server& server);

}  // namespace hotrow
