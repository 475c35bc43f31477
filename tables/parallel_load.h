// Processes tables in small ranges of rows on several threads, so that loading needs little memory
// beyond the tables themselves. LoadInParallel() is thread-safe, and its threads end before it
// returns.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tables/table_source.h"

namespace hotrow {

struct LoadOptions {
  size_t threads = 1;

  // Called with the size of each part that is finished. It is never called by two threads at once.
  std::function<void(uint64_t bytes)> on_progress;

  // Ends the load early, with CANCELLED.
  std::stop_token stop;
};

// Calls `load`, from several threads at once, for ranges that together cover every table. If some
// calls fail, returns the first error in table and row order. It also fails if a table's file has
// changed during the load.
absl::Status LoadInParallel(std::span<const TableSource> tables, const LoadOptions& options,
                            absl::FunctionRef<absl::Status(size_t table, RowRange range)> load);

}  // namespace hotrow
