#include "engine/model/shard_assignment.h"

#include <algorithm>

#include "base/status.h"
#include "base/units.h"
#include "tables/id_map.h"

namespace hotrow {
namespace {

ShardPlan PlanFor(std::span<const TableSource> tables, size_t ranks) {
  std::vector<TableShape> shapes(tables.size());
  std::ranges::transform(tables, shapes.begin(), TableShape::Of);
  return {shapes, ranks};
}

std::vector<TableSource> SlicesOf(std::span<const TableSource> tables,
                                  std::span<const HeldSlice> held) {
  std::vector<TableSource> slices;
  slices.reserve(held.size());
  for (const HeldSlice& held_slice : held)
    slices.push_back(tables[held_slice.table].Sliced(held_slice.slice));
  return slices;
}

absl::Status CheckTier(std::string_view tier, size_t needed, size_t capacity) {
  if (needed <= capacity) return absl::OkStatus();
  return ResourceExhausted(
      "the tables need {} of {}, but there is only {}; try a lower precision, placement: cached, "
      "a smaller cache, or more shards",
      FormatSize(needed), tier, FormatSize(capacity));
}

}  // namespace

// The plans go by the base, since shards may start from snapshots that have different keys.
ShardAssignment::ShardAssignment(const ModelPlan& model, ShardId shard, size_t device_count)
    : over_shards(PlanFor(model.base, shard.count)) {
  const std::span<const HeldSlice> held = over_shards.HeldBy(shard.index);
  const std::vector<TableSource> slices = SlicesOf(model.sources, held);
  over_devices = PlanFor(SlicesOf(model.base, held), device_count);
  for (size_t i = 0; i < device_count; ++i) {
    Device device{.sources = SlicesOf(slices, over_devices.HeldBy(i)), .cache = model.cache};
    for (const HeldSlice& held_slice : over_devices.HeldBy(i))
      device.tables.push_back(held[held_slice.table].table);
    if (std::filesystem::path& file = device.cache.state_file; !file.empty()) {
      if (shard.count > 1) file += fmt::format(".shard{}", shard.index);
      if (device_count > 1) file += fmt::format(".device{}", i);
    }
    devices.push_back(std::move(device));
  }
}

size_t ShardAssignment::Device::key_bytes() const {
  size_t bytes = 0;
  for (const TableSource& slice : sources) bytes += SliceKeys::Estimate(slice);
  return bytes;
}

MemoryUse ShardAssignment::Device::Estimate(const Backend& backend) const {
  return backend.Estimate(sources, cache) += {.host = key_bytes()};
}

uint64_t ShardAssignment::bytes() const {
  uint64_t bytes = 0;
  for (const Device& device : devices) bytes += BytesOf(device.sources);
  return bytes;
}

absl::Status CheckMemory(std::span<const ModelPlan> models, const Backends& backends, ShardId shard,
                         std::vector<MemoryUse> in_use) {
  std::vector<MemoryUse> needed = std::move(in_use);
  needed.resize(backends.size());
  size_t host = 0;
  for (const ModelPlan& model : models) {
    for (const TableSource& table : model.sources) host += IdMap::Estimate(table.found());
    if (model.dense) needed[0] += MemoryOfGraph(model.dense->graph.bytes.size(), *backends[0]);
    const ShardAssignment assignment(model, shard, backends.size());
    for (size_t i = 0; i < backends.size(); ++i)
      needed[i] += assignment.devices[i].Estimate(*backends[i]);
  }

  for (size_t i = 0; i < backends.size(); ++i) {
    host += needed[i].host;
    HOTROW_RETURN_IF_ERROR(CheckTier("GPU memory on " + backends[i]->Describe(), needed[i].device,
                                     backends[i]->Capacity().device));
  }
  return CheckTier("memory", host, backends[0]->Capacity().host);
}

}  // namespace hotrow
