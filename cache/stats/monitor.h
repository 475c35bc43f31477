// Collects the statistics of one model's cache on one device, from the counts that the backend
// returns with each batch. Thread-safe.

#pragma once

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "cache/counts.h"
#include "cache/stats/hit_ratio_predictor.h"
#include "cache/stats/recent_sums.h"
#include "cache/stats/report.h"

namespace hotrow::cache {

class Monitor {
 public:
  Monitor(const Layout& layout, Policy policy);

  // Adds the counts of a finished batch.
  void Record(std::span<const WorkItem> batch, std::span<const Counts> counts, TimePoint now);

  // Takes the place of Record() for a warm-up batch, which is left out of the statistics.
  void RecordWarmUp(std::span<const WorkItem> batch) { predictor_.RecordWarmUp(batch); }

  // Whether the table at this position is cached.
  bool Holds(size_t table) {
    const MutexLock lock(mutex_);
    return totals_.tables[table].has_value();
  }

  // Returns the current statistics. It waits for the hit ratio predictions to be brought up to
  // date.
  Report Read(TimePoint now);

 private:
  HitRatioPredictor predictor_;

  Mutex mutex_;
  Report totals_ ABSL_GUARDED_BY(mutex_);
  RecentSums<2> recent_ ABSL_GUARDED_BY(mutex_);  // The hits, then the lookups.
};

}  // namespace hotrow::cache
