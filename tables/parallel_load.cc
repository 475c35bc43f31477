#include "tables/parallel_load.h"

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/threads/mutex.h"
#include "base/units.h"

namespace hotrow {
namespace {

// The size of a range. It is small enough to stay in a core's cache between reading and converting.
constexpr uint64_t kRangeBytes = 256 * kKiB;

// A thread takes this many ranges in a row. Otherwise several threads would fault in each huge page
// of a table at once, and the kernel would clear a page for each of them.
constexpr uint64_t kRangesInRun = 64;

uint64_t RowsInRange(const TableSource& table) {
  return CeilDiv(kRangeBytes, std::max(table.stored_stride(), table.format().stride()));
}

struct TableRange {
  size_t table;
  RowRange range;
};

// Hands out runs of ranges in order, and collects the results. Thread-safe.
class RangeQueue {
 public:
  RangeQueue(std::span<const TableSource> tables, const LoadOptions& options)
      : tables_(tables), options_(options) {}

  std::optional<TableRange> Next() {
    const MutexLock lock(mutex_);
    if (status_.ok() && options_.stop.stop_requested()) status_ = Cancelled("it was stopped");
    if (!status_.ok() || table_ == tables_.size()) return std::nullopt;
    const TableSource& table = tables_[table_];
    const uint64_t count = std::min(kRangesInRun * RowsInRange(table), table.rows() - row_);
    const TableRange task{table_, {row_, count}};
    row_ += count;
    if (row_ == table.rows()) std::tie(table_, row_) = std::pair(table_ + 1, 0);
    return task;
  }

  void Report(const TableRange& task, absl::Status status) {
    const MutexLock lock(mutex_);
    if (status.ok()) {
      const uint64_t bytes = task.range.count * tables_[task.table].format().stride();
      if (options_.on_progress) options_.on_progress(bytes);
    } else if (const std::pair position(task.table, task.range.first); position < first_failure_) {
      first_failure_ = position;
      status_ = std::move(status);
    }
  }

  absl::Status status() {
    const MutexLock lock(mutex_);
    return status_;
  }

 private:
  const std::span<const TableSource> tables_;
  const LoadOptions& options_;
  Mutex mutex_;
  size_t table_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t row_ ABSL_GUARDED_BY(mutex_) = 0;
  std::pair<size_t, uint64_t> first_failure_ ABSL_GUARDED_BY(mutex_) = {SIZE_MAX, 0};
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status LoadInParallel(std::span<const TableSource> tables, const LoadOptions& options,
                            absl::FunctionRef<absl::Status(size_t table, RowRange range)> load) {
  RangeQueue queue(tables, options);
  const auto load_run = [&](const TableRange& run) {
    const uint64_t step = RowsInRange(tables[run.table]);
    const uint64_t end = run.range.first + run.range.count;
    for (uint64_t first = run.range.first; first < end; first += step)
      HOTROW_RETURN_IF_ERROR(load(run.table, {first, std::min(step, end - first)}));
    return absl::OkStatus();
  };
  const auto work = [&] {
    while (const auto run = queue.Next())
      queue.Report(*run, CatchExhaustion([&] { return load_run(*run); }));
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < options.threads; ++i) helpers.emplace_back(work);
    work();
  }
  HOTROW_RETURN_IF_ERROR(queue.status());
  for (const TableSource& table : tables) {
    HOTROW_RETURN_IF_ERROR(table.tensor().file->CheckUnchanged());
    for (const StoredTensor& tensor : table.found().scales_and_biases)
      HOTROW_RETURN_IF_ERROR(tensor.file->CheckUnchanged());
  }
  return absl::OkStatus();
}

}  // namespace hotrow
