// The series that are read from the engine's own counters at each scrape, so that they cost
// requests nothing more.

#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"
#include "lifecycle/config_status.h"
#include "prometheus/metric_family.h"
#include "prometheus/registry.h"

namespace hotrow {

void AddServerState(prometheus::Registry& registry, const Engine& engine,
                    const ConfigStatus& config);

// The series that each table has. They are so many that they are listed as they will be sent, which
// is several times as fast as a registry.
class TableSeries {
 public:
  void Add(const ModelSnapshot& model);
  std::vector<prometheus::MetricFamily> Collect() &&;

 private:
  std::vector<prometheus::ClientMetric> ids_;
  std::vector<prometheus::ClientMetric> unknown_ids_;
  std::vector<prometheus::ClientMetric> cache_hits_;
  std::vector<prometheus::ClientMetric> cache_misses_;
  std::vector<prometheus::ClientMetric> keys_;
  std::vector<prometheus::ClientMetric> key_map_bytes_;
};

void AddModelState(prometheus::Registry& registry, TableSeries& tables, const std::string& name,
                   const ModelSnapshot& model);

}  // namespace hotrow
