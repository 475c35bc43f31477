// One batch's use of a FileCache. It translates the batch's row numbers into addresses, and keeps
// those rows from being evicted until it is destroyed. file_cache.h gives the invariants. Not
// thread-safe, but it may be passed from one thread to another.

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
  // Looks up the items' rows in the cache and pins the hits, without reading any file. The arrays
  // that `items` point to must outlive this object.
  BatchPin(FileCache& cache, std::span<const WorkItem> items);
  BatchPin(const BatchPin&) = delete;
  ~BatchPin();

  // Whether any row missed. If so, Fetch() must be called before items() are pooled.
  bool missed() const { return !misses_.empty(); }

  // Reads each distinct missed row once, or waits for another batch that is already reading it.
  // Returns an empty vector on success. If a row cannot be read, it is not cached, and the result
  // has one status for each item.
  std::vector<absl::Status> Fetch();

  // The batch's items. In those of cached tables, `rows` holds addresses instead of row numbers.
  std::span<const WorkItem> items() const { return items_; }

  // Whether Fetch() left any row to be read through its table's memory mapping.
  bool uses_mappings() const { return uses_mappings_; }

  // Returns the batch's statistics. Call it once, after any Fetch().
  std::vector<Counts> TakeCounts() { return std::move(counts_); }

 private:
  // A lookup that missed. `entry` points into `addresses_`, and holds the row number until Fetch().
  struct Miss {
    int64_t* entry;
    uint32_t item;
    uint32_t run;
  };

  // A row that one or more of the batch's lookups missed.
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

  // These have one entry for each run of items (runs.h).
  std::vector<TableCache> runs_;
  std::vector<Counts> counts_;

  // Memory for the missed rows that got no slot in the cache.
  std::vector<std::unique_ptr<std::byte[]>> spills_;
  std::span<std::byte> spill_free_;
  size_t spilled_ = 0;
  bool uses_mappings_ = false;
};

}  // namespace hotrow::cache
