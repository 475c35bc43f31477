// Estimates how often each key has been looked up recently, for the `tinylfu` policy. These are
// pure functions of a word's value, so they are thread-safe; Directory loads and stores the words.
//
// This is a count-min sketch with one 64-bit word for each slot of the cache. A word holds 14
// counters of 4 bits. A key hashes to three counters in one of its set's words, and its frequency
// is the smallest of them. So counting a key takes one compare-and-swap, and the frequencies of a
// set's keys are adjacent in memory.
//
// Lookups are counted in windows, and every counter is halved when a new window begins. No thread
// sweeps the sketch to do that. A word's top 8 bits hold the window in which it was last written,
// and whoever reads the word applies the halvings that are due.

#pragma once

#include <algorithm>
#include <cstdint>

#include "cache/geometry.h"

namespace hotrow::cache {

// A window lasts for this many lookups per slot of the size class.
inline constexpr uint64_t kWindowLookupsPerSlot = 16;

inline constexpr uint32_t kMaxFrequency = 15;

// Reads and increments one key's counters, as of a given window.
class KeyCounters {
 public:
  constexpr KeyCounters(uint32_t tag, uint8_t window) : hash_(MixBits(tag)), window_(window) {}

  // The index, within the key's set, of the word that holds its counters.
  constexpr uint32_t word() const { return static_cast<uint32_t>(hash_ >> 60) % kWays; }

  constexpr uint32_t Frequency(uint64_t word) const { return Least(Decayed(word)); }

  // Returns the word with one more lookup counted. Only the key's smallest counters are
  // incremented, since the others are already overestimates (a conservative update).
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
    if (elapsed == UINT8_MAX) return word;  // A batch in the next window wrote the word.
    const uint32_t halvings = std::min<uint32_t>(elapsed, 4);
    return (word >> halvings & kOnes * (kMaxFrequency >> halvings)) | uint64_t{window_}
                                                                          << kWindowShift;
  }

  uint64_t hash_;
  uint8_t window_;
};

}  // namespace hotrow::cache
