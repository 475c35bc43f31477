// An engine behind gRPC (hotrow.v1, the Open Inference Protocol, health and reflection), with its
// metrics over HTTP.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "base/system/address.h"
#include "base/units.h"
#include "engine/engine.h"
#include "hotrow/channel.h"

namespace hotrow {

enum class ClientAuth : uint8_t { kNone, kRequired };
constexpr auto NamesOf(ClientAuth) { return std::array{"none", "required"}; }

struct ServerOptions {
  ShardId shard_id() const { return {shard, std::max(static_cast<uint32_t>(shards.size()), 1U)}; }

  Address listen = {"127.0.0.1", 50051};
  Address metrics_listen = {"127.0.0.1", 9464};
  std::optional<Address> health_listen;
  size_t threads = 1;  // That poll for requests, and run short batches.
  Duration slow_request_log = std::chrono::milliseconds(50);

  // At shutdown: how long to go on serving once readiness is off, so that balancers notice, and
  // how long clients then get to read their replies.
  Duration drain_delay{};
  Duration drain_timeout = std::chrono::seconds(20);

  // How long a client may take over reading a reply, or answering a ping.
  Duration send_timeout = std::chrono::seconds(30);

  // Unset: five minutes if there are several shards, and otherwise no limit.
  std::optional<Duration> max_connection_age;

  // For the server, and for its calls to other shards.
  std::optional<client::TlsOptions> tls;
  ClientAuth client_auth = ClientAuth::kNone;

  std::vector<std::string> shards;  // A gRPC target for each, or none.
  uint32_t shard = 0;

  EngineOptions engine;
};

class Server {
 public:
  // Listens at once, live but not ready, so that probes are answered while the models load.
  // The backends must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const std::vector<std::string>& models,
                                                       const Backends& backends);

  // Turns readiness off, answers every request that was accepted, and stops.
  virtual ~Server() = default;

  // Readiness turns on once it serves every model.
  virtual Engine& engine() = 0;

  // With the ports that were chosen, where the options said 0.
  virtual Address address() const = 0;
  virtual Address metrics_address() const = 0;
  virtual std::optional<Address> health_address() const = 0;
};

}  // namespace hotrow
