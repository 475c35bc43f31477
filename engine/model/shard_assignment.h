// Which slices of a model one shard holds, and on which of its devices. Immutable.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "cache/options.h"
#include "engine/model/model_plan.h"
#include "engine/sharding/shard_plan.h"

namespace hotrow {

struct ShardId {
  uint32_t index = 0;
  uint32_t count = 1;
};

struct ShardAssignment {
  struct Device {
    size_t key_bytes() const;  // About how much the maps of its keyed tables take.
    MemoryUse Estimate(const Backend& backend) const;

    std::vector<TableSource> sources;
    std::vector<uint32_t> tables;  // For each source, its table's position in the schema.
    cache::Options cache;          // The model's, but with a state file of the device's own.
  };

  ShardAssignment(const ModelPlan& model, ShardId shard, size_t device_count);

  uint64_t bytes() const;

  ShardPlan over_shards;
  ShardPlan over_devices;  // Its tables are the slices that this shard holds.
  std::vector<Device> devices;
};

// Fails, giving the sizes, if the models together need more memory than is left. `in_use` is what
// each backend already holds.
absl::Status CheckMemory(std::span<const ModelPlan> models, const Backends& backends,
                         ShardId shard = {}, std::vector<MemoryUse> in_use = {});

}  // namespace hotrow
