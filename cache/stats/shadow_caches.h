// Small models of a cache at several sizes, which hold no rows.
//
// They see one key in 2^k, and have 1/2^k of the slots, under the real geometry and policy. What
// they give is a count of *misses*, scaled back up. Hits would do badly, as a few hot keys make
// most of them and are either in the sample or not; misses are spread over many keys.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "cache/cache_storage.h"
#include "cache/stats/report.h"
#include "kernels/work_item.h"

namespace hotrow::cache {

// The sampled keys of some batches.
struct Sample {
  // From one work item.
  struct Run {
    uint32_t size_class;
    uint32_t lookups;  // Sampled or not.
    size_t end;        // In `keys`.
  };

  void Append(const Sample& other);

  std::vector<uint64_t> keys;
  std::vector<Run> runs;
  std::vector<size_t> batch_ends;  // In `runs`.
};

class ShadowCaches {
 public:
  using Misses = std::array<uint64_t, kSizeFactors.size()>;

  ShadowCaches(Layout layout, Policy policy);

  // Thread-safe.
  Sample SampleOf(std::span<const WorkItem> batch) const;

  // Runs the batches, and estimates their misses at each size. For one thread at a time.
  Misses Replay(const Sample& sample);

 private:
  // Its table i stands for bank i.
  struct ShadowCache {
    explicit ShadowCache(const Layout& layout);

    struct alignas(kCacheLine) Line {
      uint64_t words[kCacheLine / sizeof(uint64_t)];
    };

    std::vector<Line> memory;
    CacheStorage storage;
    std::vector<uint64_t> carried_lookups;  // Per bank: those too few to count as one here, so far.
  };

  uint64_t ReplayBatch(ShadowCache& shadow, const Sample& sample, size_t first_run, size_t end_run);

  const Layout layout_;
  std::vector<uint32_t> shifts_;  // k, per bank.
  std::deque<ShadowCache> shadow_caches_;
};

}  // namespace hotrow::cache
