// Checksums of what two shards must agree on before one answers part of the other's request.
// Settings that only tune speed are left out, so that they can differ during a rolling restart.

#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "engine/model/model_plan.h"
#include "engine/sharding/shard_plan.h"
#include "tables/id_map.h"

namespace hotrow {

struct Fingerprint {
  // Reads all of a small table, and a sample of a large one: no shard can afford to read the whole
  // model. The rows are taken as served, so packing a checkpoint changes nothing.
  static absl::StatusOr<Fingerprint> Of(const ModelPlan& model, std::span<const IdMap> id_maps,
                                        const ShardPlan& shards);

  bool operator==(const Fingerprint&) const = default;

  uint32_t plan = 0;  // Covers the tables, the settings that shape answers, and the shard plan.
  uint32_t checkpoint = 0;  // Covers the id maps and the sampled rows.
};

}  // namespace hotrow
