// What two shards must agree on before one answers part of the other's request. Settings that only
// tune speed are left out, so that they can differ during a rolling restart.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/model/model_plan.h"
#include "engine/sharding/shard_plan.h"

namespace hotrow {

// Returns a checksum of the tables, their id maps, the settings that shape answers, and the shard
// plan.
absl::StatusOr<uint32_t> ChecksumOfPlan(const ModelPlan& model, const ShardPlan& shards);

struct Fingerprint {
  bool operator==(const Fingerprint&) const = default;

  uint32_t plan = 0;      // From ChecksumOfPlan().
  uint64_t model_id = 0;  // The digest of the version's files.
};

}  // namespace hotrow
