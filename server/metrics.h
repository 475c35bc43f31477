// The Prometheus metrics that docs/operations.md lists. Thread-safe.
//
// Every series is made up front, from the config's names alone, so recording a request looks up no
// label and no request can add a series.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "server/address.h"
#include "server/request_record.h"

namespace prometheus {
class Collectable;
class Exposer;
class Registry;
}  // namespace prometheus

namespace hotrow {

class Metrics {
 public:
  // `models` is the engine's list.
  explicit Metrics(std::span<const std::string> models);
  ~Metrics();

  void RecordBatch(size_t model, size_t requests, size_t ids);
  void Record(const RequestRecord& record);

  struct Totals {
    uint64_t requests;
    uint64_t batches;
    uint64_t batch_requests;
    uint64_t batch_ids;
  };
  Totals TotalsOf(size_t model) const;

 private:
  friend class MetricsEndpoint;
  struct Series;

  const std::shared_ptr<prometheus::Registry> registry_;
  std::vector<Series> series_;  // Per model, and last for requests that name none of them.
};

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
