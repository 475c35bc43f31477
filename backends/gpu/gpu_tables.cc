#include "backends/gpu/gpu_tables.h"

#include <utility>

#include "backends/gpu/registration.h"
#include "base/status.h"
#include "base/system/pages.h"

namespace hotrow::gpu {
namespace {

// Where a model's tables and cache are, in its two allocations.
struct ModelLayout {
  ModelLayout(std::span<const TableSource> tables, const cache::Options& options)
      : fast(tables, Tier::kFast),
        slow(tables, Tier::kSlow),
        cache(cache::Layout::For(tables, options)),
        cache_offset(cache.empty() ? fast.bytes : RoundUp(fast.bytes, TableLayout::kAlignment)) {}

  MemoryUse memory() const { return {.host = slow.bytes, .device = cache_offset + cache.bytes}; }

  const TableLayout fast;
  const TableLayout slow;
  const cache::Layout cache;
  const size_t cache_offset;
};

}  // namespace

MemoryUse GpuTables::Estimate(std::span<const TableSource> tables, const cache::Options& cache) {
  return ModelLayout(tables, cache).memory();
}

absl::Status GpuTables::Load(std::span<const TableSource> tables, const cache::Options& cache,
                             const HostTierOptions& host_tier, const LoadOptions& options) {
  host_tier_ = host_tier;
  const ModelLayout layout(tables, cache);
  HOTROW_ASSIGN_OR_RETURN(device_, Allocate(MemoryKind::kDevice, layout.memory().device));
  std::shared_ptr<std::byte[]> pages;
  if (host_tier.managed) {
    HOTROW_ASSIGN_OR_RETURN(host_, Allocate(MemoryKind::kManaged, layout.slow.bytes));
  } else if (layout.slow.bytes > 0) {
    HOTROW_ASSIGN_OR_RETURN(pages, AllocatePages(layout.slow.bytes));
  }
  std::byte* const host = pages ? pages.get() : host_.host;

  absl::Status loaded = LoadInParallel(tables, options, [&](size_t i, RowRange range) {
    const size_t stride = tables[i].format().stride();
    if (tables[i].placement() != Placement::kResident) {
      return tables[i].Read(range, host + layout.slow.offsets[i] + range.first * stride);
    }
    const size_t bytes = range.count * stride;
    const auto rows = std::make_unique_for_overwrite<std::byte[]>(bytes);
    HOTROW_RETURN_IF_ERROR(tables[i].Read(range, rows.get()));
    return transfers_.Upload(device_.device + layout.fast.offsets[i] + range.first * stride,
                             {rows.get(), bytes});
  });
  if (loaded.ok() && !layout.cache.empty()) {
    const uintptr_t base = device_.device + layout.cache_offset;
    cache_storage_ = std::make_unique<cache::CacheStorage>(layout.cache, base);
    loaded = transfers_.Clear(base, layout.cache.metadata_bytes);
  }
  loaded.Update(transfers_.Finish());  // Even after an error, since the memory will then be freed.
  HOTROW_RETURN_IF_ERROR(loaded);

  if (pages) {
    HOTROW_ASSIGN_OR_RETURN(host_, Register(pages, layout.slow.bytes, options.stop));
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    const uintptr_t base = tables[i].placement() == Placement::kResident
                               ? device_.device + layout.fast.offsets[i]
                               : host_.device + layout.slow.offsets[i];
    views_.push_back({tables[i].format(), base, tables[i].format().stride()});
    slabs_.emplace_back(views_[i], tables[i].rows());
    tiers_.push_back(TierOf(tables[i].placement()));
  }
  return absl::OkStatus();
}

absl::StatusOr<cache::HotRows> GpuTables::ListHotRows() const {
  if (!cache_storage_) return cache::HotRows(views_.size());
  return cache_storage_->ListHotRows([&](uintptr_t address, std::span<uint64_t> out) {
    return transfers_.Download(address, std::as_writable_bytes(out));
  });
}

// The GPU writes the rows that are in host memory too, so its caches never hold stale ones.
absl::Status GpuTables::Update(std::span<const RowUpdate> updates, Pause pause) {
  std::vector<TableUpdate> scattered;
  for (const RowUpdate& update : updates) {
    if (update.rows.empty()) continue;
    const TableSlabs& table = slabs_[update.table];
    ScatterItem item{.stride = static_cast<uint32_t>(table.loaded().stride)};
    if (cache_storage_ && cache_storage_->Holds(update.table))
      item.cache = cache_storage_->ViewOf(update.table, 0);
    scattered.push_back({item, update, &table});
  }
  return transfers_.Scatter(scattered, pause);
}

MemoryUse GpuTables::GrowthFor(uint32_t table, uint64_t rows) const {
  const size_t bytes = slabs_[table].NextSlabBytes(rows);
  return tiers_[table] == Tier::kFast ? MemoryUse{.device = bytes} : MemoryUse{.host = bytes};
}

absl::Status GpuTables::Grow(uint32_t table, uint64_t rows, Pause pause) {
  const size_t bytes = slabs_[table].NextSlabBytes(rows);
  if (bytes == 0) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(Memory slab, AllocateSlab(tiers_[table], bytes));
  (tiers_[table] == Tier::kFast ? added_device_bytes_ : added_host_bytes_) += bytes;
  return pause([&] {
    slabs_[table].Add(std::move(slab), bytes);
    views_[table] = ByAddress(views_[table].format);
    return absl::OkStatus();
  });
}

absl::StatusOr<Memory> GpuTables::AllocateSlab(Tier tier, size_t bytes) const {
  if (tier == Tier::kFast) return Allocate(MemoryKind::kDevice, bytes);
  if (host_tier_.managed) return Allocate(MemoryKind::kManaged, bytes);
  HOTROW_ASSIGN_OR_RETURN(Pages pages, AllocatePages(bytes));
  return Register(std::move(pages), bytes, {});
}

absl::StatusOr<Memory> GpuTables::Register(const std::shared_ptr<std::byte[]>& pages, size_t bytes,
                                           const std::stop_token& stop) const {
  return WithContext(
      "registering " + FormatSize(bytes),
      RegisterInPieces(runtime_, watchdog_, pages, bytes, host_tier_.registration_size, stop));
}

absl::StatusOr<Memory> GpuTables::Allocate(MemoryKind kind, size_t bytes) const {
  if (bytes == 0) return Memory();
  return watchdog_.Allocate("an allocation", [&runtime = runtime_, kind, bytes] {
    absl::StatusOr<Memory> memory = runtime.Allocate(kind, bytes);
    if (kind != MemoryKind::kDevice || !absl::IsResourceExhausted(memory.status())) {
      return WithContext("allocating " + FormatSize(bytes), std::move(memory));
    }
    return absl::StatusOr<Memory>(
        ResourceExhausted("its tables need {} of GPU memory, but {} has {} free", FormatSize(bytes),
                          runtime.name(), FormatSize(runtime.FreeMemory().value_or(0))));
  });
}

}  // namespace hotrow::gpu
