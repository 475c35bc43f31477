// The cache's tag directory, which finds a row's slot and chooses which row to evict. The CPU and
// the GPU run this same code. Thread-safe and lock-free.
//
// The cache is set-associative (geometry.h). Each slot holds one row, and has one 64-bit word of
// metadata, called its way. The way holds the tag of the row's key and a stamp, which is the epoch
// in which the row was last used. The epoch is a counter that advances as batches begin.
//
// A batch pins each row that it will read, by making sure that the row's stamp is at least the
// batch's epoch. A way is replaced only if its stamp is older than the epoch of every running
// batch. Pinning and replacing are each a compare-and-swap of the whole way, so if they race, only
// one succeeds. cpu/file_cache.h gives the full invariants for concurrent batches.
//
// The `lru` policy evicts the way with the oldest stamp. The `tinylfu` policy evicts the least
// frequently used way (sketch.h), and admits a key only if it is at least as frequent as the
// victim, so that a scan does not flush the hot rows.

#pragma once

#include <cstdint>

#include "cache/geometry.h"
#include "cache/sketch.h"
#include "kernels/device_code.h"

namespace hotrow::cache {

// The metadata of one slot. Bits 0 to 31 are the tag, which is 0 if the slot is empty. Bit 32 is
// set while the slot's row is being loaded. Bits 33 to 63 are the stamp.
struct Way {
  static constexpr uint64_t kLoading = uint64_t{1} << 32;
  static constexpr uint64_t kTag = kLoading - 1;
  static constexpr uint32_t kStampShift = 33;

  constexpr uint32_t tag() const { return static_cast<uint32_t>(bits); }
  constexpr bool loading() const { return (bits & kLoading) != 0; }

  // Returns the number of epochs since the way was stamped. Stamps wrap around, so a way that is
  // not used for 2^31 epochs looks recently used. That only delays its eviction.
  constexpr uint64_t AgeAt(uint64_t now) const {
    return (now - (bits >> kStampShift)) & UINT64_MAX >> kStampShift;
  }
  constexpr Way StampedAt(uint64_t now) const {
    return {(bits & (kLoading | kTag)) | now << kStampShift};
  }

  uint64_t bits;
};

// A view of the size class that caches one table. It is trivially copyable, so kernels can take it.
struct TableCache {
  constexpr uintptr_t RowAt(uint64_t slot) const { return rows + slot * stride; }

  Geometry geometry;
  uint64_t first_key;  // The key of the table's row 0.
  uint64_t* ways;
  uint64_t* sketch;  // Null if frequencies are not counted.
  uintptr_t rows;
  uint32_t stride;
  uint8_t window;
};

inline constexpr uint64_t kNoSlot = UINT64_MAX;

// The result of trying to admit a row that missed.
struct Claim {
  enum Kind : uint8_t {
    kRejected,  // The row gets no slot, and must be read from outside the cache.
    kPresent,   // The key already has a slot, whose row may still be loading.
    kVacant,    // The caller got an empty slot, and must write the row to it.
    kEviction,  // The caller evicted another row, and must write this one to its slot.
  };

  constexpr bool must_write() const { return kind >= kVacant; }

  Kind kind;
  uint64_t slot;
};

// Returns the index of the way in `set` that has the tag, or any index if none has. The answer may
// be stale, so the caller must load that way and check it.
template <typename Batch>
HOTROW_DEVICE uint32_t FindTag(const uint64_t* set, uint32_t tag) {
  uint32_t found = 0;
  HOTROW_UNROLL
  for (uint32_t i = 1; i < kWays; ++i) found = Way{Batch::Peek(set + i)}.tag() == tag ? i : found;
  return found;
}

// `Batch` supplies the device's atomic operations and the running batch's epoch:
//
//   uint64_t Peek(const uint64_t*)
//       An atomic load whose value may be stale.
//   uint64_t Load(const uint64_t*)
//       An atomic load of the current value. It must acquire if batches run concurrently.
//   bool CompareExchange(uint64_t*, uint64_t& seen, uint64_t desired)
//       A compare-and-swap that updates `seen` when it fails.
//   uint32_t Find(const uint64_t* set, uint32_t tag)
//       FindTag(), or a faster equivalent.
//   uint64_t CurrentEpoch()
//       The cache's epoch, which is that of the newest batch.
//   uint64_t epoch
//       This batch's epoch.
//   uint64_t kClaimFlags
//       Way::kLoading if another batch may see a claimed slot before its row is written, or else 0.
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

  // Counts a lookup in the sketch. On a hit, pins the row and returns its slot. Returns kNoSlot if
  // the row is absent or still loading.
  HOTROW_DEVICE uint64_t Probe(KeyLocation location) const {
    if (cache_.sketch != nullptr) Count(location);
    const uint64_t* set = cache_.ways + location.first_slot;
    if (cache_.geometry.fits_every_key()) {  // Nothing is ever evicted, so the row needs no pin.
      const Way way{batch_.Load(set)};
      return way.tag() != 0 && !way.loading() ? location.first_slot : kNoSlot;
    }
    const uint64_t slot = location.first_slot + batch_.Find(set, location.tag);
    Way way{batch_.Load(cache_.ways + slot)};
    return Pin(slot, way, location.tag) && !way.loading() ? slot : kNoSlot;
  }

  // Finds a slot for a row that missed, and pins it. `oldest_epoch` must be no greater than the
  // epoch of any batch that is running or that begins later.
  //
  // If no Probe() runs at the same time, concurrent calls for one key try the same victims in the
  // same order, so they all get the same slot. Otherwise a row may, rarely, be cached twice.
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

  // Makes sure that the way's stamp is at least this batch's epoch. Returns false if the slot does
  // not hold the tag. Here and in ChooseVictim(), the current epoch is read after the way, so that
  // the way's stamp is never newer than it.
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

  // Returns the way that already has the key, if there is one. Otherwise returns the best victim
  // among the ways that are not pinned: an empty one first, then the least frequent, then the
  // oldest. The slot is kNoSlot if every way is pinned.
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

  // Increments the key's frequency. A hot key's counters soon saturate, and then this writes
  // nothing.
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
