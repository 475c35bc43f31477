// Predicts the hit ratio that a cache would have had over the last minute at other sizes, by
// replaying a sample of its traffic on miniatures. Thread-safe.
//
// A batch only picks out its sampled keys. They are replayed on the forecast's own thread, and only
// so many each second, which bounds the cost whatever the load and however small the cache.

#pragma once

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "cache/lazy_thread_pool.h"
#include "cache/stats/recent_sums.h"
#include "cache/stats/shadow_caches.h"

namespace hotrow::cache {

class Forecast {
 public:
  Forecast(Layout layout, Policy policy);

  // `lookups` counts the batch's rows in cached tables, less padding.
  void Observe(std::span<const WorkItem> batch, uint64_t lookups, TimePoint now);

  // Fills the miniatures as a batch would, and counts nothing.
  void Prime(std::span<const WorkItem> batch);

  // Covers all that has been observed. NaN if that is nothing.
  Predictions HitRatios(TimePoint now);

 private:
  struct PendingSamples {
    Sample sample;
    uint64_t lookups = 0;
    TimePoint since;
  };

  bool HasBudget(TimePoint now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReplayPending() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  ShadowCaches shadow_caches_;
  RecentSums<1 + kSizeFactors.size()> recent_;  // Misses at each size, then lookups.

  Mutex mutex_;
  PendingSamples pending_ ABSL_GUARDED_BY(mutex_);
  TimePoint second_began_ ABSL_GUARDED_BY(mutex_);
  size_t spent_this_second_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t unreplayed_ ABSL_GUARDED_BY(mutex_) =
      0;  // The cost of all that has been posted and is not done.

  LazyThreadPool replayer_{1};  // It alone changes `miniatures_`, and uses `recent_`.
};

}  // namespace hotrow::cache
