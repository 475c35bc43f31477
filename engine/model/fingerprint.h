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
  // model. Rows are hashed after conversion to the served precision, so packing a checkpoint
  // changes nothing.
  static absl::StatusOr<Fingerprint> Of(const ModelPlan& model, std::span<const IdMap> id_maps,
                                        const ShardPlan& shards);

  bool operator==(const Fingerprint&) const = default;

  uint32_t plan = 0;  // Covers the tables, the settings that shape answers, and the shard plan.
  uint32_t checkpoint = 0;  // Covers the id maps and the sampled rows.
};

// A checksum of the model's name, its id maps, and a sample of its tables' bytes as the checkpoint
// stores them. Unlike a Fingerprint, it is the same at any precision and with any sharding.
absl::StatusOr<uint32_t> ChecksumOfStoredTables(const ModelPlan& model,
                                                std::span<const IdMap> id_maps);

}  // namespace hotrow
