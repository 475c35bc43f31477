// What shards must agree on before one answers for another. Tuning settings are left out, so that
// they can differ during a rolling restart.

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

  uint32_t plan = 0;  // The tables, the settings that shape their answers, and where each slice is.
  uint32_t checkpoint = 0;
};

}  // namespace hotrow
