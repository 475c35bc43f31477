// Which rows a cache holds, and which it gives up: the policies, written once for every device.
// Lock-free.
//
// All that is known of a slot is in one word, its *way*: the tag of its key, and a stamp of when it
// was last used. Time is counted in batches. A batch stamps each way that it will read, and no way
// is replaced that was stamped since the oldest running batch began. Stamping and replacing are
// each a compare-and-swap of the whole word, so only one of them can win.
//
// `lru` replaces the way with the oldest stamp. `tinylfu` replaces the least frequent (sketch.h),
// and only with a key that is at least as frequent, so a scan does not flush the hot rows.

#pragma once

#include <cstdint>

#include "cache/geometry.h"
#include "cache/sketch.h"
#include "kernels/device_code.h"

namespace hotrow::cache {

// The tag in the low half, 0 if the slot is empty; then whether its row is still to be written;
// then the stamp.
struct Way {
  static constexpr uint64_t kLoading = uint64_t{1} << 32;
  static constexpr uint64_t kTag = kLoading - 1;
  static constexpr uint32_t kStampShift = 33;

  constexpr uint32_t tag() const { return static_cast<uint32_t>(bits); }
  constexpr bool loading() const { return (bits & kLoading) != 0; }

  // Stamps wrap around. A way that is left alone for that long merely seems young again.
  constexpr uint64_t AgeAt(uint64_t now) const {
    return (now - (bits >> kStampShift)) & UINT64_MAX >> kStampShift;
  }
  constexpr Way StampedAt(uint64_t now) const {
    return {(bits & (kLoading | kTag)) | now << kStampShift};
  }

  uint64_t bits;
};

// A cached table's part of a cache, as one batch sees it.
struct TableCache {
  constexpr uintptr_t RowAt(uint64_t slot) const { return rows + slot * stride; }

  Geometry geometry;
  uint64_t first_key;  // That of row 0.
  uint64_t* ways;
  uint64_t* sketch;  // Null if it is not used.
  uintptr_t rows;
  uint32_t stride;
  uint8_t window;
};

inline constexpr uint64_t kNoSlot = UINT64_MAX;

struct Claim {
  enum Kind : uint8_t {
    kRejected,  // The row must be read from where it is.
    kPresent,   // Another claim on the key came first.
    kVacant,    // The claimant must write the row to the slot.
    kEviction,  // Likewise, over another row.
  };

  constexpr bool must_write() const { return kind >= kVacant; }

  Kind kind;
  uint64_t slot;
};

// The way of a set that seems to have the tag. Any, if none does.
template <typename Batch>
HOTROW_DEVICE uint32_t FindTag(const uint64_t* set, uint32_t tag) {
  uint32_t found = 0;
  HOTROW_UNROLL
  for (uint32_t i = 1; i < kWays; ++i) found = Way{Batch::Peek(set + i)}.tag() == tag ? i : found;
  return found;
}

// `Batch` is how the running batch reaches memory and the time:
//
//   uint64_t Peek(const uint64_t*)                  an atomic load, whose value may be stale
//   uint64_t Load(const uint64_t*)                  one whose value is current, and which acquires
//   bool Swap(uint64_t*, uint64_t& seen, desired)   a compare-and-swap, which updates `seen`
//   uint32_t Find(const uint64_t* set, tag)         FindByPeeking(), or something faster
//   uint64_t Now()                                   when the newest batch began
//   uint64_t began                                  when this one did
//   uint64_t kClaimFlags                            Way::kLoading, if others can look meanwhile
template <typename Batch>
class Directory {
 public:
  HOTROW_DEVICE Directory(const TableCache& cache, const Batch& batch)
      : cache_(cache), batch_(batch) {}

  HOTROW_DEVICE KeyLocation Locate(uint64_t row) const {
    return cache_.geometry.Locate(cache_.first_key + row);
  }

  HOTROW_DEVICE uint64_t* SketchWordOf(KeyLocation location) const {
    return cache_.sketch + location.first_slot + KeyCounters(location.tag, cache_.window).word();
  }

  // Counts a lookup. If the row is there, keeps it for the batch and returns its slot.
  HOTROW_DEVICE uint64_t Probe(KeyLocation location) const {
    if (cache_.sketch != nullptr) Count(location);
    const uint64_t* set = cache_.ways + location.first_slot;
    if (cache_.geometry.fits_every_key()) {  // Nothing is ever evicted, so it needs no stamp.
      const Way way{batch_.Load(set)};
      return way.tag() != 0 && !way.loading() ? location.first_slot : kNoSlot;
    }
    const uint64_t slot = location.first_slot + batch_.Find(set, location.tag);
    Way way{batch_.Load(cache_.ways + slot)};
    return Pin(slot, way, location.tag) && !way.loading() ? slot : kNoSlot;
  }

  // Finds a slot for a row that missed, and keeps it for the batch. No running batch began before
  // `oldest`. While nothing is probed, claims on one key try the same victims in the same order, so
  // they all end at one slot. Otherwise a row may, rarely, be cached twice.
  HOTROW_DEVICE Claim Admit(KeyLocation location, uint64_t oldest_epoch) const {
    while (true) {
      Candidate candidate = ChooseVictim(location, oldest_epoch);
      if (candidate.way.tag() == location.tag) {
        if (Pin(candidate.slot, candidate.way, location.tag))
          return {Claim::kPresent, candidate.slot};
        continue;
      }
      if (candidate.slot == kNoSlot || !PassesAdmission(location, candidate.way)) {
        return {Claim::kRejected, kNoSlot};
      }
      uint64_t seen = candidate.way.bits;
      const Way claimed = Way{location.tag | Batch::kClaimFlags}.StampedAt(batch_.CurrentEpoch());
      if (batch_.CompareExchange(cache_.ways + candidate.slot, seen, claimed.bits)) {
        return {candidate.way.tag() == 0 ? Claim::kVacant : Claim::kEviction, candidate.slot};
      }
    }
  }

 private:
  struct Candidate {
    uint64_t slot = kNoSlot;
    Way way{};
  };

  // False if the slot has gone to another key. The time is always read after the way, here and
  // below, so that no stamp is from the future.
  HOTROW_DEVICE bool Pin(uint64_t slot, Way& way, uint32_t tag) const {
    while (way.tag() == tag) {
      const uint64_t now = batch_.CurrentEpoch();
      if (way.AgeAt(now) <= now - batch_.epoch) return true;
      uint64_t seen = way.bits;
      if (batch_.CompareExchange(cache_.ways + slot, seen, way.StampedAt(now).bits)) return true;
      way.bits = seen;
    }
    return false;
  }

  // The way that has the key, or else the one that is worth least of those that may be replaced.
  HOTROW_DEVICE Candidate ChooseVictim(KeyLocation location, uint64_t oldest_epoch) const {
    Candidate victim;
    uint64_t lowest_score = UINT64_MAX;
    for (uint32_t i = 0; i < cache_.geometry.ways(); ++i) {
      const uint64_t slot = location.first_slot + i;
      const Way way{batch_.Load(cache_.ways + slot)};
      if (way.tag() == location.tag) return {slot, way};
      const uint64_t now = batch_.CurrentEpoch();
      if (way.AgeAt(now) <= now - oldest_epoch) continue;
      const uint64_t priority =
          way.tag() == 0 ? 0 : 1 + Frequency({location.first_slot, way.tag()});
      const uint64_t score = priority << 32 | (UINT32_MAX - way.AgeAt(now));
      if (score < lowest_score) {
        lowest_score = score;
        victim = {slot, way};
      }
    }
    return victim;
  }

  HOTROW_DEVICE bool PassesAdmission(KeyLocation location, Way victim) const {
    return cache_.sketch == nullptr || victim.tag() == 0 ||
           Frequency(location) >= Frequency({location.first_slot, victim.tag()});
  }

  HOTROW_DEVICE uint32_t Frequency(KeyLocation location) const {
    if (cache_.sketch == nullptr) return 0;
    return KeyCounters(location.tag, cache_.window).Frequency(batch_.Peek(SketchWordOf(location)));
  }

  // A hot key's counters are soon full, and then this writes nothing.
  HOTROW_DEVICE void Count(KeyLocation location) const {
    const KeyCounters counters(location.tag, cache_.window);
    uint64_t* word = SketchWordOf(location);
    uint64_t seen = batch_.Peek(word);
    while (counters.Incremented(seen) != seen &&
           !batch_.CompareExchange(word, seen, counters.Incremented(seen))) {
    }
  }

  const TableCache cache_;
  const Batch batch_;
};

}  // namespace hotrow::cache
