// All of the server's Prometheus metrics, which docs/monitoring.md lists. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "engine/engine.h"
#include "lifecycle/config_status.h"
#include "server/metrics/model_metrics.h"

namespace hotrow {

class Metrics {
 public:
  explicit Metrics(bool sharded) : no_model_("", sharded) {}

  // Call this for each other shard, before anything is recorded or collected.
  void AddPeer(uint32_t shard, std::function<bool()> is_up);

  struct PeerCall {
    uint32_t shard;
    absl::StatusCode code;
    Duration duration;
    size_t sent_bytes;
    size_t received_bytes;
  };
  void RecordPeerCall(const PeerCall& call);

  void Record(const RequestRecord& record) {
    (record.model ? ModelMetrics::Of(*record.model) : no_model_).Record(record);
  }

  ConfigStatus& config_status() { return config_status_; }

  // Everything for one scrape: what has been recorded, and the engine's state at this moment.
  std::vector<prometheus::MetricFamily> Collect(const Engine& engine) const;

 private:
  struct PeerSeries {
    std::function<bool()> is_up;  // Null for this shard.
    CodeCounters requests;
    prometheus::Histogram* duration = nullptr;
    prometheus::Counter* sent_bytes = nullptr;
    prometheus::Counter* received_bytes = nullptr;
  };

  ModelMetrics no_model_;  // For requests that name no model that exists.
  prometheus::Registry peer_registry_;
  std::vector<PeerSeries> peers_;  // One for each shard.
  ConfigStatus config_status_;
};

}  // namespace hotrow
