// The state of one batch on the CPU backend, from Backend::Run() until `done` is called. The steps
// are Probe(), Fetch(), Pool() and Finish(), in that order. Several threads may call Pool() at
// once, and each other step is for one thread at a time.

#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/cpu_tables.h"
#include "base/threads/mutex.h"
#include "cache/cpu/batch_pin.h"

namespace hotrow::cpu {

class RunningBatch {
 public:
  RunningBatch(const Batch& batch, Backend::Done done) : batch_(batch), done_(std::move(done)) {}

  const CpuTables& tables() const { return static_cast<const CpuTables&>(*batch_.tables); }

  // Looks up the rows in the cache, if there is one, and returns whether any row missed.
  bool Probe();

  // Calls Probe() if that has not been done, reads the rows that missed, and finds the updated rows
  // of mapped tables. It may be skipped if Probe() returned false and no item uses a mapped table.
  void Fetch();

  // The items to pool. Valid after Fetch().
  std::span<const WorkItem> items() const { return items_; }

  // Pools all or part of items().
  void Pool(std::span<const WorkItem> items);

  // Applies the batch's column copies and calls `done`. Every item must have been pooled.
  void Finish();

 private:
  bool TryPool(std::span<const WorkItem> items);
  std::vector<UnknownKeys> TakeUnknownKeys();
  void ResolveOverlays();
  void PoolDoubtfulItemsAgain();
  absl::Status PoolVerified(WorkItem item);
  void Fail(size_t item, const absl::Status& cause);

  const Batch batch_;
  const TimePoint began_ = SystemClock().Now();
  Backend::Done done_;
  BatchResult result_;
  std::span<const WorkItem> items_ = batch_.items;
  std::optional<cache::BatchPin> pin_;
  std::vector<WorkItem> overlaid_items_;
  std::vector<std::vector<int64_t>> overlaid_addresses_;
  std::atomic<bool> faulted_ = false;  // Set if part of a mapped file could not be read.

  Mutex mutex_;
  std::vector<UnknownKeys> unknown_keys_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::cpu
