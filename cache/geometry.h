// Maps a key to a set and a tag in a set-associative cache, in the same way on every device. A key
// is a row's number among all the rows of its size class (layout.h). Immutable, and so thread-safe.
//
//   quotient = key / sets
//   set      = (key + hash(quotient)) % sets
//   tag      = quotient + 1
//
// Keys with the same quotient go to different sets, so they never compete, and the 32-bit tag is
// enough to identify a key within its set. The hash keeps keys that are a fixed stride apart from
// all falling in one set. A cache that is large enough for every key is direct-mapped instead: key
// k has slot k.

#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bits.h"

namespace hotrow::cache {

// The number of slots in a set.
inline constexpr uint32_t kWays = 16;

// A key's set, given by the set's first slot, and the key's tag within that set.
struct KeyLocation {
  uint64_t first_slot;
  uint32_t tag;  // Never 0, which marks an empty slot.
};

class Geometry {
 public:
  Geometry() = default;

  // Uses as many whole sets as fit in `slots`, but at least enough for every tag to fit in 32 bits.
  constexpr Geometry(uint64_t keys, uint64_t slots)
      : sets_(std::max(slots / kWays, CeilDiv(keys, UINT32_MAX))) {
    if (std::max(slots, sets_ * kWays) >= keys) {
      sets_ = keys;
      ways_ = 1;
    }
    reciprocal_ = UINT64_MAX / sets_;
  }

  constexpr uint32_t ways() const { return ways_; }
  constexpr uint64_t slots() const { return sets_ * ways_; }
  constexpr bool fits_every_key() const { return ways_ == 1; }

  constexpr KeyLocation Locate(uint64_t key) const {
    if (fits_every_key()) return {key, 1};
    uint64_t quotient = MultiplyHigh(key, reciprocal_);  // This is `key / sets_`, or one less.
    quotient += key - quotient * sets_ >= sets_ ? 1 : 0;
    const uint64_t set = key - quotient * sets_ + RotationOf(quotient);
    // The minimum is `set % sets_`, since the subtraction wraps around if `set` is less than
    // `sets_`. A comparison would be an unpredictable branch.
    return {std::min(set, set - sets_) * kWays, static_cast<uint32_t>(quotient + 1)};
  }

  // The inverse of Locate().
  constexpr uint64_t KeyAt(KeyLocation location) const {
    const uint64_t quotient = location.tag - 1;
    return quotient * sets_ + (location.first_slot / ways_ + sets_ - RotationOf(quotient)) % sets_;
  }

 private:
  constexpr uint64_t RotationOf(uint64_t quotient) const {
    return MultiplyHigh(MixBits(quotient), sets_);
  }

  uint64_t sets_ = 0;
  uint64_t reciprocal_ = 0;
  uint32_t ways_ = kWays;
};

}  // namespace hotrow::cache
