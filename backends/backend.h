// The interface to a device (the CPU or one GPU) that holds embedding tables and runs batches of
// lookups on them. A backend knows tables by position, and knows nothing of requests or feature
// names. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "backends/accelerator.h"
#include "backends/resolved_items.h"
#include "base/threads/pause.h"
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
  // Removes the first `count` rows from this update, and returns them. It must not be empty.
  RowUpdate TakeFront(size_t count) {
    const size_t stride = data.size() / rows.size();
    return {table, hotrow::TakeFront(rows, count), hotrow::TakeFront(data, count * stride),
            is_unreachable};
  }

  uint32_t table = 0;
  std::span<const int64_t> rows;
  std::span<const std::byte> data;  // The rows in the table's format, one stride apart.
  bool is_unreachable = false;  // Whether no key leads to these rows yet, so no batch reads them.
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

  // How many bytes of updates are worth collecting for one call of Update().
  virtual size_t bytes_per_update() const { return 0; }

  // Overwrites the rows, and any cached copies of them, in pauses of about a millisecond. No row
  // may come twice, and only one thread at a time may call this.
  virtual absl::Status Update(std::span<const RowUpdate> updates, Pause pause) = 0;

  // Gives a keyed table at least `rows` rows, on the thread that updates it. A new row must be
  // written before it is looked up. GrowthFor() is the memory that this would take.
  virtual absl::Status Grow(uint32_t table, uint64_t rows, Pause pause) = 0;
  virtual MemoryUse GrowthFor(uint32_t table, uint64_t rows) const = 0;
};

// The input of Backend::Run(). Everything that it points to must stay valid until `done` is called.
struct Batch {
  const TableSet* tables = nullptr;    // From the same backend's Load().
  std::span<const WorkItem> items;     // Their outputs must not overlap.
  std::span<const ColumnCopy> copies;  // These run last. Each reads the output of one item.

  // Set if the caller has no other batch to start, so that a short batch may run on its thread.
  bool may_run_inline = false;

  // Empty unless the items of keyed tables still have keys. See Backend::resolves_keys().
  KeysOfSlices keys;
};

struct BatchResult {
  // Empty if every item succeeded. Otherwise it has one status for each item.
  std::vector<absl::Status> statuses;

  // The cache's statistics. A table may have several entries, which are to be added up.
  std::vector<cache::Counts> cache_counts;

  // The time spent reading cache misses from files.
  Duration fetch_time{};

  std::vector<UnknownKeys> unknown_keys;
};

// The sizes of batch that suit a device.
struct BatchLimits {
  size_t default_ids = 65'536;    // Unless batching.max_ids is set.
  size_t most_values = SIZE_MAX;  // The ids times the columns of their rows, whatever is set.
};

class Backend {
 public:
  using Done = absl::AnyInvocable<void(BatchResult)>;
  using FaultHandler = std::function<void(const absl::Status&)>;

  // No batch may be running when the backend is destroyed.
  virtual ~Backend() = default;

  // Names the device for people, such as "cpu (AVX2)".
  virtual std::string Describe() const = 0;

  // How many batches may run at once. One more is allowed for background work, such as warming up a
  // cache, but Run() may then block.
  virtual size_t concurrency() const = 0;

  virtual BatchLimits batch_limits() const { return {}; }

  // The handler is called once, on any thread, if the device fails permanently, and before any work
  // fails because of that. It replaces the last one, which is not running when this returns.
  virtual void SetFaultHandler(FaultHandler /*handler*/) {}  // NOLINT(performance-*)

  // Whether tables that are not resident are read from their files while serving. If so, the files
  // must hold the rows in the format in which they are served.
  virtual bool serves_from_files() const { return false; }

  // Whether a batch may have the keys of resident tables, and not their rows. The threads that pool
  // it then share that work too.
  virtual bool resolves_keys() const { return false; }

  // Null for a CPU.
  virtual Accelerator* accelerator() { return nullptr; }

  // Capacity() is the memory that is available for tables, and Estimate() is how much of it Load()
  // would use. Spare() is what tables could grow by now.
  virtual MemoryUse Capacity() const = 0;
  virtual MemoryUse Spare() const = 0;
  virtual MemoryUse Estimate(std::span<const TableSource> tables,
                             const cache::Options& cache) const = 0;

  // Loads one model's tables. Work items refer to them by their position in `tables`. The caller
  // may have a low priority, which new threads inherit, so Load() must not start any thread that
  // will serve requests.
  virtual absl::StatusOr<std::unique_ptr<TableSet>> Load(std::span<const TableSource> tables,
                                                         const cache::Options& cache,
                                                         const LoadOptions& options) = 0;

  // Starts a batch. Calls `done` exactly once, on any thread, and possibly before returning. `done`
  // may call Run(). Nothing is written to the batch's outputs after `done` has been called, except
  // that a GPU which has failed may still write to its own buffers (accelerator.h).
  virtual void Run(const Batch& batch, Done done) = 0;
};

// All the devices that a process uses.
using Backends = std::vector<Backend*>;

std::string Describe(const Backends& backends);

// Runs a batch, and blocks until it has finished.
BatchResult RunAndWait(Backend& backend, const Batch& batch);

}  // namespace hotrow
