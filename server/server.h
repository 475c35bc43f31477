// An engine behind gRPC (hotrow.v1, health and reflection), with its metrics over HTTP.

#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "base/units.h"
#include "engine/engine.h"
#include "server/address.h"

namespace hotrow {

struct ServerOptions {
  Address listen = {"127.0.0.1", 50051};
  Address metrics_listen = {"127.0.0.1", 9464};
  size_t threads = 1;  // That poll for requests, and run short batches.
  Duration slow_request_log = std::chrono::milliseconds(50);

  // At shutdown: how long to go on serving once readiness is off, so that balancers notice, and
  // how long clients then get to read their replies.
  Duration drain_delay{};
  Duration drain_timeout = std::chrono::seconds(20);

  EngineOptions engine;
};

class Server {
 public:
  // Listens at once, live but not ready, so that probes are answered while the models load.
  // `backend` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const std::vector<std::string>& models,
                                                       Backend& backend);

  // Turns readiness off, answers every request that was accepted, and stops.
  virtual ~Server() = default;

  // Once for each model. The last turns readiness on.
  virtual void Publish(std::shared_ptr<const ModelVersion> version) = 0;

  // With the ports that were chosen, where the options said 0.
  virtual Address address() const = 0;
  virtual Address metrics_address() const = 0;
};

}  // namespace hotrow
