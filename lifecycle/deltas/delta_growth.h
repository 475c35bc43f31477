// Finds how much a delta would enlarge a version, before any of it is applied. So a delta that does
// not fit waits whole. Only the thread that applies the version's deltas may call these.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/resources.h"
#include "engine/model/model_version.h"
#include "tables/formats/delta.h"

namespace hotrow {

struct DeltaGrowth {
  // Fails with RESOURCE_EXHAUSTED if the changed rows of the tables that stay in their files would
  // take more than `overlay_size`.
  static absl::StatusOr<DeltaGrowth> Measure(const ModelVersion& version, const DeltaFile& delta,
                                             size_t overlay_size, const std::stop_token& stop);

  // These have an entry for each device.
  std::vector<std::map<uint32_t, KeyChanges>> keys;  // By slice.
  std::vector<MemoryUse> memory;                     // For new keys and their rows.
};

// Fails unless each of the version's devices has that much memory to spare.
absl::Status CheckSpare(const ModelVersion& version, std::span<const MemoryUse> needed);

// The same, but it then promises the host's part, so that a delta of a version that another thread
// is loading does not count on it too.
absl::Status PromiseSpare(const ModelVersion& version, std::span<const MemoryUse> needed,
                          PromisedMemory& promise);

// The memory that reading a delta takes, if that is enough to matter.
MemoryUse MemoryToRead(const ModelVersion& version, const DeltaFile& delta);

}  // namespace hotrow
