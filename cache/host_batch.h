// The `Batch` parameter of Directory (directory.h) for a batch that runs on a CPU. Thread-safe.

#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <atomic>
#include <bit>
#include <cstdint>

#include "cache/directory.h"

namespace hotrow::cache {

inline std::atomic_ref<uint64_t> Atomic(const uint64_t* word) {
  return std::atomic_ref(*const_cast<uint64_t*>(word));
}

struct HostBatch {
  static constexpr uint64_t kClaimFlags = Way::kLoading;

  static uint64_t Peek(const uint64_t* word) {
    return Atomic(word).load(std::memory_order_relaxed);
  }
  static uint64_t Load(const uint64_t* word) {
    return Atomic(word).load(std::memory_order_acquire);
  }
  static bool CompareExchange(uint64_t* word, uint64_t& seen, uint64_t desired) {
    return Atomic(word).compare_exchange_strong(seen, desired, std::memory_order_acq_rel);
  }

  // Compares all 16 tags at once. Vector loads are not atomic, but the result is only a hint, and
  // the caller loads that way again atomically.
  static uint32_t Find(const uint64_t* set, uint32_t tag) {
#if defined(__SSE2__) && !defined(__SANITIZE_THREAD__)
    const auto four = [&](int first) {
      const auto* pairs = reinterpret_cast<const __m128*>(set + first);
      const __m128 tags = _mm_shuffle_ps(pairs[0], pairs[1], _MM_SHUFFLE(2, 0, 2, 0));
      return _mm_cmpeq_epi32(_mm_castps_si128(tags), _mm_set1_epi32(static_cast<int>(tag)));
    };
    const uint32_t matches = _mm_movemask_epi8(
        _mm_packs_epi16(_mm_packs_epi32(four(0), four(4)), _mm_packs_epi32(four(8), four(12))));
    return std::countr_zero(matches | 1U << (kWays - 1));
#else
    return FindTag<HostBatch>(set, tag);
#endif
  }

  uint64_t CurrentEpoch() const { return cache_epoch->load(std::memory_order_relaxed); }

  const std::atomic<uint64_t>* cache_epoch;
  uint64_t epoch;
};

}  // namespace hotrow::cache
