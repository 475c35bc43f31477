// How often each key has been asked for lately, roughly, for the `tinylfu` policy.
//
// This is a count-min sketch with a 64-bit word for each slot of the cache. A key has a few of the
// 4-bit counters in one of its set's words, and its frequency is the least of them. So counting a
// key is one compare-and-swap, and a set's frequencies are side by side in memory.
//
// Every count halves with each *era*. Nothing sweeps the sketch for that: a word holds the era in
// which it was last written, and is brought up to date by whoever reads it.

#pragma once

#include <algorithm>
#include <cstdint>

#include "cache/geometry.h"

namespace hotrow::cache {

// An era lasts for this many lookups per slot.
inline constexpr uint64_t kWindowLookupsPerSlot = 16;

inline constexpr uint32_t kMaxFrequency = 15;

// The counters of one key.
class KeyCounters {
 public:
  constexpr KeyCounters(uint32_t tag, uint8_t window) : hash_(MixBits(tag)), window_(window) {}

  // Which of the set's words holds them.
  constexpr uint32_t word() const { return static_cast<uint32_t>(hash_ >> 60) % kWays; }

  constexpr uint32_t Frequency(uint64_t word) const { return Least(Decayed(word)); }

  // Raises only the counters that are least, as the others already count too much.
  constexpr uint64_t Incremented(uint64_t word) const {
    word = Decayed(word);
    const uint32_t least = Least(word);
    uint64_t ones = 0;
    for (uint32_t i = 0; i < kCountersPerKey; ++i) {
      ones |= uint64_t{Counter(word, i) == least} << Position(i);
    }
    return least == kMaxFrequency ? word : word + ones;
  }

 private:
  static constexpr uint32_t kCountersPerKey = 3;
  static constexpr uint32_t kCounters = 14;
  static constexpr uint32_t kWindowShift = 4 * kCounters;
  static constexpr uint64_t kOnes = 0x11'1111'1111'1111;

  constexpr uint32_t Position(uint32_t i) const {
    return 4 * (static_cast<uint8_t>(hash_ >> (52 - 8 * i)) * kCounters >> 8);
  }

  constexpr uint32_t Counter(uint64_t word, uint32_t i) const {
    return word >> Position(i) & kMaxFrequency;
  }

  constexpr uint32_t Least(uint64_t word) const {
    uint32_t least = kMaxFrequency;
    for (uint32_t i = 0; i < kCountersPerKey; ++i) least = std::min(least, Counter(word, i));
    return least;
  }

  constexpr uint64_t Decayed(uint64_t word) const {
    const auto elapsed = static_cast<uint8_t>(window_ - (word >> kWindowShift));
    if (elapsed == UINT8_MAX) return word;  // A batch from the next era got here first.
    const uint32_t halvings = std::min<uint32_t>(elapsed, 4);
    return (word >> halvings & kOnes * (kMaxFrequency >> halvings)) | uint64_t{window_}
                                                                          << kWindowShift;
  }

  uint64_t hash_;
  uint8_t window_;
};

}  // namespace hotrow::cache
