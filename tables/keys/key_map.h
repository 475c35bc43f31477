// A hash map from 64-bit keys to row numbers, in which most lookups read one cache line. Any number
// of threads may read it at once, but a change needs exclusive access.
//
// A bucket is a cache line with five slots. A key goes to the first bucket that has a free slot,
// starting at its home bucket. Invariants:
//  - Every bucket from a key's home up to the one before its own is full.
//  - A bucket's `passed` counts the keys for which it is such a bucket, so a search ends at the
//    first bucket whose count is 0.
// Erasing moves later keys back, and leaves no tombstone, so the map stays as fast however many
// keys come and go. It never grows by itself: Resized() makes a larger copy while readers use this
// one.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/bits.h"
#include "base/system/pages.h"

namespace hotrow {

class KeyMap {
 public:
  static constexpr int64_t kAbsent = -1;
  static constexpr uint64_t kMaxRows = UINT32_MAX;  // Every row number must be less.

  // The size of a map that can hold this many keys.
  static size_t BytesFor(uint64_t capacity) { return BucketsFor(capacity) * sizeof(Bucket); }

  static absl::StatusOr<KeyMap> Create(uint64_t capacity);
  absl::StatusOr<KeyMap> Resized(uint64_t capacity) const;

  uint64_t size() const { return size_; }
  uint64_t capacity() const { return buckets_.size() * kMostKeysPerBucket; }
  size_t bytes() const { return buckets_.size_bytes(); }

  // Returns the key's row, or kAbsent.
  int64_t Find(int64_t key) const;

  // Replaces each key by what Find() gives, with many reads of memory under way at once.
  void FindAll(std::span<int64_t> keys) const;

  // GCC deletes a call that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] void Prefetch(int64_t key) const {
    __builtin_prefetch(&buckets_[HomeOf(key)]);
  }

  // The key must be absent and not -1, and size() must be less than capacity().
  void Insert(int64_t key, uint64_t row);

  // The key must be present.
  void Erase(int64_t key);

  // Visits one of `parts` about equal parts of the keys, in an order that differs between
  // processes.
  void ForEach(absl::FunctionRef<void(int64_t key, int64_t row)> visit, size_t part = 0,
               size_t parts = 1) const;

 private:
  static constexpr int64_t kFree = -1;  // The key of a free slot.
  static constexpr size_t kSlots = 5;
  static constexpr size_t kMostKeysPerBucket = 4;  // On average.

  // A slot has a key and its row, each plus one. So a free slot is zeros, like new pages, and it
  // stands for the key -1 being absent.
  struct alignas(kCacheLine) Bucket {
    static uint64_t Stored(int64_t value) { return static_cast<uint64_t>(value) + 1; }

    int64_t KeyAt(size_t slot) const { return static_cast<int64_t>(keys[slot] - 1); }
    int64_t RowAt(size_t slot) const { return int64_t{rows[slot]} - 1; }

    void Set(size_t slot, int64_t key, int64_t row) {
      keys[slot] = Stored(key);
      rows[slot] = static_cast<uint32_t>(Stored(row));
    }

    // Returns kSlots if this bucket lacks the key.
    size_t SlotOf(int64_t key) const {
      size_t slot = kSlots;
#pragma GCC unroll kSlots
      for (size_t i = 0; i < kSlots; ++i) slot = keys[i] == Stored(key) ? i : slot;
      return slot;
    }

    // Returns kAbsent if this bucket lacks the key.
    int64_t RowOf(int64_t key) const {
      uint32_t row = 0;
#pragma GCC unroll kSlots
      for (size_t i = 0; i < kSlots; ++i) {
        uint32_t candidate = rows[i];
        asm("" : "+r"(candidate));  // Or the compiler would branch, to save reading it.
        row = keys[i] == Stored(key) ? candidate : row;
      }
      return int64_t{row} - 1;
    }

    std::array<uint64_t, kSlots> keys;
    std::array<uint32_t, kSlots> rows;
    uint32_t passed;
  };
  static_assert(sizeof(Bucket) == kCacheLine);

  static size_t BucketsFor(uint64_t capacity) { return capacity / kMostKeysPerBucket + 1; }

  KeyMap(Pages pages, size_t buckets);

  // Homes are in the order of the keys' hashes, so Resized() reads and writes memory in order.
  size_t HomeOf(int64_t key) const {
    return MultiplyHigh(MixBits(static_cast<uint64_t>(key) ^ seed_), buckets_.size());
  }
  size_t After(size_t bucket) const { return bucket + 1 == buckets_.size() ? 0 : bucket + 1; }
  size_t Distance(size_t from, size_t to) const {
    return to >= from ? to - from : to + buckets_.size() - from;
  }

  // Fills a free slot with a later key that has passed its bucket, and so on for that key's slot.
  void CloseGap(size_t bucket, size_t slot);

  Pages pages_;
  std::span<Bucket> buckets_;
  uint64_t seed_;
  uint64_t size_ = 0;
};

}  // namespace hotrow
