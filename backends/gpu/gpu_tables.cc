#include "backends/gpu/gpu_tables.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "backends/table_layout.h"
#include "base/status.h"
#include "base/units.h"

namespace hotrow::gpu {

MemoryUse GpuTables::Estimate(std::span<const TableSource> tables, const cache::Options& cache) {
  return {
      .host = TableLayout(tables, Tier::kSlow).bytes,
      .device = cache::Layout::For(tables, cache).bytes + TableLayout(tables, Tier::kFast).bytes};
}

absl::Status GpuTables::Load(std::span<const TableSource> tables, const cache::Options& cache,
                             MemoryKind mapped_kind, const LoadOptions& options) {
  const TableLayout fast(tables, Tier::kFast);
  const TableLayout slow(tables, Tier::kSlow);
  const cache::Layout cached = cache::Layout::For(tables, cache);
  HOTROW_ASSIGN_OR_RETURN(device_, Allocate(MemoryKind::kDevice, cached.bytes + fast.bytes));
  HOTROW_ASSIGN_OR_RETURN(host_, Allocate(mapped_kind, slow.bytes));
  for (size_t i = 0; i < tables.size(); ++i) {
    const uintptr_t base = tables[i].placement() == Placement::kResident
                               ? device_.device + cached.bytes + fast.offsets[i]
                               : host_.device + slow.offsets[i];
    views_.push_back({tables[i].format(), base, tables[i].format().stride()});
    placements_.push_back(tables[i].placement());
  }

  HOTROW_ASSIGN_OR_RETURN(copies_, runtime_.NewStream());
  if (!cached.empty()) {
    HOTROW_RETURN_IF_ERROR(Clear(device_.device, cached.metadata_bytes));
    cache_storage_ = std::make_unique<cache::CacheStorage>(cached, device_.device);
  }
  return LoadInParallel(tables, options, [&](size_t i, RowRange range) {
    const size_t offset = range.first * views_[i].stride;
    if (tables[i].placement() != Placement::kResident) {
      return tables[i].Read(range, host_.host + slow.offsets[i] + offset);
    }
    return Upload(views_[i].base + offset, range.count * views_[i].stride,
                  [&](std::byte* rows) { return tables[i].Read(range, rows); });
  });
}

absl::StatusOr<cache::HotRows> GpuTables::ListHotRows() const {
  if (!cache_storage_) return cache::HotRows(views_.size());
  return cache_storage_->ListHotRows([&](uintptr_t address, std::span<uint64_t> out) {
    HOTROW_ASSIGN_OR_RETURN(const BufferPool::Buffer buffer, pinned_.Borrow(out.size_bytes()));
    HOTROW_RETURN_IF_ERROR(copies_->Download(buffer.get(), address, out.size_bytes()));
    HOTROW_RETURN_IF_ERROR(AwaitCopies());
    std::memcpy(out.data(), buffer.get(), out.size_bytes());
    return absl::OkStatus();
  });
}

absl::Status GpuTables::Update(const RowUpdate& update) {
  const TableView& view = views_[update.table];
  if (placements_[update.table] != Placement::kResident) {
    for (size_t i = 0; i < update.rows.size(); ++i) {
      std::memcpy(host_.host + (view.base - host_.device) + update.rows[i] * view.stride,
                  &update.data[i * view.stride], view.stride);
    }
  }
  HOTROW_ASSIGN_OR_RETURN(const auto copies, FindCopies(update));
  if (copies.empty()) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(const BufferPool::Buffer rows, pinned_.Borrow(update.data.size()));
  std::ranges::copy(update.data, rows.get());
  for (const auto& [i, address] : copies) {
    HOTROW_RETURN_IF_ERROR(copies_->Upload(address, rows.get() + i * view.stride, view.stride));
  }
  return AwaitCopies();
}

absl::StatusOr<std::vector<std::pair<size_t, uintptr_t>>> GpuTables::FindCopies(
    const RowUpdate& update) const {
  const TableView& view = views_[update.table];
  std::vector<std::pair<size_t, uintptr_t>> copies;
  if (placements_[update.table] == Placement::kResident) {
    for (size_t i = 0; i < update.rows.size(); ++i)
      copies.emplace_back(i, view.base + update.rows[i] * view.stride);
  }
  if (placements_[update.table] != Placement::kCached) return copies;

  constexpr size_t kSetBytes = cache::kWays * sizeof(uint64_t);
  HOTROW_ASSIGN_OR_RETURN(const BufferPool::Buffer sets,
                          pinned_.Borrow(update.rows.size() * kSetBytes));
  size_t ways = 0;
  for (size_t i = 0; i < update.rows.size(); ++i) {
    uintptr_t set = 0;
    std::tie(set, ways) = cache_storage_->SetOf(update.table, update.rows[i]);
    HOTROW_RETURN_IF_ERROR(
        copies_->Download(sets.get() + i * kSetBytes, set, ways * sizeof(uint64_t)));
  }
  HOTROW_RETURN_IF_ERROR(AwaitCopies());
  for (size_t i = 0; i < update.rows.size(); ++i) {
    cache_storage_->ForEachCopy(
        update.table, update.rows[i],
        {reinterpret_cast<const uint64_t*>(sets.get() + i * kSetBytes), ways},
        [&](uintptr_t address) { copies.emplace_back(i, address); });
  }
  return copies;
}

absl::StatusOr<Memory> GpuTables::Allocate(MemoryKind kind, size_t bytes) const {
  if (bytes == 0) return Memory();
  absl::StatusOr<Memory> memory = runtime_.Allocate(kind, bytes);
  if (kind != MemoryKind::kDevice || !absl::IsResourceExhausted(memory.status())) {
    return WithContext("allocating " + FormatSize(bytes), std::move(memory));
  }
  HOTROW_ASSIGN_OR_RETURN(const size_t free, runtime_.FreeMemory());
  return ResourceExhausted("its tables need {} of GPU memory, but {} has {} free",
                           FormatSize(bytes), runtime_.name(), FormatSize(free));
}

absl::Status GpuTables::Upload(uintptr_t to, size_t bytes,
                               absl::FunctionRef<absl::Status(std::byte*)> fill) const {
  HOTROW_ASSIGN_OR_RETURN(const BufferPool::Buffer buffer, pinned_.Borrow(bytes));
  HOTROW_RETURN_IF_ERROR(fill(buffer.get()));
  HOTROW_RETURN_IF_ERROR(copies_->Upload(to, buffer.get(), bytes));
  return AwaitCopies();
}

absl::Status GpuTables::Clear(uintptr_t address, size_t bytes) const {
  for (size_t done = 0; done < bytes; done += kMiB) {
    const size_t size = std::min(bytes - done, kMiB);
    HOTROW_RETURN_IF_ERROR(Upload(address + done, size, [&](std::byte* zeros) {
      std::memset(zeros, 0, size);
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

absl::Status GpuTables::AwaitCopies() const {
  HOTROW_ASSIGN_OR_RETURN(const std::unique_ptr<Event> copied, runtime_.NewEvent());
  HOTROW_RETURN_IF_ERROR(copies_->Record(*copied));
  return copied->Await();
}

}  // namespace hotrow::gpu
