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

struct TableRange {
  size_t table;
  RowRange range;
};

// Hands out ranges in order, and collects their results. Thread-safe.
class RangeQueue {
 public:
  RangeQueue(std::span<const TableSource> tables, const LoadOptions& options)
      : tables_(tables), options_(options) {}

  std::optional<TableRange> Next() {
    const MutexLock lock(mutex_);
    if (status_.ok() && options_.stop.stop_requested()) status_ = Cancelled("it was stopped");
    if (!status_.ok() || table_ == tables_.size()) return std::nullopt;
    const TableSource& table = tables_[table_];
    const uint64_t row_bytes = std::max(table.stored_stride(), table.format().stride());
    const uint64_t count = std::min(CeilDiv(kRangeBytes, row_bytes), table.rows() - row_);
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
  const auto work = [&] {
    while (const auto task = queue.Next()) {
      queue.Report(*task, CatchExhaustion([&] { return load(task->table, task->range); }));
    }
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
