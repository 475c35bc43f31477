// The figures of one model's cache, on any device, from the counts that come back with each batch.
// Thread-safe.

#pragma once

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "cache/counts.h"
#include "cache/stats/forecast.h"
#include "cache/stats/recent_sums.h"
#include "cache/stats/report.h"

namespace hotrow::cache {

class Monitor {
 public:
  Monitor(const Layout& layout, Policy policy);

  void Record(std::span<const WorkItem> batch, std::span<const Counts> counts, TimePoint now);

  // For a batch that only warms the cache.
  void Prime(std::span<const WorkItem> batch) { forecast_.Prime(batch); }

  bool Holds(size_t table) {
    const MutexLock lock(mutex_);
    return totals_.tables[table].has_value();
  }

  Report Read(TimePoint now);

 private:
  Forecast forecast_;

  Mutex mutex_;
  Report totals_ ABSL_GUARDED_BY(mutex_);
  RecentSums<2> recent_ ABSL_GUARDED_BY(mutex_);  // Hits and lookups.
};

}  // namespace hotrow::cache
