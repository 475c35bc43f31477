#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "base/system/address.h"
#include "engine/engine.h"
#include "server/metrics/metrics.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace hotrow {

// Serves /metrics over HTTP until it is destroyed.
class MetricsEndpoint {
 public:
  // `metrics` and `engine` must outlive the endpoint.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const Address& address,
                                                                const Metrics& metrics,
                                                                const Engine& engine);
  ~MetricsEndpoint();

  // With the port that was chosen, if 0 was asked for.
  const Address& address() const { return address_; }

 private:
  MetricsEndpoint();

  Address address_;
  std::shared_ptr<prometheus::Collectable> engine_state_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace hotrow
