#include "cache/stats/monitor.h"

#include <cmath>

namespace hotrow::cache {

Monitor::Monitor(const Layout& layout, Policy policy)
    : predictor_(layout, policy), totals_{.capacity_rows = layout.slots()} {
  for (const auto& table : layout.tables) {
    totals_.tables.push_back(table ? std::optional(Report::Table()) : std::nullopt);
  }
}

void Monitor::Record(std::span<const WorkItem> batch, std::span<const Counts> counts,
                     TimePoint now) {
  if (counts.empty()) return;
  uint64_t hits = 0;
  uint64_t misses = 0;
  {
    const MutexLock lock(mutex_);
    for (const Counts& each : counts) {
      hits += each.hits;
      misses += each.misses;
      totals_.tables[each.table]->hits += each.hits;
      totals_.tables[each.table]->misses += each.misses;
      totals_.fetched_rows += each.fetched_rows;
      totals_.evictions += each.evictions;
    }
    recent_.Add(now, {hits, hits + misses});
  }
  predictor_.Observe(batch, hits + misses, now);
}

Report Monitor::Read(TimePoint now) {
  const Predictions predicted = predictor_.HitRatios(now);
  const MutexLock lock(mutex_);
  Report report = totals_;
  const auto [hits, lookups] = recent_.At(now);
  report.recent_lookups = lookups;
  report.hit_ratio = lookups == 0 ? NAN : static_cast<double>(hits) / static_cast<double>(lookups);
  report.predicted_hit_ratios = predicted;
  return report;
}

}  // namespace hotrow::cache
