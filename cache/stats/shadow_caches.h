// Scaled-down simulations of a cache at each of kSizeFactors, which keep metadata but no rows.
// SampleOf() is thread-safe, and Replay() is for one thread at a time.
//
// A shadow cache sees one key in 2^k and has 1/2^k of the slots, with the real geometry and policy.
// It counts misses, and multiplies them by 2^k. Counting hits would be inaccurate, because a few
// hot keys account for most hits and may or may not be in the sample. Misses are spread over many
// keys.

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
  // The sampled keys of one work item.
  struct Run {
    uint32_t size_class;
    uint32_t lookups;  // All of the item's lookups, whether sampled or not.
    size_t end;        // The index in `keys` at which this run ends.
  };

  void Append(const Sample& other);

  std::vector<uint64_t> keys;
  std::vector<Run> runs;
  std::vector<size_t> batch_ends;  // The index in `runs` at which each batch ends.
};

class ShadowCaches {
 public:
  using Misses = std::array<uint64_t, kSizeFactors.size()>;

  ShadowCaches(Layout layout, Policy policy);

  // Picks out the sampled keys of one batch.
  Sample SampleOf(std::span<const WorkItem> batch) const;

  // Runs the sampled batches, and estimates the misses that a full cache of each size would have
  // had.
  Misses Replay(const Sample& sample);

 private:
  // The simulation of one cache size. Its table i stands for all the tables of size class i.
  struct ShadowCache {
    explicit ShadowCache(const Layout& layout);

    struct alignas(kCacheLine) Line {
      uint64_t words[kCacheLine / sizeof(uint64_t)];
    };

    std::vector<Line> memory;
    CacheStorage storage;

    // For each size class, the remainder from dividing its lookups so far by 2^k.
    std::vector<uint64_t> carried_lookups;
  };

  uint64_t ReplayBatch(ShadowCache& shadow, const Sample& sample, size_t first_run, size_t end_run);

  const Layout layout_;
  std::vector<uint32_t> shifts_;  // The value of k for each size class.
  std::deque<ShadowCache> shadow_caches_;
};

}  // namespace hotrow::cache
