#include "tables/keys/key_map.h"

#include <algorithm>
#include <cassert>
#include <random>
#include <utility>

#include "base/status.h"
#include "base/threads/priority.h"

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
  const size_t parts = size_ / 1024 + 1;
  for (size_t part = 0; part < parts; ++part) {
    ForEach([&](int64_t key, int64_t row) { resized.Insert(key, row); }, part, parts);
    GiveWay();
  }
  return resized;
}

int64_t KeyMap::Find(int64_t key) const {
  for (size_t at = HomeOf(key);; at = After(at)) {
    const int64_t row = buckets_[at].RowOf(key);
    if (row != kAbsent || buckets_[at].passed == 0) return row;
  }
}

// It goes through a block of keys in rounds. Each looks at one bucket for each key, and leaves for
// the next round those that may be further on. No branch depends on what a bucket holds, since each
// wrong guess would end the reads that are under way.
void KeyMap::FindAll(std::span<int64_t> keys) const {
  constexpr size_t kBlock = 1024;
  constexpr size_t kAhead = 32;
  struct Search {
    const Bucket* bucket;
    int64_t* key;
  };
  std::array<Search, kBlock + kAhead> searches;
  while (!keys.empty()) {
    size_t count = std::min(kBlock, keys.size());
    for (size_t i = 0; i < count; ++i) searches[i] = {&buckets_[HomeOf(keys[i])], &keys[i]};
    std::fill_n(&searches[count], kAhead, searches[0]);
    keys = keys.subspan(count);
    while (count > 0) {
      for (size_t i = 0; i < std::min(kAhead, count); ++i) __builtin_prefetch(searches[i].bucket);
      size_t left = 0;
      for (size_t i = 0; i < count; ++i) {
        __builtin_prefetch(searches[i + kAhead].bucket);
        const auto [bucket, key] = searches[i];
        const int64_t row = bucket->RowOf(*key);
        const int64_t goes_on = (row & -int64_t{bucket->passed}) >> 63;  // All ones, or 0.
        *key = row & (*key | ~goes_on);  // The key stays if it goes on, since the row is then -1.
        searches[left] = searches[i];
        left += goes_on & 1;
      }
      count = left;
      for (Search& search : std::span(searches).first(count))
        search.bucket = &buckets_[After(search.bucket - buckets_.data())];
    }
  }
}

void KeyMap::Insert(int64_t key, uint64_t row) {
  assert(key != kFree && size_ < capacity() && row < kMaxRows);
  size_t at = HomeOf(key);
  for (; buckets_[at].SlotOf(kFree) == kSlots; at = After(at)) ++buckets_[at].passed;
  buckets_[at].Set(buckets_[at].SlotOf(kFree), key, static_cast<int64_t>(row));
  ++size_;
}

void KeyMap::Erase(int64_t key) {
  size_t at = HomeOf(key);
  for (; buckets_[at].SlotOf(key) == kSlots; at = After(at)) --buckets_[at].passed;
  CloseGap(at, buckets_[at].SlotOf(key));
  --size_;
}

void KeyMap::CloseGap(size_t bucket, size_t slot) {
  for (size_t at = After(bucket); buckets_[bucket].passed > 0; at = After(at)) {
    for (size_t i = 0; i < kSlots; ++i) {
      const int64_t key = buckets_[at].KeyAt(i);
      if (key == kFree || Distance(HomeOf(key), at) < Distance(bucket, at)) continue;
      buckets_[bucket].Set(slot, key, buckets_[at].RowAt(i));
      for (; bucket != at; bucket = After(bucket)) --buckets_[bucket].passed;
      slot = i;
      break;
    }
  }
  buckets_[bucket].Set(slot, kFree, kAbsent);
}

void KeyMap::ForEach(absl::FunctionRef<void(int64_t key, int64_t row)> visit, size_t part,
                     size_t parts) const {
  const size_t first = buckets_.size() * part / parts;
  for (const Bucket& bucket :
       buckets_.subspan(first, buckets_.size() * (part + 1) / parts - first)) {
    for (size_t i = 0; i < kSlots; ++i) {
      if (bucket.KeyAt(i) != kFree) visit(bucket.KeyAt(i), bucket.RowAt(i));
    }
  }
}

}  // namespace hotrow
