// One batch's use of a FileCache: it turns row numbers into addresses, which stay good until it is
// destroyed. For one thread at a time.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cache/counts.h"
#include "cache/cpu/file_cache.h"
#include "cache/host_batch.h"
#include "cache/runs.h"
#include "kernels/work_item.h"

namespace hotrow::cache {

class BatchPin {
 public:
  // Probes, which never blocks. What `items` point to must outlive the visit.
  BatchPin(FileCache& cache, std::span<const WorkItem> items);
  BatchPin(const BatchPin&) = delete;
  ~BatchPin();

  // If so, Fetch() must be called.
  bool missed() const { return !misses_.empty(); }

  // Reads each distinct miss once, all together, or waits for the batch that is reading it. If a
  // row cannot be read it is not cached, and there is a status per item; otherwise there are none.
  std::vector<absl::Status> Fetch();

  // The batch's items. Those of cached tables have addresses for rows.
  std::span<const WorkItem> items() const { return items_; }

  std::vector<Counts> TakeCounts() { return std::move(counts_); }

 private:
  // An entry of `addresses_` that is not yet an address.
  struct Miss {
    int64_t* entry;
    uint32_t item;
    uint32_t run;
  };

  // A distinct miss.
  struct UniqueMiss {
    uint32_t run;
    uint64_t row;

    Claim claim{};
    uintptr_t address = 0;
    absl::Status status;
  };

  void Probe(const Run& run, std::span<int64_t> entries);
  void Read(std::span<UniqueMiss* const> rows);
  std::byte* Spill(size_t bytes);
  void Publish(std::span<UniqueMiss* const> rows);
  bool AwaitLoaded(const UniqueMiss& miss);

  uint64_t* WayOf(const UniqueMiss& miss) const { return runs_[miss.run].ways + miss.claim.slot; }

  FileCache& cache_;
  const FileCache::Registration registration_;
  const HostBatch batch_;
  std::vector<WorkItem> items_;
  std::unique_ptr<int64_t[]> addresses_;
  std::vector<Miss> misses_;

  // For each run of items in one cached table.
  std::vector<TableCache> runs_;
  std::vector<Counts> counts_;

  std::vector<std::unique_ptr<std::byte[]>> spills_;
  std::span<std::byte> spill_free_;
  size_t spilled_ = 0;
};

}  // namespace hotrow::cache
