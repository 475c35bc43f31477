// One model's tables on a GPU backend. Resident tables and the cache are in GPU memory. Mapped and
// cached tables are in host memory, which the GPU reads over the bus. Thread-safe once it is
// loaded.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/gpu/runtime.h"
#include "backends/gpu/table_slabs.h"
#include "backends/gpu/transfers.h"
#include "backends/gpu/watchdog.h"
#include "backends/table_layout.h"
#include "base/units.h"
#include "cache/cache_storage.h"

namespace hotrow::gpu {

// How the tables that are not resident are held.
struct HostTierOptions {
  bool managed = false;  // Otherwise they are on huge pages, which are registered with the driver.
  size_t registration_size = 64 * kMiB;  // The most that is registered in one call.
};

class GpuTables final : public TableSet {
 public:
  static MemoryUse Estimate(std::span<const TableSource> tables, const cache::Options& cache);

  // The arguments must outlive this object.
  GpuTables(Runtime& runtime, Watchdog& watchdog, Transfers& transfers)
      : runtime_(runtime), watchdog_(watchdog), transfers_(transfers) {}

  // Loads the tables, and must be called only once.
  absl::Status Load(std::span<const TableSource> tables, const cache::Options& cache,
                    const HostTierOptions& host_tier, const LoadOptions& options);

  MemoryUse memory() const override {
    return {.host = host_.bytes + added_host_bytes_, .device = device_.bytes + added_device_bytes_};
  }
  absl::StatusOr<cache::HotRows> ListHotRows() const override;

  // A little more than this still fits one upload.
  size_t bytes_per_update() const override { return transfers_.buffer_bytes() / 4 * 3; }
  absl::Status Update(std::span<const RowUpdate> updates, Pause pause) override;
  absl::Status Grow(uint32_t table, uint64_t rows, Pause pause) override;
  MemoryUse GrowthFor(uint32_t table, uint64_t rows) const override;

  // A table that has grown has a ByAddress() view.
  std::span<const TableView> views() const { return views_; }

  // Those of a cached table are its complete copy in host memory.
  std::span<const TableSlabs> slabs() const { return slabs_; }

  // Null if no table is cached.
  cache::CacheStorage* cache_storage() const { return cache_storage_.get(); }

 private:
  absl::StatusOr<Memory> Allocate(MemoryKind kind, size_t bytes) const;
  absl::StatusOr<Memory> Register(const std::shared_ptr<std::byte[]>& pages, size_t bytes,
                                  const std::stop_token& stop) const;
  absl::StatusOr<Memory> AllocateSlab(Tier tier, size_t bytes) const;

  Runtime& runtime_;
  Watchdog& watchdog_;
  Transfers& transfers_;
  Memory device_;  // Holds the resident tables, followed by the cache.
  Memory host_;
  HostTierOptions host_tier_;
  std::atomic<size_t> added_host_bytes_ = 0;
  std::atomic<size_t> added_device_bytes_ = 0;

  // These have one entry for each table.
  std::vector<TableView> views_;
  std::vector<TableSlabs> slabs_;
  std::vector<Tier> tiers_;

  std::unique_ptr<cache::CacheStorage> cache_storage_;
};

}  // namespace hotrow::gpu
