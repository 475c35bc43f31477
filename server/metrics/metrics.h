// The Prometheus metrics that docs/operations.md lists. Thread-safe.
//
// Every series is made up front, from the config's names alone, so recording a request looks up no
// label and no request can add a series.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/request/request_record.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace hotrow {

class Metrics {
 public:
  // `models` is the engine's list.
  Metrics(std::span<const std::string> models, bool sharded);
  ~Metrics();

  // For each other shard, before anything is recorded or scraped.
  void AddPeer(uint32_t shard, std::function<bool()> is_up);

  struct PeerCall {
    uint32_t shard;
    absl::StatusCode code;
    Duration duration;
    size_t sent_bytes;
    size_t received_bytes;
  };
  void RecordPeerCall(const PeerCall& call);
  void RecordBatch(size_t model, size_t requests, size_t ids);
  void Record(const RequestRecord& record);

  struct Totals {
    uint64_t requests;
    uint64_t batches;
    uint64_t batch_requests;
    uint64_t batch_ids;
  };
  Totals TotalsOf(size_t model) const;

  // What has been recorded, and what is only known when asked.
  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }
  void AddPeerStates(prometheus::Registry& scrape) const;

 private:
  class CodeCounters;
  struct Series;
  struct PeerSeries;

  const std::shared_ptr<prometheus::Registry> registry_;
  std::vector<Series> series_;     // Per model, and last for requests that name none of them.
  std::vector<PeerSeries> peers_;  // Per shard.
};

}  // namespace hotrow
