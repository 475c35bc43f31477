// One version of a model, loaded. Nothing in it changes except the rows and keys that deltas
// change, so a request that holds a reference to it sees the same schema and tables from start to
// finish.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "cache/state_file.h"
#include "engine/model/delta_progress.h"
#include "engine/model/fingerprint.h"
#include "engine/model/model_plan.h"
#include "engine/model/schema.h"
#include "engine/model/shard_assignment.h"
#include "engine/sharding/shard_plan.h"
#include "tables/id_map.h"
#include "tables/updates/delta_log.h"
#include "tables/updates/file_watch.h"

namespace hotrow {

namespace cache {
class Monitor;
}

// The slices of a version that are on one device.
struct DeviceTables {
  // The position of a table's slice, if the device has one.
  std::optional<uint32_t> SliceOf(size_t table) const;

  Backend* backend = nullptr;
  std::unique_ptr<TableSet> tables;

  std::vector<uint32_t> positions;  // Of each slice's table in the schema, in rising order.
  std::vector<Slice> slices;

  // Empty if no slice is keyed. Otherwise it has one for each, which is null for those that are
  // not.
  std::vector<std::unique_ptr<SliceKeys>> keys;
  bool backend_resolves_keys = false;

  // Both are unset if no table is cached, and the second also if the config names no state file.
  std::shared_ptr<cache::Monitor> cache;
  std::optional<cache::StateFile> state_file;
};

struct ModelVersion {
  uint64_t id() const { return fingerprint.model_id; }
  MemoryUse memory() const;
  MemoryUse MemoryOf(size_t device) const;  // What belongs to no device counts towards the first.

  std::string name;
  uint64_t number = 1;
  Schema schema;
  std::vector<RowFormat> formats;  // One for each table.
  std::vector<IdMap> id_maps;      // One for each table. Keys are in `devices`.
  std::optional<DenseHalf> dense;  // Every shard has it.

  ShardId shard;
  Fingerprint fingerprint;
  uint64_t client_fingerprint = 0;  // Model.fingerprint in proto/hotrow/v1/embeddings.proto.
  ShardPlan over_shards;
  ShardPlan over_devices;
  std::vector<DeviceTables> devices;
  cache::Options cache;

  VersionFolder folder;
  std::vector<std::string> unserved;  // The names of the checkpoint's other tables.
  bool reads_files = false;           // Whether lookups read any table from its file.
  std::unique_ptr<FileWatch> files;
  uint64_t base_id = 0;  // Where its log starts. See SourceFiles::PublicId().
  std::shared_ptr<DeltaLog> log;
  std::unique_ptr<DeltaProgress> deltas;
};

// Loads the slices that `shard` holds. The backends must outlive the version. Without a
// `dense_loader`, the version cannot score.
absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(
    ModelPlan plan, const Backends& backends, const LoadOptions& options, ShardId shard = {},
    const DenseLoader* dense_loader = nullptr);

}  // namespace hotrow
