#include "engine/model/model_version.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "cache/stats/monitor.h"

namespace hotrow {
namespace {

absl::StatusOr<DeviceShare> LoadShare(const Allotment::Device& device, Backend& backend,
                                      const LoadOptions& options) {
  DeviceShare share{.backend = &backend, .positions = device.tables};
  HOTROW_ASSIGN_OR_RETURN(share.tables, backend.Load(device.sources, device.cache, options));
  for (const TableSource& table : device.sources) share.slices.push_back(table.slice());
  if (const auto layout = cache::Layout::For(device.sources, device.cache); !layout.empty()) {
    share.cache = std::make_shared<cache::Monitor>(layout, device.cache.policy);
    if (!device.cache.state_file.empty()) {
      share.state_file.emplace(device.cache.state_file, device.sources);
    }
  }
  return share;
}

}  // namespace

MemoryUse ModelVersion::memory() const {
  MemoryUse memory;
  for (const DeviceShare& share : devices) memory += share.tables->memory();
  for (const IdMap& map : id_maps) memory.host += map.bytes();
  return memory;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan,
                                                              const Backends& backends,
                                                              const LoadOptions& options,
                                                              ShardId shard) {
  const std::string model = "model " + Quote(plan.name);
  HOTROW_RETURN_IF_ERROR(Within(model, plan.Calibrate(options)));
  std::vector<IdMap> id_maps(plan.sources.size());
  for (size_t i = 0; i < id_maps.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(id_maps[i], Within(model, IdMap::Load(plan.sources[i].found())));
  }
  Allotment allotment(plan, shard, backends.size());
  std::vector<DeviceShare> devices(backends.size());
  for (size_t i = 0; i < devices.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(devices[i],
                            Within(model, LoadShare(allotment.devices[i], *backends[i], options)));
  }
  Fingerprint fingerprint;
  if (shard.count > 1) {
    HOTROW_ASSIGN_OR_RETURN(fingerprint,
                            Within(model, Fingerprint::Of(plan, id_maps, allotment.over_shards)));
  }
  return std::make_shared<const ModelVersion>(
      ModelVersion{.name = std::move(plan.name),
                   .number = plan.folder.number,
                   .schema = std::move(plan.schema),
                   .formats = plan.Formats(),
                   .id_maps = std::move(id_maps),
                   .shard = shard,
                   .fingerprint = fingerprint,
                   .over_shards = std::move(allotment.over_shards),
                   .over_devices = std::move(allotment.over_devices),
                   .devices = std::move(devices),
                   .folder = std::move(plan.folder),
                   .unserved = std::move(plan.unserved)});
}

}  // namespace hotrow
