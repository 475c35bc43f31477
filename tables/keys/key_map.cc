#include "tables/keys/key_map.h"

#include <algorithm>
#include <cassert>
#include <random>
#include <utility>

#include "base/spans.h"
#include "base/status.h"

namespace hotrow {
namespace {

// Keys may come from a site's visitors, who must not be able to choose ones that share a bucket.
uint64_t SeedOfProcess() {
  static const uint64_t seed = [] {
    std::random_device device;
    return std::uniform_int_distribution<uint64_t>()(device);
  }();
  return seed;
}

}  // namespace

KeyMap::KeyMap(Pages pages, size_t buckets)
    : pages_(std::move(pages)),
      buckets_(reinterpret_cast<Bucket*>(pages_.get()), buckets),
      seed_(SeedOfProcess()) {}

absl::StatusOr<KeyMap> KeyMap::Create(uint64_t capacity) {
  HOTROW_ASSIGN_OR_RETURN(Pages pages, AllocatePages(BytesFor(capacity)));
  return KeyMap(std::move(pages), BucketsFor(capacity));
}

absl::StatusOr<KeyMap> KeyMap::Resized(uint64_t capacity) const {
  HOTROW_ASSIGN_OR_RETURN(KeyMap resized, Create(capacity));
  ForEach([&](int64_t key, int64_t row) { resized.Insert(key, row); });
  return resized;
}

int64_t KeyMap::FindFrom(size_t bucket, int64_t key) const {
  for (;; bucket = After(bucket)) {
    const int64_t row = buckets_[bucket].RowOf(key);
    if (row != kAbsent || buckets_[bucket].passed == 0) return row;
  }
}

// A key that may be beyond its home is put aside while the next bucket is fetched. No branch
// depends on what a bucket holds, since each wrong guess would end the reads that are under way.
void KeyMap::FindAll(std::span<int64_t> keys) const {
  constexpr size_t kBlock = 512;
  constexpr size_t kAhead = 32;
  std::array<const Bucket*, kBlock + kAhead> homes;
  std::array<uint16_t, kBlock> put_aside;
  const auto fetch = [&](size_t i) __attribute__((always_inline)) {
    homes[i] = &buckets_[HomeOf(keys[i])];
    __builtin_prefetch(homes[i]);
  };
  while (!keys.empty()) {
    const size_t count = std::min(kBlock, keys.size());
    for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) fetch(i);
    size_t aside = 0;
    for (size_t i = 0; i < count; ++i) {
      if (i + kAhead < keys.size()) fetch(i + kAhead);
      const int64_t row = homes[i]->RowOf(keys[i]);
      const uint64_t goes_on = static_cast<uint64_t>(row == kAbsent) & (homes[i]->passed != 0);
      __builtin_prefetch(homes[i] + goes_on);
      keys[i] = row & (keys[i] | static_cast<int64_t>(goes_on - 1));  // The key, if it goes on.
      put_aside[aside] = static_cast<uint16_t>(i);
      aside += goes_on;
    }
    for (const uint16_t i : std::span(put_aside).first(aside))
      keys[i] = FindFrom(After(homes[i] - buckets_.data()), keys[i]);
    TakeFront(keys, count);
  }
}

void KeyMap::Insert(int64_t key, uint64_t row) {
  assert(size_ < capacity() && row < kMaxRows);
  for (size_t at = HomeOf(key);; at = After(at)) {
    Bucket& bucket = buckets_[at];
    const size_t slot = std::ranges::find(bucket.rows_plus_one, 0) - bucket.rows_plus_one.begin();
    if (slot < kSlots) {
      bucket.keys[slot] = key;
      bucket.rows_plus_one[slot] = static_cast<uint32_t>(row + 1);
      ++size_;
      return;
    }
    ++bucket.passed;
  }
}

void KeyMap::Erase(int64_t key) {
  for (size_t at = HomeOf(key);; at = After(at)) {
    Bucket& bucket = buckets_[at];
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (bucket.keys[slot] != key || bucket.rows_plus_one[slot] == 0) continue;
      --size_;
      return CloseGap(at, slot);
    }
    --bucket.passed;
  }
}

void KeyMap::CloseGap(size_t bucket, size_t slot) {
  for (size_t at = After(bucket); buckets_[bucket].passed > 0; at = After(at)) {
    const Bucket& later = buckets_[at];
    for (size_t i = 0; i < kSlots; ++i) {
      if (later.rows_plus_one[i] == 0 || Distance(HomeOf(later.keys[i]), at) < Distance(bucket, at))
        continue;
      buckets_[bucket].keys[slot] = later.keys[i];
      buckets_[bucket].rows_plus_one[slot] = later.rows_plus_one[i];
      for (; bucket != at; bucket = After(bucket)) --buckets_[bucket].passed;
      slot = i;
      break;
    }
  }
  buckets_[bucket].keys[slot] = 0;
  buckets_[bucket].rows_plus_one[slot] = 0;
}

void KeyMap::ForEach(absl::FunctionRef<void(int64_t key, int64_t row)> visit) const {
  for (const Bucket& bucket : buckets_) {
    for (size_t i = 0; i < kSlots; ++i) {
      if (bucket.rows_plus_one[i] != 0) visit(bucket.keys[i], int64_t{bucket.rows_plus_one[i]} - 1);
    }
  }
}

}  // namespace hotrow
