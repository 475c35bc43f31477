#include "backends/gpu/gpu_tables.h"

#include <utility>

#include "backends/table_layout.h"
#include "base/status.h"
#include "base/units.h"

namespace hotrow::gpu {
namespace {

absl::StatusOr<Memory> AllocateTables(Runtime& runtime, MemoryKind kind, size_t bytes) {
  if (bytes == 0) return Memory();
  absl::StatusOr<Memory> memory = runtime.Allocate(kind, bytes);
  if (kind != MemoryKind::kDevice || !absl::IsResourceExhausted(memory.status())) {
    return Within("allocating " + FormatSize(bytes), std::move(memory));
  }
  HOTROW_ASSIGN_OR_RETURN(const size_t free, runtime.FreeMemory());
  return ResourceExhausted("its tables need {} of GPU memory, but {} has {} free",
                           FormatSize(bytes), runtime.name(), FormatSize(free));
}

absl::Status Upload(const TableSource& table, RowRange range, uintptr_t to, Runtime& runtime,
                    Stream& stream, BufferPool& pinned) {
  const size_t bytes = range.count * table.format().stride();
  HOTROW_ASSIGN_OR_RETURN(const BufferPool::Buffer buffer, pinned.Borrow(bytes));
  HOTROW_ASSIGN_OR_RETURN(const std::unique_ptr<Event> uploaded, runtime.NewEvent());
  HOTROW_RETURN_IF_ERROR(table.Read(range, buffer.get()));
  HOTROW_RETURN_IF_ERROR(stream.Upload(to, buffer.get(), bytes));
  HOTROW_RETURN_IF_ERROR(stream.Record(*uploaded));
  return uploaded->Await();
}

}  // namespace

MemoryUse GpuTables::Estimate(std::span<const TableSource> tables) {
  return {.host = TableLayout(tables, Placement::kMapped).bytes,
          .device = TableLayout(tables, Placement::kResident).bytes};
}

absl::StatusOr<std::unique_ptr<GpuTables>> GpuTables::Load(std::span<const TableSource> tables,
                                                           const LoadOptions& options,
                                                           Runtime& runtime, MemoryKind mapped_kind,
                                                           BufferPool& pinned) {
  const TableLayout resident(tables, Placement::kResident);
  const TableLayout mapped(tables, Placement::kMapped);
  auto set = std::make_unique<GpuTables>();
  HOTROW_ASSIGN_OR_RETURN(set->resident_,
                          AllocateTables(runtime, MemoryKind::kDevice, resident.bytes));
  HOTROW_ASSIGN_OR_RETURN(set->mapped_, AllocateTables(runtime, mapped_kind, mapped.bytes));
  for (size_t i = 0; i < tables.size(); ++i) {
    const uintptr_t base = tables[i].placement() == Placement::kResident
                               ? set->resident_.device + resident.offsets[i]
                               : set->mapped_.device + mapped.offsets[i];
    set->views_.push_back({tables[i].format(), base, tables[i].format().stride()});
  }

  HOTROW_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, runtime.NewStream());
  HOTROW_RETURN_IF_ERROR(LoadInParallel(tables, options, [&](size_t i, RowRange range) {
    const size_t offset = range.first * set->views_[i].stride;
    if (tables[i].placement() == Placement::kResident) {
      return Upload(tables[i], range, set->views_[i].base + offset, runtime, *stream, pinned);
    }
    return tables[i].Read(range, set->mapped_.host + mapped.offsets[i] + offset);
  }));
  return set;
}

}  // namespace hotrow::gpu
