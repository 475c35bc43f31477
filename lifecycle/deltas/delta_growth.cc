#include "lifecycle/deltas/delta_growth.h"

#include <algorithm>
#include <string_view>

#include "base/status.h"
#include "base/threads/mutex.h"
#include "base/units.h"
#include "lifecycle/deltas/slice_update.h"

namespace hotrow {
namespace {

// It leaves out how much is spare, so that it is the same at every try, and is logged once.
absl::Status TooLittle(std::string_view memory, size_t needed) {
  return ResourceExhausted(
      "its new keys need {} more {} than the tables have, and the server has not that much to "
      "spare; give it more, add shards, or keep fewer versions",
      FormatSize(needed), memory);
}

bool HasKeyedTable(const ModelVersion& version) {
  return std::ranges::any_of(version.id_maps, &IdMap::is_keyed);
}

size_t HostBytesOf(std::span<const MemoryUse> devices) {
  size_t bytes = 0;
  for (const MemoryUse& each : devices) bytes += each.host;
  return bytes;
}

}  // namespace

absl::StatusOr<DeltaGrowth> DeltaGrowth::Measure(const ModelVersion& version,
                                                 const DeltaFile& delta, size_t overlay_size,
                                                 const std::stop_token& stop) {
  const std::span<const DeviceTables> devices = version.devices;
  DeltaGrowth growth;
  growth.keys.resize(devices.size());
  growth.memory.resize(devices.size());
  size_t before = 0;
  for (const DeviceTables& device : devices) before += device.tables->overlay_bytes();

  // A row takes at most 8 times as much of an overlay as of a delta, so a small delta need not be
  // read for that.
  const bool may_fill_overlay =
      version.reads_files && before + 8 * delta.stamp.size * devices.size() > overlay_size;
  if (!may_fill_overlay && !HasKeyedTable(version)) return growth;

  size_t after = before;
  const auto add = [&](const SliceUpdate& update) {
    after += devices[update.device].tables->OverlayGrowth({update.slice, update.changed.ids});
    if (update.inserted.ids.empty() && update.erased_keys.empty()) return absl::OkStatus();
    KeyChanges& changes = growth.keys[update.device][update.slice];
    changes.inserted += update.inserted.ids.size();
    changes.erased += update.erased_keys.size();
    changes.freed_rows += update.freed_rows;
    return absl::OkStatus();
  };
  const DeltaParts parts = may_fill_overlay ? DeltaParts::kIds : DeltaParts::kKeys;
  HOTROW_RETURN_IF_ERROR(ForEachUpdate(version, delta, parts, stop, add).status());
  if (after > before && after > overlay_size) {
    return ResourceExhausted(
        "the changed rows would take {}, and versions.overlay_size is {}; fold the deltas with "
        "hotrow pack",
        FormatSize(after), FormatSize(overlay_size));
  }

  for (size_t i = 0; i < devices.size(); ++i) {
    for (const auto& [slice, changes] : growth.keys[i]) {
      const SliceKeys& keys = *devices[i].keys[slice];
      growth.memory[i] += devices[i].tables->GrowthFor(slice, keys.RowsAfter(changes));
      growth.memory[i].host += keys.GrowthFor(changes);
    }
  }
  return growth;
}

absl::Status CheckSpare(const ModelVersion& version, std::span<const MemoryUse> needed) {
  const size_t host = HostBytesOf(needed);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (needed[i].host + needed[i].device == 0) continue;
    const Backend& backend = *version.devices[i].backend;
    const MemoryUse spare = backend.Spare();
    if (host > spare.host) return TooLittle("memory", host);
    if (needed[i].device > spare.device)
      return TooLittle("GPU memory on " + backend.Describe(), needed[i].device);
  }
  return absl::OkStatus();
}

absl::Status PromiseSpare(const ModelVersion& version, std::span<const MemoryUse> needed,
                          PromisedMemory& promise) {
  static Mutex mutex;
  const MutexLock lock(mutex);
  HOTROW_RETURN_IF_ERROR(CheckSpare(version, needed));
  promise.Set(HostBytesOf(needed));
  return absl::OkStatus();
}

// It is a hash set of the delta's keys.
MemoryUse MemoryToRead(const ModelVersion& version, const DeltaFile& delta) {
  const size_t bytes = 40 * delta.ids;
  return {.host = bytes > 64 * kMiB && HasKeyedTable(version) ? bytes : 0};
}

}  // namespace hotrow
