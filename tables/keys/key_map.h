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
  int64_t Find(int64_t key) const { return FindFrom(HomeOf(key), key); }

  // Replaces each key by what Find() gives, with many reads of memory under way at once.
  void FindAll(std::span<int64_t> keys) const;

  // GCC deletes a call that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] void Prefetch(int64_t key) const {
    __builtin_prefetch(&buckets_[HomeOf(key)]);
  }

  // The key must be absent, and size() must be less than capacity().
  void Insert(int64_t key, uint64_t row);

  // The key must be present.
  void Erase(int64_t key);

  // The order differs from one process to the next.
  void ForEach(absl::FunctionRef<void(int64_t key, int64_t row)> visit) const;

 private:
  static constexpr size_t kSlots = 5;
  static constexpr size_t kMostKeysPerBucket = 4;  // On average.

  // A free slot is all zeros.
  struct alignas(kCacheLine) Bucket {
    // Returns kAbsent if this bucket lacks the key.
    int64_t RowOf(int64_t key) const {
      uint32_t found = 0;
#pragma GCC unroll kSlots
      for (size_t i = 0; i < kSlots; ++i)
        found |= rows_plus_one[i] & -static_cast<uint32_t>(keys[i] == key);
      return int64_t{found} - 1;
    }

    std::array<int64_t, kSlots> keys;
    std::array<uint32_t, kSlots> rows_plus_one;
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

  int64_t FindFrom(size_t bucket, int64_t key) const;

  // Fills a free slot with a later key that has passed its bucket, and so on for that key's slot.
  void CloseGap(size_t bucket, size_t slot);

  Pages pages_;
  std::span<Bucket> buckets_;
  uint64_t seed_;
  uint64_t size_ = 0;
};

}  // namespace hotrow
