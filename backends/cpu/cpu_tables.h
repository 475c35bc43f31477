// A model's tables where a CPU can read them: resident ones in RAM, and the others in their files,
// mapped or behind a cache.

#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "base/system/mapping.h"
#include "cache/cpu/file_cache.h"

namespace hotrow::cpu {

class CpuTables final : public TableSet {
 public:
  struct Table {
    std::string name;
    Placement placement;
    std::optional<Mapping> mapping;  // Unless it is resident.
    TableView storage;               // Of all of its rows, in RAM or in the mapping.
  };

  // A mapping is the page cache's to keep or drop, so it does not count.
  static MemoryUse Estimate(std::span<const TableSource> tables, const cache::Options& cache);

  static absl::StatusOr<std::unique_ptr<CpuTables>> Load(std::span<const TableSource> tables,
                                                         const cache::Options& cache,
                                                         const cache::FileCacheResources& resources,
                                                         const LoadOptions& options);

  MemoryUse memory() const override { return {.host = memory_.host + overlay_bytes_}; }
  absl::StatusOr<cache::HotRows> ListHotRows() const override;
  size_t OverlayBytesAfter(std::span<const RowUpdate> updates) const override;
  absl::Status Update(const RowUpdate& update) override;

  // Rows are found by address in a cached table, and in a mapped one that has an overlay.
  std::span<const TableView> views() const { return views_; }

  const Table& table(uint32_t table) const { return tables_[table]; }
  const cache::Overlay& overlay(uint32_t table) const { return overlays_[table]; }
  cache::FileCache* cache() const { return cache_.get(); }  // Null if no table is cached.

 private:
  MemoryUse memory_;
  std::atomic<size_t> overlay_bytes_ = 0;
  Pages resident_;

  // Per table.
  std::vector<TableView> views_;
  std::vector<Table> tables_;
  std::vector<cache::Overlay> overlays_;

  std::unique_ptr<cache::FileCache> cache_;  // Last, since it points to those.
};

}  // namespace hotrow::cpu
