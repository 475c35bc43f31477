// Predicts the hit ratio that a cache would have had over the last minute at other sizes, by
// replaying a sample of its lookups on shadow caches. Thread-safe.
//
// The thread that finishes a batch only picks out the sampled keys. They are replayed on a
// background thread, and only a fixed number are accepted each second, which bounds the cost at any
// load and any cache size. The first call that needs the background thread starts it, so the
// methods must be called from threads of normal priority. The constructor may run on any thread.

#pragma once

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "base/threads/thread_pool.h"
#include "cache/stats/recent_sums.h"
#include "cache/stats/shadow_caches.h"

namespace hotrow::cache {

class HitRatioPredictor {
 public:
  HitRatioPredictor(Layout layout, Policy policy);

  // Samples a finished batch. `lookups` is its number of lookups in cached tables, excluding
  // padding.
  void Observe(std::span<const WorkItem> batch, uint64_t lookups, TimePoint now);

  // Warms up the shadow caches with a batch, without counting its hits or misses.
  void RecordWarmUp(std::span<const WorkItem> batch);

  // Waits until every observed batch has been replayed, and returns the hit ratio at each of
  // kSizeFactors. The ratios are NaN if no lookup was observed in the last minute.
  Predictions HitRatios(TimePoint now);

 private:
  // Samples that have not yet been posted to the background thread.
  struct PendingSamples {
    Sample sample;
    uint64_t lookups = 0;
    TimePoint since;
  };

  // Whether more samples may be accepted in the current second.
  bool HasBudget(TimePoint now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReplayPending() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Only the thread of `replayer_` changes `shadow_caches_` or uses `recent_`.
  ShadowCaches shadow_caches_;
  RecentSums<1 + kSizeFactors.size()> recent_;  // The misses at each size, then the lookups.

  Mutex mutex_;
  PendingSamples pending_ ABSL_GUARDED_BY(mutex_);
  TimePoint second_began_ ABSL_GUARDED_BY(mutex_);
  size_t spent_this_second_ ABSL_GUARDED_BY(mutex_) = 0;

  // The cost of the samples that have been posted but not yet replayed.
  size_t unreplayed_ ABSL_GUARDED_BY(mutex_) = 0;

  ThreadPool replayer_{1, ThreadPool::Start::kOnFirstTask};
};

}  // namespace hotrow::cache
