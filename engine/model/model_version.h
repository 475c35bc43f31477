// A loaded model. Nothing in it changes but for the rows that deltas replace, so a request that
// pins one sees the same schema and tables from start to finish.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "cache/state_file.h"
#include "engine/model/fingerprint.h"
#include "engine/model/model_plan.h"
#include "engine/model/schema.h"
#include "engine/model/shard_assignment.h"
#include "engine/sharding/shard_plan.h"
#include "tables/id_map.h"

namespace hotrow {

namespace cache {
class Monitor;
}

// The slices of a version that are on one device.
struct DeviceTables {
  Backend* backend = nullptr;
  std::unique_ptr<TableSet> tables;

  // Per slice.
  std::vector<uint32_t> positions;  // Of its table in the schema.
  std::vector<Slice> slices;

  // Both are unset if no table is cached.
  std::shared_ptr<cache::Monitor> cache;
  std::optional<cache::StateFile> state_file;
};

// How far a version has come with its deltas. One thread at a time applies them.
struct DeltaProgress {
  std::atomic<uint64_t> begun = 0;
  std::atomic<uint64_t> applied = 0;
  std::atomic<WallTime> written_at;  // Of the last one that was applied.
  // The next one is refused, or is missing though a later one is not.
  std::atomic<bool> stuck = false;

  // Of the last refusal.
  FileStamp refused;
  absl::Status refusal;
};

struct ModelVersion {
  MemoryUse memory() const;

  std::string name;
  uint64_t number = 1;
  Schema schema;
  std::vector<RowFormat> formats;  // Per table.
  std::vector<IdMap> id_maps;      // Per table. Every shard has them whole.

  ShardId shard;
  Fingerprint fingerprint;  // Zero unless there are several shards.
  ShardPlan over_shards;
  ShardPlan over_devices;
  std::vector<DeviceTables> devices;

  VersionFolder folder;
  std::vector<std::string> unserved;  // The checkpoint's other tables.
  std::unique_ptr<DeltaProgress> deltas = std::make_unique<DeltaProgress>();
};

// Loads the slices that fall to `shard`. The backends must outlive the version.
absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan,
                                                              const Backends& backends,
                                                              const LoadOptions& options,
                                                              ShardId shard = {});

}  // namespace hotrow
