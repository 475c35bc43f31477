#include "cache/stats/report.h"

namespace hotrow::cache {

void Report::Add(const Report& other, std::span<const uint32_t> positions) {
  for (size_t i = 0; i < other.tables.size(); ++i) {
    if (!other.tables[i]) continue;
    std::optional<Table>& table = tables[positions[i]];
    const Table before = table.value_or(Table());
    table = {before.hits + other.tables[i]->hits, before.misses + other.tables[i]->misses};
  }
  fetched_rows += other.fetched_rows;
  evictions += other.evictions;
  capacity_rows += other.capacity_rows;

  const auto blend = [&](double& ratio, double theirs) {
    if (recent_lookups == 0) {
      ratio = theirs;
    } else if (other.recent_lookups > 0) {
      ratio += (theirs - ratio) * static_cast<double>(other.recent_lookups) /
               static_cast<double>(recent_lookups + other.recent_lookups);
    }
  };
  blend(hit_ratio, other.hit_ratio);
  for (size_t i = 0; i < kSizeFactors.size(); ++i) {
    blend(predicted_hit_ratios[i], other.predicted_hit_ratios[i]);
  }
  recent_lookups += other.recent_lookups;
}

}  // namespace hotrow::cache
