// Groups a batch's work items into runs of consecutive items that look up the same cached table. A
// batch's items are in table order, so the cache can probe all of a table's lookups together.
// Thread-safe.

#pragma once

#include <cstddef>
#include <span>

#include "cache/cache_storage.h"
#include "kernels/work_item.h"

namespace hotrow::cache {

struct Run {
  uint32_t table;
  size_t first_item;
  size_t end_item;

  // The run's offset in the concatenation of the `rows` of all the batch's items.
  size_t first_row;

  size_t rows;
};

// Calls `visit` with each run. Items of tables that are not cached are skipped.
void ForEachRun(const CacheStorage& storage, std::span<const WorkItem> items, const auto& visit) {
  for (size_t next = 0, row = 0; next < items.size();) {
    Run run{.table = items[next].table, .first_item = next, .first_row = row};
    for (; next < items.size() && items[next].table == run.table; ++next) {
      run.rows += items[next].rows.size();
    }
    run.end_item = next;
    row += run.rows;
    if (storage.Holds(run.table)) visit(run);
  }
}

}  // namespace hotrow::cache
