// Sums several counters over a sliding window of one minute, in buckets of one second. Not
// thread-safe.

#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>

#include "base/clock.h"

namespace hotrow::cache {

template <size_t kSize>
class RecentSums {
 public:
  using Sums = std::array<uint64_t, kSize>;

  void Add(TimePoint now, const Sums& counts) {
    if (seconds_.empty() || now - seconds_.back().start >= std::chrono::seconds(1)) {
      while (!seconds_.empty() && !seconds_.front().IsRecentAt(now)) seconds_.pop_front();
      seconds_.push_back({now});
    }
    AddTo(seconds_.back().sums, counts);
  }

  Sums At(TimePoint now) const {
    Sums total{};
    for (const Second& second : seconds_) {
      if (second.IsRecentAt(now)) AddTo(total, second.sums);
    }
    return total;
  }

 private:
  struct Second {
    bool IsRecentAt(TimePoint now) const { return now - start < std::chrono::minutes(1); }

    TimePoint start;
    Sums sums{};
  };

  static void AddTo(Sums& sums, const Sums& counts) {
    for (size_t i = 0; i < kSize; ++i) sums[i] += counts[i];
  }

  std::deque<Second> seconds_;
};

}  // namespace hotrow::cache
