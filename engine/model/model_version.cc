#include "engine/model/model_version.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/checksum.h"
#include "base/status.h"
#include "base/system/resources.h"
#include "base/text.h"
#include "cache/stats/monitor.h"

namespace hotrow {
namespace {

// Loads the keys of the keyed slices, and narrows those to their keys' rows.
absl::Status LoadKeys(std::vector<TableSource>& slices, std::span<const IdMap> id_maps,
                      DeviceTables& device) {
  device.backend_resolves_keys = device.backend->resolves_keys();
  for (size_t i = 0; i < slices.size(); ++i) {
    if (!slices[i].slice().by_key) continue;
    const bool is_resident = slices[i].placement() == Placement::kResident;
    const std::string tensor = "tensor " + Quote(slices[i].found().ids->name);
    device.backend_resolves_keys &= is_resident;
    device.keys.resize(slices.size());
    HOTROW_ASSIGN_OR_RETURN(
        device.keys[i],
        WithContext(tensor, SliceKeys::Load(slices[i], id_maps[device.positions[i]],
                                            !is_resident && device.backend->serves_from_files())));
  }
  return absl::OkStatus();
}

absl::StatusOr<DeviceTables> LoadDevice(ShardAssignment::Device assigned,
                                        std::span<const IdMap> id_maps, Backend& backend,
                                        const LoadOptions& options) {
  DeviceTables device{.backend = &backend, .positions = assigned.tables};
  for (const TableSource& table : assigned.sources) device.slices.push_back(table.slice());
  // This narrows the sources, so it comes after their slices are noted.
  HOTROW_RETURN_IF_ERROR(LoadKeys(assigned.sources, id_maps, device));
  HOTROW_ASSIGN_OR_RETURN(device.tables, backend.Load(assigned.sources, assigned.cache, options));
  if (const auto layout = cache::Layout::For(assigned.sources, assigned.cache); !layout.empty()) {
    device.cache = std::make_shared<cache::Monitor>(layout, assigned.cache.policy);
    if (!assigned.cache.state_file.empty()) {
      device.state_file.emplace(assigned.cache.state_file, assigned.sources);
    }
  }
  return device;
}

// Other versions' tables must not grow into the memory that this has yet to fill.
absl::StatusOr<std::vector<DeviceTables>> LoadDevices(const ShardAssignment& assignment,
                                                      std::span<const IdMap> id_maps,
                                                      const Backends& backends,
                                                      const LoadOptions& options) {
  size_t needed = 0;
  for (size_t i = 0; i < backends.size(); ++i)
    needed += assignment.devices[i].Estimate(*backends[i]).host;
  PromisedMemory promised(needed);
  const uint64_t total = assignment.bytes();
  LoadOptions watched = options;
  watched.on_progress = [&, left = total](uint64_t bytes) mutable {
    left -= std::min(left, bytes);
    promised.Set(static_cast<size_t>(__uint128_t{needed} * left / total));
    if (options.on_progress) options.on_progress(bytes);
  };
  std::vector<DeviceTables> devices(backends.size());
  for (size_t i = 0; i < devices.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(devices[i],
                            LoadDevice(assignment.devices[i], id_maps, *backends[i], watched));
  }
  return devices;
}

// The files of the tables that are not resident.
InputFiles FilesInUse(const ShardAssignment& assignment) {
  InputFiles files;
  for (const ShardAssignment::Device& device : assignment.devices) {
    for (const TableSource& table : device.sources) {
      if (table.placement() != Placement::kResident) files.push_back(table.tensor().file);
    }
  }
  return files;
}

std::unique_ptr<DeltaProgress> ProgressAt(const std::optional<Snapshot>& snapshot, uint64_t id) {
  if (!snapshot) return std::make_unique<DeltaProgress>(LogPosition{0, id}, WallTime(), 0);
  return std::make_unique<DeltaProgress>(snapshot->position(), snapshot->written_at,
                                         snapshot->folded().left_out_rows);
}

absl::StatusOr<std::optional<DenseHalf>> LoadDense(const ModelPlan& plan, const DenseLoader* loader,
                                                   const LoadOptions& options) {
  if (!plan.dense) return std::nullopt;
  if (loader == nullptr) {
    return DenseHalf{.signature = plan.dense->signature,
                     .scorer = FailedPrecondition("it was loaded for lookups alone")};
  }
  absl::StatusOr<DenseHalf> dense = loader->Load(*plan.dense, options.stop);
  // A graph that seems damaged may only not have arrived.
  if (!dense.ok())
    HOTROW_RETURN_IF_ERROR(plan.files.CheckManifest({options.threads, options.stop}));
  return WithContext(plan.dense->path(), std::move(dense));
}

}  // namespace

std::optional<uint32_t> DeviceTables::SliceOf(size_t table) const {
  const auto found = std::ranges::lower_bound(positions, table);
  if (found == positions.end() || *found != table) return std::nullopt;
  return found - positions.begin();
}

MemoryUse ModelVersion::memory() const {
  MemoryUse memory;
  for (size_t i = 0; i < devices.size(); ++i) memory += MemoryOf(i);
  return memory;
}

MemoryUse ModelVersion::MemoryOf(size_t device) const {
  MemoryUse memory = devices[device].tables->memory();
  for (const auto& keys : devices[device].keys) memory.host += keys ? keys->bytes() : 0;
  if (device > 0) return memory;
  for (const IdMap& map : id_maps) memory.host += map.bytes();
  if (dense) memory += MemoryOfGraph(dense->bytes, *devices[0].backend);
  return memory;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan,
                                                              const Backends& backends,
                                                              const LoadOptions& options,
                                                              ShardId shard,
                                                              const DenseLoader* dense_loader) {
  const std::string model = "model " + Quote(plan.name);
  HOTROW_ASSIGN_OR_RETURN(std::optional<DenseHalf> dense,
                          WithContext(model, LoadDense(plan, dense_loader, options)));
  HOTROW_RETURN_IF_ERROR(WithContext(model, plan.Calibrate(options)));
  HOTROW_ASSIGN_OR_RETURN(std::vector<IdMap> id_maps, WithContext(model, plan.LoadIdMaps()));
  ShardAssignment assignment(plan, shard, backends.size());
  HOTROW_ASSIGN_OR_RETURN(std::vector<DeviceTables> devices,
                          WithContext(model, LoadDevices(assignment, id_maps, backends, options)));
  HOTROW_ASSIGN_OR_RETURN(const uint32_t checksum,
                          WithContext(model, ChecksumOfPlan(plan, assignment.over_shards)));
  HOTROW_ASSIGN_OR_RETURN(const uint64_t base_id, WithContext(model, plan.Verify(options)));
  const uint64_t id = plan.files.PublicId(base_id);
  const uint32_t settings = plan.dense ? Crc(checksum, plan.dense->graph.id) : checksum;
  const uint64_t client_fingerprint =
      CombineDigests(std::array<uint64_t, 2>{Crc(settings, plan.name), id});
  const InputFiles in_use =
      backends[0]->serves_from_files() ? FilesInUse(assignment) : InputFiles();
  return std::make_shared<const ModelVersion>(
      ModelVersion{.name = std::move(plan.name),
                   .number = plan.folder.number,
                   .schema = std::move(plan.schema),
                   .formats = plan.Formats(),
                   .id_maps = std::move(id_maps),
                   .dense = std::move(dense),
                   .shard = shard,
                   .fingerprint = {checksum, id},
                   .client_fingerprint = client_fingerprint,
                   .over_shards = std::move(assignment.over_shards),
                   .over_devices = std::move(assignment.over_devices),
                   .devices = std::move(devices),
                   .cache = plan.cache,
                   .folder = std::move(plan.folder),
                   .unserved = std::move(plan.unserved),
                   .reads_files = !in_use.empty(),
                   .files = plan.files.Watch(in_use),
                   .base_id = base_id,
                   .log = std::move(plan.log),
                   .deltas = ProgressAt(plan.snapshot, base_id)});
}

}  // namespace hotrow
