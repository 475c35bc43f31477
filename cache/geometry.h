// Where a key may be cached. The same on every device.
//
// Keys are dealt to the sets in *laps*: each run of `sets` consecutive keys gives one to every set,
// starting from a set that is a hash of the lap's number. So neighbouring keys never compete, no
// stride of keys piles up in one set, and a set can tell its keys apart by their laps alone, which
// take half the bits of a key. A cache that fits every key is one lap over sets of one way.

#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bits.h"

namespace hotrow::cache {

inline constexpr uint32_t kWays = 16;

// Each bit of `x` affects all of the result's high bits. Scramble(0) is 0.
constexpr uint64_t MixBits(uint64_t x) {
  x *= 0x9E3779B97F4A7C15;
  return (x ^ x >> 32) * 0xD6E8FEB86659FD93;
}

constexpr uint64_t MultiplyHigh(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
}

// A key's set, and its name there.
struct KeyLocation {
  uint64_t first_slot;
  uint32_t tag;  // Never 0.
};

class Geometry {
 public:
  Geometry() = default;

  // As many whole sets as `slots` allows, and at least enough for tags to fit their 32 bits.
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
    uint64_t quotient = MultiplyHigh(key, reciprocal_);  // The quotient, or one less.
    quotient += key - quotient * sets_ >= sets_ ? 1 : 0;
    const uint64_t set = key - quotient * sets_ + RotationOf(quotient);
    // The lesser is the one that has not wrapped. A comparison would be a branch, taken at random.
    return {std::min(set, set - sets_) * kWays, static_cast<uint32_t>(quotient + 1)};
  }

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
