// The interface to a device (the CPU or one GPU) that holds embedding tables and runs batches of
// lookups on them. A backend knows tables by position, and knows nothing of requests or feature
// names. Thread-safe, except where a method says that no batch may be running.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "backends/accelerator.h"
#include "cache/counts.h"
#include "cache/hot_rows.h"
#include "cache/options.h"
#include "kernels/work_item.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"

namespace hotrow {

// Bytes of host memory and of GPU memory.
struct MemoryUse {
  size_t host = 0;
  size_t device = 0;

  MemoryUse& operator+=(const MemoryUse& other) {
    host += other.host;
    device += other.device;
    return *this;
  }
};

// New values for some distinct rows of one table.
struct RowUpdate {
  uint32_t table = 0;
  std::span<const int64_t> rows;
  std::span<const std::byte> data;  // The rows in the table's format, one stride apart.
};

// One model's tables and cache, as loaded on one backend. It must not outlive the backend.
class TableSet {
 public:
  virtual ~TableSet() = default;

  virtual MemoryUse memory() const = 0;

  // Lists the rows that the cache holds. Batches may be running.
  virtual absl::StatusOr<cache::HotRows> ListHotRows() const = 0;

  // Updated rows of tables that are served from their files are kept in RAM, in overlays. These are
  // the overlays' size, and what an update would add to it.
  virtual size_t overlay_bytes() const { return 0; }
  virtual size_t OverlayGrowth(const RowUpdate& /*update*/) const { return 0; }

  // Overwrites the rows, and any cached copies of them. No batch may be running on these tables.
  virtual absl::Status Update(const RowUpdate& update) = 0;
};

// The input of Backend::Run(). Everything that it points to must stay valid until `done` is called.
struct Batch {
  const TableSet* tables = nullptr;    // From the same backend's Load().
  std::span<const WorkItem> items;     // Their outputs must not overlap.
  std::span<const ColumnCopy> copies;  // These run last. Each reads the output of one item.

  // Set if the caller has no other batch to start, so that a short batch may run on its thread.
  bool may_run_inline = false;
};

struct BatchResult {
  // Empty if every item succeeded. Otherwise it has one status for each item.
  std::vector<absl::Status> statuses;

  // An error if the device has failed permanently. Every item then fails too.
  absl::Status device_fault;

  // The cache's statistics. A table may have several entries, which are to be added up.
  std::vector<cache::Counts> cache_counts;

  // The time spent reading cache misses from files.
  Duration fetch_time{};
};

class Backend {
 public:
  using Done = absl::AnyInvocable<void(BatchResult)>;

  // No batch may be running when the backend is destroyed.
  virtual ~Backend() = default;

  // Names the device for people, such as "cpu (AVX2)".
  virtual std::string Describe() const = 0;

  // How many batches may run at once. One more is allowed for background work, such as warming up a
  // cache, but Run() may then block.
  virtual size_t concurrency() const = 0;

  // Whether tables that are not resident are read from their files while serving. If so, the files
  // must hold the rows in the format in which they are served.
  virtual bool serves_from_files() const { return false; }

  // Null for a CPU.
  virtual Accelerator* accelerator() { return nullptr; }

  // Capacity() is the memory that is available for tables, and Estimate() is how much of it Load()
  // would use.
  virtual MemoryUse Capacity() const = 0;
  virtual MemoryUse Estimate(std::span<const TableSource> tables,
                             const cache::Options& cache) const = 0;

  // Loads one model's tables. Work items refer to them by their position in `tables`. The caller
  // may have a low priority, which new threads inherit, so Load() must not start any thread that
  // will serve requests.
  virtual absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                         const cache::Options& cache,
                                                         const LoadOptions& options) = 0;

  // Starts a batch. Calls `done` exactly once, on any thread, and possibly before returning. `done`
  // may call Run(). Nothing is written to the batch's outputs after `done` has been called.
  virtual void Run(const Batch& batch, Done done) = 0;
};

// All the devices that a process uses.
using Backends = std::vector<Backend*>;

std::string Describe(const Backends& backends);

// Runs a batch, and blocks until it has finished.
BatchResult RunAndWait(Backend& backend, const Batch& batch);

}  // namespace hotrow
