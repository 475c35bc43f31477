// The figures of one model's cache at some moment.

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
  // Takes in the figures of another cache, whose `i`th table is this one's `positions[i]`.
  void Add(const Report& other, std::span<const uint32_t> positions);

  struct Table {
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  std::vector<std::optional<Table>> tables;  // Per table of the model; unset unless it is cached.
  uint64_t fetched_rows = 0;
  uint64_t evictions = 0;
  uint64_t capacity_rows = 0;

  // Over the last minute. The ratios are NaN if nothing was looked up.
  uint64_t recent_lookups = 0;
  double hit_ratio = 0;
  Predictions predicted_hit_ratios{};
};

}  // namespace hotrow::cache
