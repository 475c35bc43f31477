#include "server/rpc/probe_server.h"

#include <chrono>
#include <functional>

#include "base/status.h"
#include "base/units.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/grpc_setup.h"

namespace hotrow {

absl::StatusOr<std::unique_ptr<ProbeServer>> ProbeServer::Start(const Address& address) {
  HOTROW_RETURN_IF_ERROR(CheckCanListen(address));
  auto probes = std::make_unique<ProbeServer>();
  int port = 0;
  grpc::ServerBuilder builder;
  HardenServer(builder, kKiB, 16 * kMiB);
  builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&probes->health_.service());
  probes->queue_ = builder.AddCompletionQueue();
  probes->server_ = builder.BuildAndStart();
  probes->poller_ = std::jthread(HandleEvents, std::ref(*probes->queue_));
  if (!probes->server_) return Unavailable("cannot listen on {}", address.ToString());

  probes->address_ = {address.host, static_cast<uint16_t>(port)};
  probes->health_.Accept(*probes->queue_, probes->acceptors_);
  return probes;
}

ProbeServer::~ProbeServer() {
  health_.EndWatches();
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
  acceptors_.AwaitNoCalls();
  queue_->Shutdown();
}

}  // namespace hotrow
