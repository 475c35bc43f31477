#include "backends/cpu/cpu_tables.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "backends/table_layout.h"
#include "base/clock.h"
#include "base/spans.h"
#include "base/status.h"
#include "base/threads/priority.h"

namespace hotrow::cpu {
namespace {

// The part of a file from the first of its tables that stay in it to the end of the last.
struct MappedPart {
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
  std::shared_ptr<const Mapping> mapping;
};

using MappedParts = std::map<std::shared_ptr<const InputFile>, MappedPart>;

// A file's tables share a mapping, since Linux allows a process only some tens of thousands.
absl::StatusOr<MappedParts> MapFiles(std::span<const TableSource> tables) {
  MappedParts parts;
  for (const TableSource& table : tables) {
    if (table.placement() == Placement::kResident) continue;
    HOTROW_ASSIGN_OR_RETURN(const ByteRange range, table.FileRange());
    MappedPart& part = parts[table.tensor().file];
    part.begin = std::min(part.begin, range.offset);
    part.end = std::max(part.end, range.offset + range.bytes);
  }
  for (auto& [file, part] : parts) {
    HOTROW_ASSIGN_OR_RETURN(Mapping mapping,
                            Mapping::Create(file, {part.begin, part.end - part.begin}));
    part.mapping = std::make_shared<const Mapping>(std::move(mapping));
  }
  return parts;
}

std::byte* RowAt(const TableView& table, uint64_t row) {
  return std::bit_cast<std::byte*>(table.base + row * table.stride);
}

}  // namespace

MemoryUse CpuTables::Estimate(std::span<const TableSource> tables, const cache::Options& cache) {
  return {.host = TableLayout(tables, Tier::kFast).bytes + cache::Layout::For(tables, cache).bytes};
}

absl::StatusOr<std::unique_ptr<CpuTables>> CpuTables::Load(
    std::span<const TableSource> tables, const cache::Options& cache,
    const cache::FileCacheResources& resources, const LoadOptions& options) {
  const TableLayout layout(tables, Tier::kFast, TableLayout::Keyed::kLeftOut);
  auto set = std::make_unique<CpuTables>();
  set->memory_ = Estimate(tables, cache);
  HOTROW_ASSIGN_OR_RETURN(set->resident_, AllocatePages(layout.bytes));
  HOTROW_ASSIGN_OR_RETURN(const MappedParts parts, MapFiles(tables));

  for (size_t i = 0; i < tables.size(); ++i) {
    const TableSource& table = tables[i];
    set->tables_.push_back(
        {.name = table.name(), .placement = table.placement(), .rows = table.rows()});
    if (table.placement() == Placement::kResident) {
      Pages& own = set->tables_[i].own_pages;
      if (table.slice().by_key)
        HOTROW_RETURN_IF_ERROR(GrowPages(own, table.bytes() + kRowOverread));
      const std::byte* rows = own ? own.get() : &set->resident_[layout.offsets[i]];
      set->views_.push_back(
          {table.format(), reinterpret_cast<uintptr_t>(rows), table.format().stride()});
    } else {
      HOTROW_ASSIGN_OR_RETURN(const ByteRange range, table.FileRange());
      const MappedPart& part = parts.at(table.tensor().file);
      set->tables_[i].mapping = part.mapping;
      set->tables_[i].file_offset = range.offset;
      set->views_.push_back({table.format(), part.mapping->begin() + (range.offset - part.begin),
                             table.stored_stride()});
    }
    set->tables_[i].storage = set->views_[i];
    set->overlays_.emplace_back(table.format(), table.rows());
  }

  if (!cache::Layout::For(tables, cache).empty()) {
    HOTROW_ASSIGN_OR_RETURN(
        set->cache_,
        cache::FileCache::Create(tables, set->views_, set->overlays_, cache, resources));
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].placement() == Placement::kCached) set->views_[i] = ByAddress(tables[i].format());
  }

  HOTROW_RETURN_IF_ERROR(LoadInParallel(tables, options, [&](size_t i, RowRange range) {
    const size_t stride = tables[i].format().stride();
    if (tables[i].placement() == Placement::kResident)
      return tables[i].Read(range, RowAt(set->tables_[i].storage, range.first));
    // Rows that stay in their file are also read once, because reading validates their values.
    return tables[i].Read(range,
                          std::make_unique_for_overwrite<std::byte[]>(range.count * stride).get());
  }));
  return set;
}

absl::StatusOr<cache::HotRows> CpuTables::ListHotRows() const {
  return cache_ ? cache_->ListHotRows() : cache::HotRows(views_.size());
}

size_t CpuTables::OverlayGrowth(const RowUpdate& update) const {
  return tables_[update.table].mapping ? overlays_[update.table].GrowthFor(update.rows) : 0;
}

absl::Status CpuTables::Update(std::span<const RowUpdate> updates, Pause pause) {
  // Each pause ends with the first step that finishes after this long.
  constexpr Duration kPause = std::chrono::milliseconds(1);
  constexpr size_t kRowsPerStep = 256;
  for (RowUpdate rest : updates) {
    const bool needs_pause =
        !rest.is_unreachable || tables_[rest.table].placement != Placement::kResident;
    while (!rest.rows.empty()) {
      GiveWay();
      if (!needs_pause) {
        Write(rest.TakeFront(std::min(rest.rows.size(), kRowsPerStep)));
        continue;
      }
      HOTROW_RETURN_IF_ERROR(pause([&] {
        const TimePoint end = SystemClock().Now() + kPause;
        do {
          Write(rest.TakeFront(std::min(rest.rows.size(), kRowsPerStep)));
        } while (!rest.rows.empty() && SystemClock().Now() < end);
        return absl::OkStatus();
      }));
    }
  }
  return absl::OkStatus();
}

MemoryUse CpuTables::GrowthFor(uint32_t table, uint64_t rows) const {
  const Table& grown = tables_[table];
  return {.host = (std::max(rows, grown.rows) - grown.rows) * grown.storage.format.stride()};
}

absl::Status CpuTables::Grow(uint32_t table, uint64_t rows, Pause pause) {
  Table& grown = tables_[table];
  if (rows <= grown.rows) return absl::OkStatus();
  const auto grow = [&] {
    if (grown.placement != Placement::kResident) {
      HOTROW_RETURN_IF_ERROR(overlays_[table].Grow(rows));
      views_[table] = ByAddress(grown.storage.format);
      return absl::OkStatus();
    }
    HOTROW_RETURN_IF_ERROR(GrowPages(grown.own_pages, rows * grown.storage.stride + kRowOverread));
    grown.storage.base = reinterpret_cast<uintptr_t>(grown.own_pages.get());
    views_[table] = grown.storage;
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(pause(grow));
  added_bytes_ += GrowthFor(table, rows).host;
  grown.rows = rows;
  return absl::OkStatus();
}

void CpuTables::Write(const RowUpdate& update) {
  const Table& table = tables_[update.table];
  cache::Overlay& overlay = overlays_[update.table];
  std::span<const std::byte> rest = update.data;
  for (const int64_t row : update.rows) {
    const std::span<const std::byte> data = TakeFront(rest, table.storage.format.stride());
    if (table.placement == Placement::kResident) {
      std::ranges::copy(data, RowAt(table.storage, row));
      continue;
    }
    const size_t overlay_before = overlay.bytes();
    overlay.Put(row, data.data());
    overlay_bytes_ += overlay.bytes() - overlay_before;
    views_[update.table] = ByAddress(table.storage.format);
    if (table.placement == Placement::kCached) cache_->Refresh(update.table, row, data);
  }
}

}  // namespace hotrow::cpu
