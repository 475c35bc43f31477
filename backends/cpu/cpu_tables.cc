#include "backends/cpu/cpu_tables.h"

#include <utility>

#include "backends/table_layout.h"
#include "base/status.h"
#include "base/text.h"

namespace hotrow::cpu {
namespace {

absl::StatusOr<Mapping> Map(const TableSource& table) {
  if (table.needs_converting()) {
    return FailedPrecondition("table {} is served from its file, so it must be packed first",
                              Quote(table.name()));
  }
  return Mapping::Create(table.tensor().file, {table.tensor().offset, table.tensor().bytes});
}

}  // namespace

MemoryUse CpuTables::Estimate(std::span<const TableSource> tables, const cache::Options& cache) {
  return {.host = TableLayout(tables, Tier::kFast).bytes + cache::Layout::For(tables, cache).bytes};
}

absl::StatusOr<std::unique_ptr<CpuTables>> CpuTables::Load(std::span<const TableSource> tables,
                                                           const cache::Options& cache,
                                                           const cache::FileCacheLimits& limits,
                                                           const LoadOptions& options) {
  const TableLayout layout(tables, Tier::kFast);
  auto set = std::make_unique<CpuTables>();
  set->memory_ = Estimate(tables, cache);
  HOTROW_ASSIGN_OR_RETURN(set->resident_, AllocatePages(layout.bytes));

  std::vector<TableSource> resident;
  std::vector<std::byte*> destinations;
  for (size_t i = 0; i < tables.size(); ++i) {
    const TableSource& table = tables[i];
    set->tables_.push_back({table.name(), table.placement(), {}, table.stored_row_bytes()});
    if (table.placement() == Placement::kResident) {
      resident.push_back(table);
      destinations.push_back(&set->resident_[layout.offsets[i]]);
      set->views_.push_back({table.format(), reinterpret_cast<uintptr_t>(destinations.back()),
                             table.format().stride()});
    } else {
      HOTROW_ASSIGN_OR_RETURN(set->tables_[i].mapping, Map(table));
      set->views_.push_back(
          {table.format(), set->tables_[i].mapping->begin(), table.stored_row_bytes()});
      if (options.on_progress) options.on_progress(table.bytes());
    }
  }

  if (!cache::Layout::For(tables, cache).empty()) {
    HOTROW_ASSIGN_OR_RETURN(set->cache_,
                            cache::FileCache::Create(tables, set->views_, cache, limits));
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].placement() == Placement::kCached) set->views_[i] = ByAddress(tables[i].format());
  }

  HOTROW_RETURN_IF_ERROR(LoadInParallel(resident, options, [&](size_t i, RowRange range) {
    return resident[i].Read(range, destinations[i] + range.first * resident[i].format().stride());
  }));
  return set;
}

absl::StatusOr<cache::HotRows> CpuTables::ListHotRows() const {
  return cache_ ? cache_->ListHotRows() : cache::HotRows(views_.size());
}

}  // namespace hotrow::cpu
