#include "engine/model/model_version.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "cache/stats/monitor.h"

namespace hotrow {
namespace {

absl::StatusOr<DeviceTables> LoadDevice(const ShardAssignment::Device& assigned, Backend& backend,
                                        const LoadOptions& options) {
  DeviceTables device{.backend = &backend, .positions = assigned.tables};
  HOTROW_ASSIGN_OR_RETURN(device.tables, backend.Load(assigned.sources, assigned.cache, options));
  for (const TableSource& table : assigned.sources) device.slices.push_back(table.slice());
  if (const auto layout = cache::Layout::For(assigned.sources, assigned.cache); !layout.empty()) {
    device.cache = std::make_shared<cache::Monitor>(layout, assigned.cache.policy);
    if (!assigned.cache.state_file.empty()) {
      device.state_file.emplace(assigned.cache.state_file, assigned.sources);
    }
  }
  return device;
}

}  // namespace

MemoryUse ModelVersion::memory() const {
  MemoryUse memory;
  for (const DeviceTables& device : devices) memory += device.tables->memory();
  for (const IdMap& map : id_maps) memory.host += map.bytes();
  return memory;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan,
                                                              const Backends& backends,
                                                              const LoadOptions& options,
                                                              ShardId shard) {
  const std::string model = "model " + Quote(plan.name);
  HOTROW_RETURN_IF_ERROR(WithContext(model, plan.Calibrate(options)));
  std::vector<IdMap> id_maps(plan.sources.size());
  for (size_t i = 0; i < id_maps.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(id_maps[i], WithContext(model, IdMap::Load(plan.sources[i].found())));
  }
  ShardAssignment assignment(plan, shard, backends.size());
  std::vector<DeviceTables> devices(backends.size());
  for (size_t i = 0; i < devices.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(
        devices[i], WithContext(model, LoadDevice(assignment.devices[i], *backends[i], options)));
  }
  HOTROW_ASSIGN_OR_RETURN(
      const Fingerprint fingerprint,
      WithContext(model, Fingerprint::Of(plan, id_maps, assignment.over_shards)));
  HOTROW_ASSIGN_OR_RETURN(const uint32_t stored,
                          WithContext(model, ChecksumOfStoredTables(plan, id_maps)));
  return std::make_shared<const ModelVersion>(ModelVersion{
      .name = std::move(plan.name),
      .number = plan.folder.number,
      .schema = std::move(plan.schema),
      .formats = plan.Formats(),
      .id_maps = std::move(id_maps),
      .shard = shard,
      .fingerprint = fingerprint,
      .client_fingerprint = uint64_t{fingerprint.plan ^ fingerprint.checkpoint} << 32 | stored,
      .over_shards = std::move(assignment.over_shards),
      .over_devices = std::move(assignment.over_devices),
      .devices = std::move(devices),
      .save_interval = plan.cache.save_interval,
      .folder = std::move(plan.folder),
      .unserved = std::move(plan.unserved)});
}

}  // namespace hotrow
