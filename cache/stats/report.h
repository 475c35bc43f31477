// A snapshot of the statistics of one model's cache. A plain value.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace hotrow::cache {

// The sizes that hit ratios are predicted for, as multiples of the cache's own.
inline constexpr std::array kSizeFactors = {0.5, 1.0, 2.0, 4.0};
using Predictions = std::array<double, kSizeFactors.size()>;

struct Report {
  // Merges in the report of another cache, whose table i is table `positions[i]` of this report.
  // The hit ratios are averaged, weighted by recent lookups.
  void Add(const Report& other, std::span<const uint32_t> positions);

  struct Table {
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  // One entry for each table of the model, which is unset unless the table is cached.
  std::vector<std::optional<Table>> tables;

  uint64_t fetched_rows = 0;
  uint64_t evictions = 0;
  uint64_t capacity_rows = 0;

  // These cover the last minute. The ratios are NaN if nothing was looked up in that time.
  uint64_t recent_lookups = 0;
  double hit_ratio = 0;
  Predictions predicted_hit_ratios{};
};

}  // namespace hotrow::cache
