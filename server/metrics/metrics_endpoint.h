// Serves /metrics over HTTP, on threads of its own, until it is destroyed.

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

class MetricsEndpoint {
 public:
  // `metrics` and `engine` must outlive the endpoint.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const Address& address,
                                                                const Metrics& metrics,
                                                                const Engine& engine);
  ~MetricsEndpoint();

  // It has the port that was chosen, if port 0 was asked for.
  const Address& address() const { return address_; }

 private:
  MetricsEndpoint();

  Address address_;
  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace hotrow
