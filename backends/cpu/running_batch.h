// A batch on the CPU, from Run() to `done`. Several threads may Pool() at once; every other step is
// for one.

#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/buffer_pool.h"
#include "backends/cpu/cpu_tables.h"
#include "cache/cpu/batch_pin.h"

namespace hotrow::cpu {

class RunningBatch {
 public:
  RunningBatch(const Batch& batch, BufferPool::Buffer output, bool output_is_scarce,
               Backend::Done done);

  const CpuTables& tables() const { return static_cast<const CpuTables&>(*batch_.tables); }

  // Looks in the cache, if there is one, and says whether Fetch() would have to wait for a disk.
  bool Probe();

  // Probes, unless that is done, reads the misses, and finds the mapped rows that have changed.
  void Fetch();

  // What is to be pooled, after Fetch().
  std::span<const WorkItem> items() const { return items_; }

  // Any part of items().
  void Pool(std::span<const WorkItem> items);

  // Once all are pooled. Calls `done`.
  void Finish();

 private:
  bool TryPool(std::span<const WorkItem> items);
  void ResolveOverlays();
  void FailItemsOfChangedFiles();
  void Fail(size_t item, const absl::Status& cause);

  const Batch batch_;
  BufferPool::Buffer output_;
  Backend::Done done_;
  BatchResult result_;
  std::span<const WorkItem> items_ = batch_.items;
  std::optional<cache::BatchPin> pin_;
  std::vector<WorkItem> overlaid_items_;
  std::vector<std::vector<int64_t>> overlaid_addresses_;
  std::atomic<bool> faulted_ = false;  // Some part of a mapped file could not be read.
};

}  // namespace hotrow::cpu
