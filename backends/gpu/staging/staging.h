// Packs everything that the kernels need for a batch into one buffer, so that it is uploaded in one
// copy. Not thread-safe. It is reused from one batch to the next.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/gpu/runtime.h"
#include "backends/gpu/staging/arena.h"
#include "backends/gpu/staging/output_layout.h"
#include "backends/gpu/staging/pool_staging.h"
#include "backends/gpu/table_slabs.h"
#include "cache/cache_storage.h"
#include "cache/gpu/launch.h"
#include "kernels/gpu/launch.h"
#include "kernels/work_item.h"

namespace hotrow::gpu {

struct StagingInput {
  std::span<const TableView> tables;
  cache::CacheStorage* cache_storage = nullptr;  // Null if no table is cached.
  std::span<const WorkItem> items;
  std::span<const ColumnCopy> copies;
  bool copies_on_device = false;      // Whether the copies' buffers are the GPU's own.
  std::span<const TableSlabs> slabs;  // One for each table. Without a cache, it may be empty.
};

// The kernels' arguments for one batch.
struct StagedBatch {
  CacheLaunch cache;  // Pipeline::Submit() sets its epochs and warp width.
  PoolLaunch pool;
  PermuteLaunch permute;
  size_t upload_bytes = 0;  // From the start of the host's buffer to the start of the GPU's.
};

class Staging {
 public:
  // `replies` is the pinned memory that reply buffers are lent from.
  explicit Staging(const Memory& replies = {}) : output_(replies) {}

  // Starts a new batch. What `input` points to must stay valid until Write() has returned.
  void Plan(const StagingInput& input);

  // The sizes of the buffers that Write() needs.
  size_t host_bytes() const { return input_bytes_ + CountsBytes() + pool_.bounce_bytes(); }
  size_t device_bytes() const { return input_bytes_ + cache_.blocks * sizeof(RowCopies); }

  // Writes the batch to `host`, which must be pinned. It is to be uploaded to `device`.
  StagedBatch Write(const Memory& host, uintptr_t device);

  // Completes the outputs, once the kernels have ended. Returns the cache's counts.
  std::vector<cache::Counts> Deliver() const;

 private:
  size_t CountsBytes() const { return RoundUp(cache_.blocks * sizeof(cache::Counts), kAlignment); }

  // The host makes a copy that the GPU cannot reach both ends of.
  bool GpuMakes(const ColumnCopy& copy) const;

  BlockMap<CacheItem> WriteCacheItems(Arena& arena, Array<int64_t> rows) const;

  // Turns the rows of the tables that have grown, and are not cached, into addresses.
  void LocateInSlabs(int64_t* rows) const;

  // The parts of the host's buffer start at multiples of a GPU's cache line.
  static constexpr size_t kAlignment = 128;

  StagingInput input_;
  OutputLayout output_;
  PoolStaging pool_;
  BlockMapSize<CacheItem> cache_;
  BlockMapSize<PermuteItem> permute_;
  std::vector<PermuteItem> permute_items_;
  size_t input_bytes_ = 0;
  const cache::Counts* counts_ = nullptr;
};

}  // namespace hotrow::gpu
