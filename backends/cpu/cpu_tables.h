// One model's tables on the CPU backend. Resident tables are in RAM. The others stay in their
// files, and are read through a memory mapping or through the cache. Thread-safe.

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
    std::shared_ptr<const Mapping> mapping;  // Null if the table is resident.
    TableView storage;                       // All of the table's rows, in RAM or in the mapping.
    uint64_t file_offset = 0;                // Of the table's first row.
    uint64_t rows = 0;
    Pages own_pages;  // Those of a resident table that is keyed, and so may grow.
  };

  // Mapped files are not counted, since the kernel can drop their pages at any time.
  static MemoryUse Estimate(std::span<const TableSource> tables, const cache::Options& cache);

  static absl::StatusOr<std::unique_ptr<CpuTables>> Load(std::span<const TableSource> tables,
                                                         const cache::Options& cache,
                                                         const cache::FileCacheResources& resources,
                                                         const LoadOptions& options);

  MemoryUse memory() const override {
    return {.host = memory_.host + overlay_bytes_ + added_bytes_};
  }
  absl::StatusOr<cache::HotRows> ListHotRows() const override;
  size_t overlay_bytes() const override { return overlay_bytes_; }
  size_t OverlayGrowth(const RowUpdate& update) const override;
  absl::Status Update(std::span<const RowUpdate> updates, Pause pause) override;
  absl::Status Grow(uint32_t table, uint64_t rows, Pause pause) override;
  MemoryUse GrowthFor(uint32_t table, uint64_t rows) const override;

  // The views to pass to the pooling kernel. A cached table, or a mapped one with updated or added
  // rows, has a ByAddress() view, so its row numbers must first be translated into addresses.
  std::span<const TableView> views() const { return views_; }

  const Table& table(uint32_t table) const { return tables_[table]; }
  const cache::Overlay& overlay(uint32_t table) const { return overlays_[table]; }
  cache::FileCache* cache() const { return cache_.get(); }  // Null if no table is cached.

 private:
  void Write(const RowUpdate& update);

  MemoryUse memory_;
  std::atomic<size_t> overlay_bytes_ = 0;
  std::atomic<size_t> added_bytes_ = 0;
  Pages resident_;

  // These have one entry for each table.
  std::vector<TableView> views_;
  std::vector<Table> tables_;
  std::vector<cache::Overlay> overlays_;

  std::unique_ptr<cache::FileCache> cache_;  // It points to `overlays_`, so it is destroyed first.
};

}  // namespace hotrow::cpu
