// One version of a model, loaded. Nothing in it changes except the rows that deltas replace, so a
// request that holds a reference to it sees the same schema and tables from start to finish.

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

  std::vector<uint32_t> positions;  // For each slice, the position of its table in the schema.
  std::vector<Slice> slices;

  // Both are unset if no table is cached, and the second also if the config names no state file.
  std::shared_ptr<cache::Monitor> cache;
  std::optional<cache::StateFile> state_file;
};

// Which deltas a version has applied. One thread at a time applies them, and any may read the
// atomics.
struct DeltaProgress {
  std::atomic<uint64_t> begun = 0;    // The number of the last delta that has changed any row.
  std::atomic<uint64_t> applied = 0;  // The number of the last that is applied in full.
  std::atomic<WallTime> written_at;   // When that one's file was written.
  std::atomic<bool> stuck = false;    // The next one is refused, or is missing.

  // The last delta that was refused, the reason, and versions.overlay_size at the time.
  FileStamp refused;
  absl::Status refusal;
  size_t overlay_size = 0;
};

struct ModelVersion {
  MemoryUse memory() const;

  std::string name;
  uint64_t number = 1;
  Schema schema;
  std::vector<RowFormat> formats;  // One for each table.
  std::vector<IdMap> id_maps;      // One for each table. Every shard has them whole.

  ShardId shard;
  Fingerprint fingerprint;
  uint64_t client_fingerprint = 0;  // Model.fingerprint in proto/hotrow/v1/embeddings.proto.
  ShardPlan over_shards;
  ShardPlan over_devices;
  std::vector<DeviceTables> devices;
  Duration save_interval{};  // How often the devices' state files are written.

  VersionFolder folder;
  std::vector<std::string> unserved;  // The names of the checkpoint's other tables.
  std::unique_ptr<DeltaProgress> deltas = std::make_unique<DeltaProgress>();
};

// Loads the slices that `shard` holds. The backends must outlive the version.
absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan,
                                                              const Backends& backends,
                                                              const LoadOptions& options,
                                                              ShardId shard = {});

}  // namespace hotrow
